//! Anyone's TCP service under the seeded faults.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use bareib_platform::Instant;
use bareib_runtime::Services;
use bareib_sockets::{BufferSize, Connection, Sockets, StreamError};

use super::{Failures, Outcome, Run, Stage, Workload, gather};
use crate::HostId;

/// After this a client gives up and connects again. A server that has rebooted sends it nothing.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(15);
/// A node is built on the stack, and code that is not optimised copies it several times.
const STACK_BYTES: usize = 64 << 20;

/// What a client sends on a new connection, and what it must get.
#[derive(Clone, Copy, Debug)]
pub struct Exchange<'a> {
    /// The service's TCP port.
    pub port: u16,
    /// What the client sends.
    pub request: &'a [u8],
    /// How the answer starts. The client closes the connection once it has this much.
    pub reply: &'a [u8],
}

/// For each seed, boots the services `L` with `settings` on a subnet of stock nodes, which repeat
/// `exchange` while faults strike. The seed sets `ip`, `ip6`, `mode`, `pkey` and `join`.
///
/// # Panics
///
/// If a service panics, if a byte of a reply is wrong, or if the replies do not resume after the
/// faults have ended. The message names each seed that failed.
#[track_caller]
pub fn check_service<L: Services>(
    seeds: Range<u64>,
    settings: &str,
    exchange: Exchange<'_>,
) -> Outcome {
    assert!(!exchange.reply.is_empty(), "an empty reply proves nothing");
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let work = || gather(seeds, |seed| run::<L>(seed, settings, exchange));
        thread
            .spawn_scoped(scope, work)
            .expect("a thread starts")
            .join()
            .expect("panics are caught")
    });
    match outcome {
        Ok(outcome) => outcome,
        Err(Failures(failures)) => {
            let lines =
                failures.iter().map(|(seed, cause)| format!("seed {seed} failed: {cause}\n"));
            panic!("{}", lines.collect::<String>())
        }
    }
}

fn run<L: Services>(seed: u64, own_settings: &str, exchange: Exchange<'_>) -> Outcome {
    let mut stage = Stage::new(seed);
    let clients: Vec<_> = stage.members.iter().map(|member| member.host).collect();
    let server = stage.add_member(|stage, settings, config| {
        *settings += &format!(" {own_settings}");
        stage.world.add_running::<L>(settings, config)
    });
    let client = |host| -> Box<dyn Workload> {
        Box::new(Client {
            host,
            server: (stage.some_address(&server), exchange.port).into(),
            request: exchange.request.to_vec(),
            reply: exchange.reply.to_vec(),
            attempt: None,
            has_succeeded: false,
        })
    };
    let workloads = clients.into_iter().map(client).collect();
    let mut run = Run { stage, workloads };
    run.suffer();
    run.recover();
    run.stage.outcome()
}

struct Client {
    host: HostId,
    server: SocketAddr,
    request: Vec<u8>,
    reply: Vec<u8>,
    attempt: Option<Attempt>,
    /// Whether the last attempt got its whole reply.
    has_succeeded: bool,
}

struct Attempt {
    connection: Connection,
    /// A later reboot of the client voids the connection.
    reboots: u32,
    deadline: Instant,
    sent: usize,
    received: usize,
}

impl Attempt {
    /// Returns whether any byte has moved.
    fn advance(
        &mut self,
        sockets: &mut Sockets,
        request: &[u8],
        reply: &[u8],
    ) -> Result<bool, StreamError> {
        let sent = match &request[self.sent..] {
            [] => 0,
            rest => sockets.send_slice(&self.connection, rest)?,
        };
        let received = sockets.receive_with(&self.connection, |bytes| {
            let due = &reply[self.received..];
            let count = bytes.len().min(due.len());
            let (got, due) = (&bytes[..count], &due[..count]);
            let (shown, expected, at) = (got.escape_ascii(), due.escape_ascii(), self.received);
            assert!(got == due, "a wrong reply: `{shown}` at byte {at}, in place of `{expected}`");
            count
        })?;
        (self.sent, self.received) = (self.sent + sent, self.received + received);
        Ok(sent + received > 0)
    }
}

impl Workload for Client {
    fn offer(&mut self, stage: &mut Stage) {
        if self.attempt.is_none() {
            let now = stage.now();
            let host = &mut stage.world[self.host];
            let connection = host.sockets().connect(now, self.server, BufferSize::Small).ok();
            let (reboots, deadline) = (host.reboots, now + EXCHANGE_TIMEOUT);
            self.attempt = connection.map(|connection| Attempt {
                connection,
                reboots,
                deadline,
                sent: 0,
                received: 0,
            });
            self.has_succeeded = false;
            host.wake();
        }
    }

    fn serve(&mut self, stage: &mut Stage) {
        let now = stage.now();
        let host = &mut stage.world[self.host];
        let Some(mut attempt) = self.attempt.take().filter(|it| it.reboots == host.reboots) else {
            return;
        };
        let outcome = attempt.advance(host.sockets(), &self.request, &self.reply);
        if outcome != Ok(false) || now >= attempt.deadline {
            host.wake();
        }
        if attempt.received == self.reply.len() {
            host.sockets().close(now, attempt.connection);
            self.has_succeeded = true;
            stage.tally("exchanges", 1);
        } else if outcome.is_err() || now >= attempt.deadline {
            host.sockets().abort(attempt.connection);
        } else {
            self.attempt = Some(attempt);
        }
    }

    fn has_caught_up(&self) -> bool {
        self.has_succeeded
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} gets no whole reply from {}", self.host, self.server)
    }
}

#[cfg(test)]
mod tests {
    use bareib_node::Stock;

    use super::*;

    const HELLO: Exchange<'_> = Exchange { port: 7, request: b"hello", reply: b"hello" };

    #[test]
    fn a_sound_service_passes() {
        assert!(check_service::<Stock>(0..12, "echo=on", HELLO).tallies["exchanges"] >= 12 * 6);
    }

    #[test]
    #[should_panic = "seed 0 failed: a wrong reply: `hello` at byte 0, in place of `howdy`"]
    fn a_wrong_reply_fails() {
        check_service::<Stock>(0..1, "echo=on", Exchange { reply: b"howdy", ..HELLO });
    }

    #[test]
    #[should_panic = "gets no whole reply from"]
    fn a_missing_service_fails() {
        check_service::<()>(0..1, "", HELLO);
    }
}
