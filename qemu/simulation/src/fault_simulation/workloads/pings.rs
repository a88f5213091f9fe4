//! Echo requests of every size. Each member has one such workload, which takes all its replies.

use std::fmt;
use std::net::IpAddr;

use bareib_sockets::{EchoEvent, EchoRequest};

use super::{Member, Stage, Workload, some_size};
use crate::HostId;

const LARGEST: usize = 65507;

struct Pings {
    from: HostId,
    peer: IpAddr,
    /// The size of each request, by its sequence number.
    sizes: Vec<u16>,
    is_answered: bool,
}

pub(super) fn make(stage: &mut Stage, from: &Member, to: &Member, _: u16) -> Box<dyn Workload> {
    let peer = stage.some_address(to);
    Box::new(Pings { from: from.host, peer, sizes: Vec::new(), is_answered: false })
}

impl Workload for Pings {
    fn offer(&mut self, stage: &mut Stage) {
        let bytes = some_size(stage, LARGEST) as u16;
        let host = &mut stage.world[self.from];
        // A refusal, for want of an address or of room, is one more way to be lost.
        _ = host.sockets().request_echo(EchoRequest::new(
            self.peer,
            self.sizes.len() as u16,
            bytes,
        ));
        host.wake();
        self.sizes.push(bytes);
        self.is_answered = false;
    }

    fn serve(&mut self, stage: &mut Stage) {
        while let Some(event) = stage.world[self.from].sockets().next_echo_event() {
            match event {
                EchoEvent::Reply { request, intact, .. } => {
                    let sequence = usize::from(request.sequence);
                    assert!(intact, "{self}: reply {sequence} has a wrong byte");
                    assert_eq!(
                        (request.peer, request.data_bytes),
                        (self.peer, self.sizes[sequence])
                    );
                    self.is_answered |= sequence + 1 == self.sizes.len();
                    stage.tally("ping_bytes_checked", request.data_bytes.into());
                }
                EchoEvent::Unreachable(_) => {}
                other => panic!("{self}: {other:?}"),
            }
        }
    }

    fn has_caught_up(&self) -> bool {
        self.is_answered
    }
}

impl fmt::Display for Pings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pings from {:?} to {}", self.from, self.peer)
    }
}
