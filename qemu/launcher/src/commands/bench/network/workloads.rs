//! Each kind of traffic: its commands for both systems, and how their figures are read.

use bareib_fabric::{Impairment, PacketClass};

use super::rig::{Member, Pair, Rig, Sample};
use crate::commands::measure::iperf_mbits;
use crate::error::Result;
use crate::scenario::Fault;

/// A figure that comes with a workload's own, and has a row of its own.
pub(super) struct Further {
    /// What is added to the case's name, and to its title.
    pub(super) name: &'static str,
    pub(super) title: &'static str,
}

/// What follows the median of a latency.
pub(super) const PERCENTILES: &[Further] = &[
    Further { name: "p99", title: "99th percentile" },
    Further { name: "p999", title: "99.9th percentile" },
];

pub(super) trait Workload {
    fn unit(&self) -> &'static str;

    fn further(&self) -> &'static [Further] {
        &[]
    }

    /// A guest that it needs beside the pairs.
    fn helper(&self) -> Option<Member> {
        None
    }

    /// Workloads that leave the guests changed rank higher, and run after the others.
    fn rank(&self) -> u8 {
        0
    }

    fn needs_warm_up(&self) -> bool {
        true
    }

    /// Called once for each pair before a case's runs. The guests may have served other cases.
    fn prepare(&self, _rig: &mut Rig, _pair: Pair) -> Result<()> {
        Ok(())
    }

    /// Makes the run with this `number`.
    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, number: u32) -> Result<Sample>;
}

/// Starts a server on Linux, unless it runs already. The image's servers always run.
pub(super) fn serve(rig: &mut Rig, pair: Pair, server: &str, socket: &str) -> Result<()> {
    if !pair.server.is_linux() {
        return Ok(());
    }
    let listens = format!("[ -n \"$(ss -Hln {socket})\" ]");
    let script = format!(
        "{listens} && exit; {server} >/dev/null 2>&1 & until {listens}; do sleep 0.05; done"
    );
    rig.command(pair.server, &script).map(drop)
}

/// A stream test of iperf2.
#[derive(Clone, Copy)]
pub(super) struct Tcp {
    pub(super) streams: u32,
    /// Without it, each system uses all the buffer that it may.
    pub(super) window_kib: Option<u32>,
}

impl Tcp {
    pub(super) const PLAIN: Self = Self { streams: 1, window_kib: None };
}

impl Workload for Tcp {
    fn unit(&self) -> &'static str {
        "Mbit/s"
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        serve(rig, pair, "iperf -s", "-t sport 5001")
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let mut command = format!("iperf -c {} -t {seconds}", pair.server.address());
        command += &format!(" -P {}", self.streams);
        command.extend(self.window_kib.map(|kib| format!(" -w {kib}K")));
        command.extend(pair.client.is_linux().then_some(" -f m"));
        rig.measure(pair, (&command, seconds), |output| Some(vec![iperf_mbits(output)?]))
    }
}

/// TCP while the fabric loses datagrams in both directions.
pub(super) struct Lossy {
    pub(super) loss: f64,
    pub(super) traffic: Tcp,
}

impl Workload for Lossy {
    fn unit(&self) -> &'static str {
        self.traffic.unit()
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        self.traffic.prepare(rig, pair)
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, number: u32) -> Result<Sample> {
        let impairment = Impairment::of(PacketClass::Ud).losing(self.loss, number.into());
        rig.inject(Fault::Impair { cables: None, impairment })?;
        let sample = self.traffic.run(rig, pair, seconds, number)?;
        rig.inject(Fault::EndImpairments).map(|()| sample)
    }
}

/// TCP, while Linux holds idle connections to the discard service of each crowded image.
pub(super) struct Crowded {
    pub(super) connections: u32,
    pub(super) traffic: Tcp,
}

impl Crowded {
    const HOLDER: Member = Member::LinuxClient;

    /// A script that prints how many connections to `member` are open.
    fn count(member: Member) -> String {
        format!("ss -Htn state established dst {}:9 | wc -l", member.address())
    }

