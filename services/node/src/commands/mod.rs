//! The console's commands.

mod help;
mod ping;
mod selftest;
mod status;

use core::fmt;
use core::task::Poll;

use bareib_perf::Client;
use bareib_perftest::{Bench, Command, PROGRAMS};
use bareib_platform::{Instant, PciFunction};

use self::help::COMMANDS;
use self::ping::Ping;
use self::selftest::SelfTest;
use crate::appliance::Appliance;
use crate::console::{Input, MAX_LINE_BYTES, Screen};
use crate::ending::Ending;
use crate::network::Network;
use crate::services::Services;
use crate::spelling::{Excerpt, Suggestion};
use crate::{Activity, Settings};

/// Exit statuses, as a shell has them.
const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;
const NOT_FOUND: u8 = 127;
const INTERRUPTED: u8 = 130;

/// A command that takes more than one pass.
#[expect(clippy::large_enum_variant, reason = "there is no heap, and only one job")]
enum Job {
    Ping(Ping),
    Iperf(&'static str, Client),
    /// It runs among the services, whose memory it shares.
    RdmaBench(&'static str),
    SelfTest(SelfTest),
}

/// The node, as commands see it.
pub(crate) struct Context<'a, P: PciFunction> {
    pub(crate) settings: &'a Settings,
    pub(crate) network: &'a mut Network<P>,
    pub(crate) services: &'a mut Services,
    pub(crate) appliance: &'a Appliance<P>,
}

/// Runs one command at a time.
#[derive(Default)]
pub(crate) struct Shell {
    job: Option<Job>,
    /// Once this is set, it takes the place of the whole loop.
    pub(crate) ending: Option<Ending>,
}

impl Shell {
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match self.job.as_ref()? {
            Job::Ping(ping) => ping.poll_at(),
            Job::Iperf(_, client) => client.poll_at(),
            Job::RdmaBench(_) => None,
            Job::SelfTest(test) => Some(test.poll_at),
        }
    }

    /// Begins to stop the devices, unless that is under way, and sets what follows.
    pub(crate) fn end(&mut self, then: Activity, drives: usize) {
        self.ending.get_or_insert_with(|| Ending::new(then, drives)).then = then;
    }

    /// Advances the running command.
    #[inline]
    pub(crate) fn poll<P: PciFunction>(
        &mut self,
        screen: &mut Screen<'_>,
        node: &mut Context<'_, P>,
    ) {
        let sockets = &mut node.network.sockets;
        let outcome = match &mut self.job {
            None => return,
            Some(Job::Ping(ping)) => ping.poll(screen, sockets),
            Some(Job::Iperf(name, client)) => {
                client.poll(screen.now, sockets, screen).map(|result| judge(screen, name, result))
            }
            Some(Job::RdmaBench(name)) => {
                let result = node.services.rdma_bench.as_mut().and_then(Bench::take_outcome);
                result.map_or(Poll::Pending, |result| Poll::Ready(judge(screen, name, result)))
            }
            Some(Job::SelfTest(test)) => test.poll(screen, node),
        };
        if let Poll::Ready(status) = outcome {
            self.job = None;
            screen.prompt(status);
        }
    }

    pub(crate) fn handle<P: PciFunction>(
        &mut self,
        input: Input,
        screen: &mut Screen<'_>,
        node: &mut Context<'_, P>,
    ) {
        let outcome = match input {
            Input::Interrupt => {
                screen.print(format_args!("^C"));
                screen.leave_prompt();
                Poll::Ready(self.interrupt(screen, node))
            }
            Input::Overflow => {
                let limit =
                    format_args!("too much input; a command is at most {MAX_LINE_BYTES} bytes");
                Poll::Ready(complain(screen, "bareib", limit, BAD_USAGE))
            }
            Input::Command(line) => match str::from_utf8(&line) {
                Ok(line) => self.start(line, screen, node),
                Err(_) => {
                    Poll::Ready(complain(screen, "bareib", "the command is not UTF-8", BAD_USAGE))
                }
            },
        };
        if let Poll::Ready(status) = outcome {
            screen.prompt(status);
        }
    }

