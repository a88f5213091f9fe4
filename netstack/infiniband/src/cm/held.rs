//! Connections that have an owner, who opens, answers and ends them.

use bareib_platform::Instant;

use super::{
    Closure, Connection, ConnectionManager, PRIVATE_DATA_BYTES, Progress, Signature, terms,
};
use crate::management::{Datagram, Management, Port};
use crate::verbs::{QpId, ReadDepths, Transport, Verbs};
use crate::wire::cm::{CommunicationId, ServiceId};
use crate::wire::sa::PathRecord;
use crate::{Gid, Lid, Mtu, Psn, Qpn};

/// A connection that keeps its queue pair until it is released.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a connection holds its queue pair until it is released"]
pub struct Held(usize);

impl Held {
    /// Its slot, which is below the number of connections.
    pub fn index(&self) -> usize {
        self.0
    }
}

/// One end of a connection whose two programs exchange this by some means of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its port.
    pub lid: Lid,
    /// The same port's GID. A peer's is not needed.
    pub gid: Gid,
    /// Its queue pair.
    pub qpn: Qpn,
    /// The number of the first packet that it sends.
    pub psn: Psn,
    /// The largest packet that it can take. Both sides must arrive at the same MTU.
    pub mtu: Mtu,
    /// Its depths.
    pub reads: ReadDepths,
    /// How messages travel. Both sides must have the same.
    pub transport: Transport,
}

impl ConnectionManager {
    /// Takes a slot, to [`request`](Self::request) or [`join`](Self::join) a connection with.
    /// `None` if there is no room just now.
    pub fn reserve(&mut self, now: Instant) -> Option<Held> {
        self.claim(now).map(|index| self.hold(index))
    }

    /// Asks `service` at the end of `path` for a connection.
    pub fn request(
        &mut self,
        reserved: &Held,
        verbs: &impl Verbs,
        (port, path): (&Port, &PathRecord),
        service: ServiceId,
        private_data: [u8; PRIVATE_DATA_BYTES],
    ) {
        let connection = &mut self.connections[reserved.0];
        let qpn = verbs.qpn(connection.qp);
        connection.begin_outgoing(port, path, |request| {
            (request.service, request.qpn, request.private_data) = (service, qpn, private_data);
        });
    }

    /// Our end of a reserved connection, once the port has been read.
    pub fn endpoint(&self, reserved: &Held, verbs: &impl Verbs, port: &Port) -> Option<Endpoint> {
        let (connection, own) = (&self.connections[reserved.0], port.attributes()?);
        Some(Endpoint {
            lid: own.port.lid,
            gid: own.gid(),
            qpn: verbs.qpn(connection.qp),
            psn: connection.own_psn,
            mtu: own.port.neighbour_mtu,
            reads: connection.rdma.unwrap_or_default().reads,
            transport: Transport::Reliable,
        })
    }

    /// Connects to `theirs` at the end of `path`, with no message from this manager at any time.
    pub fn join(
        &mut self,
        reserved: &Held,
        verbs: &mut impl Verbs,
        (port, path): (&Port, &PathRecord),
        theirs: &Endpoint,
    ) {
        let connection = &mut self.connections[reserved.0];
        if theirs.lid != path.destination_lid {
            return connection.wish_to_close(Closure::WrongPort);
        }
        let terms = connection.rdma.unwrap_or_default();
        let peer = terms::joined(terms, path, connection.own_psn, theirs);
        connection.begin_joined(verbs, port, path, peer);
    }

    /// Makes a connection whose queue pair has stopped a reserved one again, with the same number.
    pub fn renew(&mut self, closed: &Held) {
        let connection = &mut self.connections[closed.0];
        connection.reserve(
            CommunicationId::default(),
            connection.own_psn,
            self.rdma,
            self.signature,
        );
        connection.is_held = true;
    }

    /// Whether every slot is taken.
    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    /// Stops repeating disconnect requests, by which silent peers would keep their slots for
    /// seconds. Returns whether any connection is on its way out.
    pub fn hurry_closing(&mut self, management: &mut Management) -> bool {
        self.connections.iter_mut().for_each(|it| it.stop_repeating_if_released(management));
        self.connections.iter().any(Connection::is_closing)
    }

    /// Gives a new request a slot, where it waits for [`accept`](Self::accept) or is refused by
    /// [`close`](Self::close). `None` if it was seen before, or has been refused already.
    pub fn offer(
        &mut self,
        now: Instant,
        management: &mut Management,
        request: &Datagram,
    ) -> Option<Held> {
        self.admit(now, management, request, |_| Ok(())).map(|(index, ())| self.hold(index))
    }

    /// Grants an offered connection.
    pub fn accept(&mut self, offered: &Held, private_data: [u8; PRIVATE_DATA_BYTES]) {
        self.connections[offered.0].accept(private_data);
    }

    /// Sets the private data with which [`close`](Self::close) refuses an offered connection.
    pub fn set_refusal(&mut self, offered: &Held, private_data: Signature) {
        self.connections[offered.0].signature = private_data;
    }

    /// The queue pair of `connection`.
    #[inline]
    pub fn qp(&self, connection: &Held) -> QpId {
        self.connections[connection.0].qp
    }

    /// How far `connection` has come.
    #[inline]
    pub fn progress(&self, connection: &Held) -> Progress<'_> {
        self.connections[connection.0].progress()
    }

    /// Ends `connection` for this reason, if it is not over yet.
    pub fn close(&mut self, connection: &Held, closure: Closure) {
        self.connections[connection.0].wish_to_close(closure);
    }

    /// Ends `connection`, if it is not over yet, and gives up its slot.
    pub fn release(&mut self, connection: Held) {
        self.close(&connection, Closure::Disconnected);
        self.connections[connection.0].is_held = false;
    }

    fn hold(&mut self, index: usize) -> Held {
        self.connections[index].is_held = true;
        Held(index)
    }
}
