//! The UDP echo service.

use bareib_platform::Instant;

use crate::addresses::Audience;
use crate::ip::Header;
use crate::smol::wire::IpProtocol;
use crate::udp::draft;
use crate::{Datagram, OpenError, Sockets, UdpSocket};

/// The echo service of RFC 862, on UDP port 7.
///
/// It answers what is sent to an address of ours or to a group that was joined on request. So that
/// it cannot be drawn into a loop, it ignores broadcasts, and services that answer anything.
#[derive(Debug)]
pub struct UdpEcho(UdpSocket);

impl UdpEcho {
    const PORT: u16 = 7;
    /// No port, then echo, active users, daytime, quote of the day, character generator and time.
    const IGNORED_PORTS: [u16; 7] = [0, Self::PORT, 11, 13, 17, 19, 37];

    /// Binds the port.
    pub fn new(sockets: &mut Sockets) -> Result<Self, OpenError> {
        sockets.bind_udp(Self::PORT).map(Self)
    }

    /// Answers what has arrived, as far as there is room. Call it before each
    /// [`Sockets::transmit`].
    pub fn poll(&self, now: Instant, sockets: &mut Sockets) {
        if sockets.has_datagram(&self.0) {
            sockets.note_sender();
        }
        let Sockets { udp, addresses, outgoing, counters, needs_poll, .. } = sockets;
        let (arrived, queue) = udp.unread(&self.0);
        while let Some((&mut Datagram { peer, destination, .. }, data)) = arrived.oldest(queue) {
            let asked = Header::new(peer.ip(), destination.ip(), IpProtocol::Udp);
            let is_welcome = !Self::IGNORED_PORTS.contains(&peer.port())
                && matches!(
                    addresses.audience(asked.destination),
                    Some(Audience::Us | Audience::JoinedGroup)
                );
            if let Some(source) = addresses.source_of_reply(&asked).filter(|_| is_welcome) {
                if !outgoing.queue(now, draft((source, Self::PORT).into(), peer, data, 0)) {
                    return;
                }
                *needs_poll = true;
            } else {
                counters.udp_echo_ignored += 1;
            }
            arrived.pop(queue);
        }
    }
}
