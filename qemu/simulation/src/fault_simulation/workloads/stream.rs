//! A TCP connection that carries data both ways, and is opened again if it is lost.
//!
//! Once both ends have it, only a reboot or a long silence may end it.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Listener, StreamError};

use super::{Member, PerBoot, Stage, Workload, some_size};
use crate::HostId;
use crate::flow::pattern;

const LARGEST_OFFER: usize = 150_000;
/// TCP gives up after 120 s, less the longest wait between two of its tries.
const EXCUSING_SILENCE: Duration = Duration::from_secs(100);
const CLIENT: usize = 0;
const SERVER: usize = 1;

struct Stream {
    hosts: [HostId; 2],
    server: SocketAddr,
    size: BufferSize,
    listener: PerBoot<Listener>,
    dialogue: Option<Dialogue>,
    is_stopped: bool,
}

/// The life of one connection.
struct Dialogue {
    client: SocketAddr,
    ends: [End; 2],
    is_accepted: bool,
    has_rebooted: bool,
    is_broken: bool,
}

struct End {
    connection: Option<Connection>,
    reboots: u32,
    /// Where in the pattern its bytes start, so that no other stream's pass for them.
    origin: usize,
    offered: usize,
    sent: usize,
    received: usize,
    heard_at: Instant,
}

pub(super) fn make(stage: &mut Stage, from: &Member, to: &Member, port: u16) -> Box<dyn Workload> {
    Box::new(Stream {
        hosts: [from.host, to.host],
        server: (stage.some_address(to), port).into(),
        size: stage.pick(&[BufferSize::Small, BufferSize::Bulk, BufferSize::Bulk]),
        listener: PerBoot(None),
        dialogue: None,
        is_stopped: false,
    })
}

impl Stream {
    fn open(&self, stage: &mut Stage) -> Option<Dialogue> {
        let now = stage.now();
        let mut ends = self.hosts.map(|host| End {
            connection: None,
            reboots: stage.world[host].reboots,
            origin: stage.random.usize(..1 << 60),
            offered: 0,
            sent: 0,
            received: 0,
            heard_at: now,
        });
        let host = &mut stage.world[self.hosts[CLIENT]];
        let connection = host.sockets().connect(now, self.server, self.size).ok()?;
        let client = host.sockets().local_address(&connection);
        host.wake();
        ends[CLIENT].connection = Some(connection);
        Some(Dialogue { client, ends, is_accepted: false, has_rebooted: false, is_broken: false })
    }

    fn accept(&mut self, stage: &mut Stage) {
        let (host, port, size) =
            (&mut stage.world[self.hosts[SERVER]], self.server.port(), self.size);
        let listener =
            self.listener.get(host, |host| host.sockets().listen(port, size, 2).unwrap());
        let Some(connection) = host.sockets().accept(listener) else { return };
        let peer = host.sockets().peer_address(&connection);
        match self.dialogue.as_mut().filter(|it| it.client == peer && !it.is_accepted) {
            Some(dialogue) => {
                let end = &mut dialogue.ends[SERVER];
                (end.connection, end.reboots) = (Some(connection), host.reboots);
                dialogue.is_accepted = true;
            }
            None => host.sockets().abort(connection),
        }
        host.wake();
    }
}

impl Dialogue {
    fn serve(&mut self, stage: &mut Stage, host: HostId, side: usize, is_stopped: bool) {
        let [own, other] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        if own.reboots != stage.world[host].reboots && own.connection.take().is_some() {
            self.has_rebooted = true;
        }
        let Err(cause) = own.exchange(stage, host, other, is_stopped) else { return };
        let now = stage.now();
        if cause == StreamError::Finished {
            assert!(is_stopped, "the stream of {} ends early", self.client);
            assert_eq!(own.received, other.offered, "the stream of {} is cut short", self.client);
        } else {
            let is_silent = now - own.heard_at.min(other.heard_at) >= EXCUSING_SILENCE;
            let is_excused = !self.is_accepted || self.has_rebooted || self.is_broken || is_silent;
            assert!(is_excused && !is_stopped, "the stream of {} failed: {cause}", self.client);
            self.is_broken = true;
            stage.tally("streams_lost", 1);
        }
        stage.world[host].sockets().close(now, own.connection.take().unwrap());
        stage.world[host].wake();
    }

    fn is_over(&self) -> bool {
        self.ends.iter().all(|end| end.connection.is_none())
    }
}

impl End {
    fn exchange(
        &mut self,
        stage: &mut Stage,
        host: HostId,
        other: &End,
        is_stopped: bool,
    ) -> Result<(), StreamError> {
        let Some(connection) = &self.connection else { return Ok(()) };
        loop {
            let sockets = stage.world[host].sockets();
            let read = sockets.receive_with(connection, |bytes| {
                let mut due = (self.received..other.sent).map(|at| pattern(other.origin + at));
                let wrong = bytes.iter().position(|&byte| Some(byte) != due.next());
                assert_eq!(wrong, None, "a byte is wrong, so far behind byte {}", self.received);
                bytes.len()
            })?;
            let mut written = 0;
            if self.sent < self.offered {
                written = sockets.send_with(connection, |room| {
                    let room = room.iter_mut().zip(self.sent..self.offered);
                    room.map(|(byte, at)| *byte = pattern(self.origin + at)).count()
                })?;
            } else if is_stopped && sockets.send_room(connection).is_ok() {
                sockets.finish(connection);
                stage.world[host].wake();
            }
            if read + written == 0 {
                return Ok(());
            }
            (self.received, self.sent) = (self.received + read, self.sent + written);
            if read > 0 {
                self.heard_at = stage.now();
                stage.tally("tcp_bytes_checked", read);
            }
            stage.world[host].wake();
        }
    }
}

impl Workload for Stream {
    fn offer(&mut self, stage: &mut Stage) {
        if self.dialogue.as_ref().is_none_or(Dialogue::is_over) {
            self.dialogue = self.open(stage);
        }
        for end in self.dialogue.iter_mut().flat_map(|dialogue| &mut dialogue.ends) {
            // A backlog would only make the run slower.
            let largest = if end.sent < end.offered { 0 } else { LARGEST_OFFER };
            end.offered += 1 + some_size(stage, largest);
        }
    }

    fn serve(&mut self, stage: &mut Stage) {
        self.accept(stage);
        let Some(dialogue) = &mut self.dialogue else { return };
        for (side, host) in self.hosts.into_iter().enumerate() {
            dialogue.serve(stage, host, side, self.is_stopped);
        }
    }

    fn has_caught_up(&self) -> bool {
        self.dialogue.as_ref().is_some_and(|dialogue @ Dialogue { ends: [one, other], .. }| {
            (one.received, other.received) == (other.offered, one.offered)
                && dialogue.is_over() == self.is_stopped
        })
    }

    fn stop(&mut self, _: &mut Stage) {
        self.is_stopped = true;
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TCP from {:?} to {}", self.hosts[CLIENT], self.server)?;
        let mut ends = self.dialogue.iter().flat_map(|dialogue| &dialogue.ends);
        ends.try_for_each(|End { offered, sent, received, .. }| {
            write!(f, "; offered {offered}, sent {sent}, received {received}")
        })
    }
}
