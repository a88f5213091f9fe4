//! The server's part in qperf's TCP and UDP tests.

use core::net::{IpAddr, SocketAddr};

use bareib_sockets::{Burst, Connection, StreamError, UdpSocket};

use super::wire::{Part, Totals};
use crate::host::Host;

pub(super) struct Stream {
    pub(super) connection: Connection,
    /// What has come, and what has been sent in answer. Nobody looks at the bytes.
    received_bytes: u64,
    sent_bytes: u64,
}

impl Stream {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, received_bytes: 0, sent_bytes: 0 }
    }

    pub(super) fn serve(
        &mut self,
        host: &mut Host<'_, '_>,
        (part, message_bytes): (Part, usize),
        totals: &mut Totals,
    ) -> Result<(), StreamError> {
        while let bytes @ 1.. = host.sockets.receive_with(&self.connection, <[u8]>::len)? {
            self.received_bytes += bytes as u64;
        }
        let size = message_bytes.max(1) as u64;
        let whole_bytes = self.received_bytes - self.received_bytes % size;
        while part == Part::Echo
            && let owed @ 1.. = whole_bytes - self.sent_bytes
            && let bytes @ 1.. = host.sockets.send_with(&self.connection, |room| {
                // The buffer may hold another connection's bytes.
                let count = room.len().min(owed as usize);
                room[..count].fill(0);
                count
            })?
        {
            self.sent_bytes += bytes as u64;
        }
        (totals.received.bytes, totals.received.messages) = (whole_bytes, whole_bytes / size);
        (totals.sent.bytes, totals.sent.messages) = (self.sent_bytes, self.sent_bytes / size);
        Ok(())
    }
}

/// Takes the datagrams of `client`, and answers each with one as long if that is the part.
pub(super) fn serve_datagrams(
    host: &mut Host<'_, '_>,
    socket: &UdpSocket,
    (part, client): (Part, IpAddr),
    totals: &mut Totals,
) {
    let mut last: Option<(SocketAddr, SocketAddr, usize)> = None;
    host.sockets.drain_datagrams(socket, |datagram, _| {
        let is_clients = datagram.peer.ip() == client;
        if is_clients {
            totals.received.add(datagram.bytes);
            last = Some((datagram.destination, datagram.peer, datagram.bytes));
        }
        is_clients
    });
    if let Some((own, peer, bytes)) = last.filter(|_| part == Part::Echo)
        && host.sockets.send_burst(host.now, Burst::new(own, peer, bytes, 1), |_| []) == Ok(1)
    {
        totals.sent.add(bytes);
    }
}