    fn start<P: PciFunction>(
        &mut self,
        line: &str,
        screen: &mut Screen<'_>,
        node: &mut Context<'_, P>,
    ) -> Poll<u8> {
        let mut words = line.split_whitespace();
        let Some(typed) = words.next() else { return Poll::Ready(SUCCESS) };
        let names = COMMANDS.map(|(name, ..)| name);
        let Some(name) = names.into_iter().find(|name| name.eq_ignore_ascii_case(typed)) else {
            let (excerpt, suggestion) = (Excerpt::from(typed), Suggestion::among(typed, names));
            let message = format_args!("unknown command {excerpt}{suggestion}; try `help`");
            return Poll::Ready(complain(screen, "bareib", message, NOT_FOUND));
        };
        let mut misuse = |error: &dyn fmt::Display| complain(screen, name, error, BAD_USAGE);
        let job = match name {
            "ping" => Ping::new(words).map(Job::Ping).map_err(|error| misuse(&error)),
            "iperf" | "iperf3" => {
                let client =
                    if name == "iperf" { Client::iperf2(words) } else { Client::iperf3(words) };
                client.map(|client| Job::Iperf(name, client)).map_err(|error| misuse(&error))
            }
            _ if name == "rping" || PROGRAMS.contains(&name) => {
                match (Command::parse(name, &mut words), &mut node.services.rdma_bench) {
                    (Err(error), _) => Err(misuse(&error)),
                    (_, None) => {
                        Err(complain(screen, name, "this needs the setting rdma-bench=on", FAILURE))
                    }
                    (Ok(command), Some(bench)) => {
                        bench.start(command);
                        Ok(Job::RdmaBench(name))
                    }
                }
            }
            _ if words.next().is_some() => Err(misuse(&"takes no arguments")),
            "selftest" => Ok(Job::SelfTest(SelfTest::start(screen, node))),
            "reboot" | "poweroff" => {
                let then = if name == "reboot" { Activity::Reboot } else { Activity::PowerOff };
                self.end(then, node.appliance.drives.len());
                return Poll::Pending;
            }
            "neighbours" => {
                status::print_neighbours(screen, node);
                return Poll::Ready(SUCCESS);
            }
            "status" => {
                status::print(screen, node);
                return Poll::Ready(SUCCESS);
            }
            _ => {
                help::print(screen);
                return Poll::Ready(SUCCESS);
            }
        };
        job.map(|job| self.job = Some(job)).map_or_else(Poll::Ready, |()| Poll::Pending)
    }

    fn interrupt<P: PciFunction>(
        &mut self,
        screen: &mut Screen<'_>,
        node: &mut Context<'_, P>,
    ) -> u8 {
        let Network { card, sockets, loopback, .. } = node.network;
        match self.job.take() {
            Some(Job::Ping(ping)) => ping.finish(screen, sockets),
            Some(Job::Iperf(_, mut client)) => {
                client.abort(sockets);
                INTERRUPTED
            }
            Some(Job::RdmaBench(_)) => {
                node.services.rdma_bench.iter_mut().for_each(Bench::interrupt);
                INTERRUPTED
            }
            Some(Job::SelfTest(_)) => {
                loopback.end(card);
                INTERRUPTED
            }
            None => SUCCESS,
        }
    }
}

/// The status of a test that has ended.
fn judge(screen: &mut Screen<'_>, command: &str, result: Result<(), impl fmt::Display>) -> u8 {
    result.map_or_else(|error| complain(screen, command, error, FAILURE), |()| SUCCESS)
}

/// Prints why `command` failed, and passes `status` on.
fn complain(screen: &mut Screen<'_>, command: &str, cause: impl fmt::Display, status: u8) -> u8 {
    screen.print(format_args!("{command}: {cause}\n"));
    status
}
