//! The servers and the console's commands as a service of a node.

use core::fmt;
use core::task::Poll;

use bareib_runtime::{
    Arguments, Command, Console, Context, Key, Metrics, Needs, Next, Service, Setup, StartError,
    exit, parse_switch,
};

use crate::{Bench, MEMORY_BYTES, Output};

const BANDWIDTH: &str = "[-s BYTES] [-n COUNT | -D SECONDS] [-b] [-t DEPTH] [-p PORT] [ADDR]";
const LATENCY: &str = "[-s BYTES] [-n COUNT | -D SECONDS] [-p PORT] [ADDR]";

/// perftest and `rping`, as commands and as servers. They need the setting `rdma-bench=on`.
pub struct Perftest {
    bench: Option<Bench>,
    /// The name of the last command.
    command: &'static str,
}

impl Service for Perftest {
    type Settings = bool;

    const KEYS: &'static [Key<bool>] =
        &[Key::switch("rdma-bench", |is_on, value| parse_switch(value).map(|it| *is_on = it))];
    const COMMANDS: &'static [Command] = &[
        Command::new("ib_send_bw", BANDWIDTH, ""),
        Command::new("ib_write_bw", BANDWIDTH, ""),
        Command::new("ib_read_bw", BANDWIDTH, ""),
        Command::new("ib_send_lat", LATENCY, ""),
        Command::new("ib_write_lat", LATENCY, ""),
        Command::new(
            "ib_read_lat",
            LATENCY,
            "run a perftest; without ADDR, as the server for one test",
        ),
        Command::new(
            "rping",
            "(-c -a ADDR [-p PORT] | -s) [-C COUNT] [-S BYTES] [-V] [-v]",
            "try RDMA reads and writes, as the client or as the server for one client; \
             with rdma-bench=on, this server and perftest's always listen",
        ),
    ];

    fn needs(&is_on: &bool, needs: &mut Needs) {
        needs.memory(if is_on { MEMORY_BYTES } else { 0 });
    }

    fn start(&is_on: &bool, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let allow = setup.node.allow().cloned();
        let (mut rdma, arena, sockets) = setup.transports();
        let bench = is_on.then(|| Bench::new::<StartError>(allow, sockets, &mut rdma, arena));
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
