//! The servers and the console's commands as a service of a node.

use core::fmt;
use core::task::Poll;

use bareib_runtime::{
    Arguments, Command, Console, Context, Key, Metrics, Needs, Next, Service, Setup, StartError,
    exit, parse_size, parse_switch,
};

use crate::limits::{LEAST_QUEUE_PAIRS, USUAL_MESSAGE_BYTES};
use crate::{Bench, Limits, MAX_MESSAGE_BYTES, MAX_QUEUE_PAIRS, Output};

const BANDWIDTH: &str =
    "[-s BYTES | -a] [-n COUNT | -D SECONDS] [-b] [-q PAIRS] [OPTION ...] [ADDR]";
const LATENCY: &str = "[-s BYTES | -a] [-n COUNT | -D SECONDS] [OPTION ...] [ADDR]";
const ATOMIC: &str = "[-A TYPE] [-n COUNT | -D SECONDS] [OPTION ...] [ADDR]";

/// The settings `rdma-bench`, `rdma-bench.size` and `rdma-bench.queue-pairs`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerftestSettings {
    is_on: bool,
    message_bytes: Option<usize>,
    queue_pairs: Option<usize>,
}

impl PerftestSettings {
    fn limits(&self, spare_bytes: usize) -> Limits {
        Limits {
            message_bytes: self.message_bytes.unwrap_or(USUAL_MESSAGE_BYTES),
            queue_pairs: self.queue_pairs.unwrap_or(Limits::queue_pairs_within(spare_bytes)),
        }
    }
}

/// perftest and `rping` as commands and as servers, and qperf's server. They need `rdma-bench=on`.
pub struct Perftest {
    bench: Option<Bench>,
    /// The name of the last command.
    command: &'static str,
}

impl Service for Perftest {
    type Settings = PerftestSettings;

    const KEYS: &'static [Key<PerftestSettings>] = &[
        Key::switch("rdma-bench", |settings, value| {
            parse_switch(value).map(|it| settings.is_on = it)
        }),
        Key {
            name: "rdma-bench.size",
            expected: "a size from 8M to 1G",
            set: |settings, value| {
                let bytes = parse_size(value)?.try_into().ok();
                let bytes =
                    bytes.filter(|it| (USUAL_MESSAGE_BYTES..=MAX_MESSAGE_BYTES).contains(it));
                bytes.map(|it| settings.message_bytes = Some(it))
            },
        },
        Key {
            name: "rdma-bench.queue-pairs",
            expected: "a number from 2 to 128",
            set: |settings, value| {
                let count = value.parse().ok();
                let count = count.filter(|it| (LEAST_QUEUE_PAIRS..=MAX_QUEUE_PAIRS).contains(it));
                count.map(|it| settings.queue_pairs = Some(it))
            },
        },
    ];

    const COMMANDS: &'static [Command] = &[
        Command::new("ib_send_bw", BANDWIDTH, ""),
        Command::new("ib_write_bw", BANDWIDTH, ""),
        Command::new("ib_read_bw", BANDWIDTH, ""),
        Command::new("ib_send_lat", LATENCY, ""),
        Command::new("ib_write_lat", LATENCY, ""),
        Command::new("ib_read_lat", LATENCY, ""),
        Command::new("ib_atomic_bw", ATOMIC, ""),
        Command::new(
            "ib_atomic_lat",
            ATOMIC,
            "run a perftest; without ADDR, as the server for one test. The other options are \
             -c RC|UC|UD, -R, -z, -m MTU, -t DEPTH, -o READS, -p PORT, --write_with_imm, \
             --reversed and --report_gbits",
        ),
        Command::new(
            "rping",
            "(-c -a ADDR [-p PORT] | -s) [-C COUNT] [-S BYTES] [-V] [-v]",
            "try RDMA reads and writes, as the client or as the server for one client; \
             with rdma-bench=on, this server and perftest's always listen",
        ),
    ];

    fn needs(settings: &PerftestSettings, needs: &mut Needs) {
        needs.memory(if settings.is_on { settings.limits(0).memory_bytes() } else { 0 });
    }

    fn start(settings: &PerftestSettings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let (allow, limits) = (setup.node.allow().cloned(), settings.limits(setup.spare_bytes()));
        let (mut rdma, arena, sockets) = setup.transports();
        let bench = (settings.is_on)
            .then(|| Bench::new::<StartError>(allow, limits, sockets, &mut rdma, arena));
        Ok(Self { bench: bench.transpose()?, command: "" })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (Some(bench), now) = (&mut self.bench, context.now) else { return Next::Idle };
        if context.is_busy_poll() {
            let has_completions = !context.is_empty_poll();
            bench.busy_poll(now, &mut context.rdma(), has_completions);
            return Next::Spin;
        }
        bench.poll(now, context.sockets, &mut context.interface.rdma(now), &mut context.console);
        if let Some(result) = bench.take_outcome() {
            let status = context.console.judge(self.command, result);
            context.console.finish(status);
        }
        match bench.busy_polls_until() {
            Some(until) if now < until => Next::Spin,
            _ => bench.poll_at().into(),
        }
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        self.bench.iter().for_each(|bench| out.counters(bench.counters().described()));
    }

    fn command(
        &mut self,
        name: &'static str,
        mut words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
        let console = &mut context.console;
        Poll::Ready(match (crate::Command::parse(name, &mut words), &mut self.bench) {
            (Err(error), _) => console.complain(name, error, exit::BAD_USAGE),
            (_, None) => {
                console.complain(name, "this needs the setting rdma-bench=on", exit::FAILURE)
            }
            (Ok(command), Some(bench)) => {
                bench.start(command);
                self.command = name;
                return Poll::Pending;
            }
        })
    }

    fn interrupt(&mut self, _: &mut Context<'_>) -> u8 {
        self.bench.iter_mut().for_each(Bench::interrupt);
        exit::INTERRUPTED
    }
}

impl Output for Console<'_> {
    fn print(&mut self, text: fmt::Arguments<'_>) {
        Console::print(self, text);
    }

    fn log(&mut self, entry: fmt::Arguments<'_>) {
        Console::log(self, entry);
    }
}