    fn members(pair: Pair) -> impl Iterator<Item = Member> {
        let is_crowded = |it: &Member| matches!(it, Member::CrowdedServer | Member::CrowdedClient);
        [pair.client, pair.server].into_iter().filter(is_crowded)
    }
}

impl Workload for Crowded {
    fn unit(&self) -> &'static str {
        self.traffic.unit()
    }

    fn helper(&self) -> Option<Member> {
        Some(Self::HOLDER)
    }

    fn rank(&self) -> u8 {
        1
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        Self::members(pair).try_for_each(|member| {
            let (address, wanted, count) =
                (member.address(), self.connections, Self::count(member));
            // iperf connects every stream, and then waits an hour before it writes.
            let script = format!(
                "iperf -c {address} -p 9 -P {wanted} -l 128 --txdelay-time 3599 >/dev/null 2>&1 &
                until [ $({count}) = {wanted} ]; do sleep 0.2; done"
            );
            rig.command(Self::HOLDER, &script).map(drop)
        })
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, number: u32) -> Result<Sample> {
        let sample = self.traffic.run(rig, pair, seconds, number)?;
        for member in Self::members(pair) {
            let script = format!("[ $({}) = {} ]", Self::count(member), self.connections);
            rig.command(Self::HOLDER, &script)?;
        }
        Ok(sample)
    }
}

/// UDP as fast as the client can send it, counted by the server. Linux moves more packets with
/// iperf2 than with iperf3.
pub(super) struct Udp {
    pub(super) bytes: u32,
}

impl Workload for Udp {
    fn unit(&self) -> &'static str {
        "packets/s"
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        serve(rig, pair, "iperf -s -u -w 4M -l 2016", "-u sport 5001")
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let (address, bytes) = (pair.server.address(), self.bytes);
        let mut command = format!("iperf -c {address} -u -b 0 -l {bytes} -t {seconds}");
        command.extend(pair.client.is_linux().then_some(" -w 4M -f k"));
        rig.measure(pair, (&command, seconds), |output| {
            Some(vec![received_packets(output, bytes)?])
        })
    }
}

/// Packets each second, from the server's report. Stock iperf gives only their bits.
fn received_packets(output: &str, bytes: u32) -> Option<f64> {
    let before =
        |text: &str, unit| text.split_once(unit)?.0.rsplit(' ').next()?.parse::<f64>().ok();
    let rate = match output.split_once("Server Report:") {
        Some((_, report)) => before(report, " Kbits/sec")? * 1000.0 / f64::from(8 * bytes),
        None => before(output.lines().rfind(|line| line.ends_with("receiver"))?, " pps")?,
    };
    (rate > 0.0).then_some(rate)
}

/// iperf2's requests and replies, one at a time on one connection.
pub(super) struct RoundTrip;

impl Workload for RoundTrip {
    fn further(&self) -> &'static [Further] {
        PERCENTILES
    }
    fn unit(&self) -> &'static str {
        "µs"
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        Tcp::PLAIN.prepare(rig, pair)
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let mut command = format!("iperf -c {} --bounceback -t {seconds}", pair.server.address());
        let stock = " --bounceback-period 0 --histograms=1u,100000";
        command.extend(pair.client.is_linux().then_some(stock));
        rig.measure(pair, (&command, seconds), |output| {
            [500, 990, 999].into_iter().map(|rank| ranked_micros(output, rank)).collect()
        })
    }
}

/// The time that so many thousandths took at most. The image prints it, and stock iperf a histogram.
fn ranked_micros(output: &str, permille: u64) -> Option<f64> {
    if let Some((_, times)) = output.rsplit_once("min/median/p99/max = ") {
        let mut figures = times.split(['/', ' ']).filter_map(|word| word.parse().ok());
        return figures.nth(match permille {
            500 => 1,
            990 => 2,
            _ => 4,
        });
    }
    let (total, bins) = output.rsplit_once("bin(w=1us):cnt(")?.1.split_once(")=")?;
    let mut below = (total.parse::<u64>().ok()? * permille).div_ceil(1000);
    for bin in bins.split_whitespace().next()?.split(',') {
        let (micros, count) = bin.split_once(':')?;
        below = below.saturating_sub(count.parse().ok()?);
        if below == 0 {
            return micros.parse::<u32>().ok().map(f64::from);
        }
    }
    None
}

