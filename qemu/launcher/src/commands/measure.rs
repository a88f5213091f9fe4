//! What `demo` and `bench` share: reading the figures that their tools print.

pub(super) const MODES: [&str; 2] = ["connected", "datagram"];

/// iperf's total in Mbit/s, which is on the last line that has a rate. Zero is no result.
pub(super) fn iperf_mbits(output: &str) -> Option<f64> {
    let (before, _) = output.rsplit_once(" Mbits/sec")?;
    before.rsplit(' ').next()?.parse().ok().filter(|rate| *rate > 0.0)
}

/// The least, mean and greatest round-trip time of a ping, in milliseconds.
pub(super) fn ping_millis(output: &str) -> Option<[f64; 3]> {
    let (_, times) = output.rsplit_once("rtt min/avg/max")?.1.split_once("= ")?;
    let mut times = times.split(['/', ' ']).map(|time| time.parse().ok());
    Some([times.next()??, times.next()??, times.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rate_is_the_total() {
        let output = "[  1] 0.00-3.01 sec  100 MBytes   279 Mbits/sec\n\
                      [SUM] 0.00-3.01 sec  400 MBytes  1114.5 Mbits/sec\n[ CT] done\n";
        assert_eq!(iperf_mbits(output), Some(1114.5));
        assert_eq!(iperf_mbits("[  1] 0.00-3.01 sec  0 Bytes  0.00 Mbits/sec\n"), None);
        assert_eq!(iperf_mbits("connect failed\n"), None);
    }

    #[test]
    fn both_pings_are_read() {
        assert_eq!(ping_millis("rtt min/avg/max = 0.1/0.2/0.3 ms\n"), Some([0.1, 0.2, 0.3]));
        assert_eq!(ping_millis("rtt min/avg/max/mdev = 1/2/3/4 ms\n"), Some([1.0, 2.0, 3.0]));
        assert_eq!(ping_millis("100% packet loss\n"), None);
    }
}