/// From the start of the server's QEMU until the client's ping is answered.
pub(super) struct Boot;

impl Workload for Boot {
    fn unit(&self) -> &'static str {
        "s"
    }

    fn rank(&self) -> u8 {
        2
    }

    fn needs_warm_up(&self) -> bool {
        false
    }

    /// Linux would ask for the address once a second, and give up after three times.
    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        let script = "cd /proc/sys/net/ipv4/neigh/ib0 && echo 40 >retrans_time_ms && \
                      echo 100000 >mcast_solicit";
        rig.command(pair.client, script).map(drop)
    }

    fn run(&self, rig: &mut Rig, pair: Pair, _: u32, _: u32) -> Result<Sample> {
        let address = pair.server.address();
        // The server starts at the script's first output, and ping holds its own back.
        let script =
            format!("ip neigh flush dev ib0 && echo && ping -n -c 1 -w 600 -i 0.1 {address}");
        let time = rig.time_boot(pair, &script, "bytes from")?;
        Ok(Sample { value: time.as_secs_f64(), ..Sample::default() })
    }
}

/// Links that are up, and no traffic.
pub(super) struct Rest;

impl Workload for Rest {
    fn unit(&self) -> &'static str {
        "% of a core"
    }

    fn needs_warm_up(&self) -> bool {
        false
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        rig.rest(pair, seconds)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_the_receiver_counted_is_a_packet_rate() {
        let image = "[  1] 0.00-3.00 sec  18.3 MBytes  51.20 Mbits/sec  100000 pps  sender\n\
                     [  1] 0.00-3.00 sec  18.1 MBytes  50.68 Mbits/sec  99000 pps  receiver\n";
        assert_eq!(received_packets(image, 64), Some(99_000.0));
        let sent = "[  1] 0.0000-1.0641 sec  625 KBytes  5120 Kbits/sec\n[  1] Server Report:\n";
        let stock =
            |rate| format!("{sent}[  1] 0.0000-1.1029 sec  1 KBytes  {rate} Kbits/sec  0 ms");
        assert_eq!(received_packets(&stock(2560), 64), Some(5000.0));
        assert_eq!(received_packets(&stock(0), 64), None);
        assert_eq!(received_packets(sent, 64), None);
        assert_eq!(received_packets(image.lines().next().unwrap(), 64), None);
    }

    fn median_micros(output: &str) -> Option<f64> {
        ranked_micros(output, 500)
    }

    #[test]
    fn both_round_trip_times_are_ranked_alike() {
        let image = "8000 trans/sec  rtt min/median/p99/max = 98.1/120.4/310.0/1502.7 us  p99.9 = 700.5 us\n";
        assert_eq!([990, 999].map(|it| ranked_micros(image, it)), [Some(310.0), Some(700.5)]);
        assert_eq!(median_micros(image), Some(120.4));
        let stock = |total| {
            format!(
                "BB8(f)-PDF: bin(w=1us):cnt({total})=300:2,310:1,900:2 (5.00/95.00/99.7%=1/2/3)"
            )
        };
        assert_eq!(median_micros(&stock(5)), Some(310.0));
        assert_eq!(ranked_micros(&stock(5), 999), Some(900.0));
        // Times beyond the last bin count in the total alone.
        assert_eq!(median_micros(&stock(8)), Some(900.0));
        assert_eq!(median_micros(&stock(11)), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_histogram_gives_the_middle_time(mut times in prop::collection::vec(1..99_u32, 1..50)) {
            times.sort();
            let bins = times.chunk_by(PartialEq::eq).map(|it| format!("{}:{}", it[0], it.len()));
            let bins = bins.collect::<Vec<_>>().join(",");
            let median = median_micros(&format!("bin(w=1us):cnt({})={bins} (", times.len()));
            prop_assert_eq!(median, Some(times[(times.len() - 1) / 2].into()));
        }
    }
}
