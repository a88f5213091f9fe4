//! The card's ports, and the management datagrams that their firmware answers.

use core::task::Poll;

use bareib_infiniband::verbs::{ControlError, LinkLayer};
use bareib_infiniband::wire::mad::{AttributeId, MAD_BYTES, Mad, Method, Status, leading};
use bareib_infiniband::wire::smp::{self, Smp};
use bareib_infiniband::{Lid, Mtu, PortNumber, Qpn, ServiceLevel};

use crate::command::{Answer, Command, Mailboxes, Opcode};
use crate::layout::{MadOrigin, PortLimits};

pub(crate) const MAX_PORTS: usize = 2;
/// The variants of `MAD_IFC`: skip the checks of both keys, or check them and name the sender.
const TRUSTED: u8 = 0b011;
const FROM_THE_WIRE: u8 = 0b100;

/// A port's index in tables.
pub(crate) fn index(port: PortNumber) -> Option<usize> {
    usize::from(port.0).checked_sub(1).filter(|&index| index < MAX_PORTS)
}

/// A command that reads one of a port's own attributes.
pub(crate) fn query(
    mailboxes: &mut Mailboxes,
    port: PortNumber,
    attribute: AttributeId,
    modifier: u32,
) -> Command {
    mad_command(mailboxes, port, &Smp::new(Method::GET, attribute, modifier).to_bytes(), None)
}

/// What the firmware has answered to a [`query`], unless it has refused.
pub(crate) fn attribute(answer: Answer, mailboxes: &Mailboxes) -> Option<[u8; 64]> {
    let smp = answer.result.ok().map(|_| Smp::from_bytes(&mailboxes.output()))?;
    (smp.status == Status::OK).then_some(smp.data)
}

fn mad_command(
    mailboxes: &mut Mailboxes,
    port: PortNumber,
    mad: &[u8; MAD_BYTES],
    sender: Option<Lid>,
) -> Command {
    let Some(sender) = sender else {
        return mailboxes.command(Opcode::MAD_IFC, port.0.into(), mad).with_variant(TRUSTED);
    };
    let subject = u32::from(sender.0) << 16 | u32::from(port.0);
    let command = mailboxes.command(Opcode::MAD_IFC, subject, mad);
    let is_smp = Mad::from_bytes(mad).class.is_subnet_management();
    let qpn = if is_smp { Qpn::SUBNET_MANAGEMENT } else { Qpn::GENERAL_SERVICES };
    mailboxes.append(MAD_BYTES, &MadOrigin { local_qpn: qpn, remote_qpn: qpn }.to_bytes());
    command.with_variant(FROM_THE_WIRE)
}

/// The virtual lane of each service level, which software must put in the headers of QP1.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lanes([u8; 8]);

impl Lanes {
    pub(crate) fn of(self, level: ServiceLevel) -> u8 {
        (u64::from_be_bytes(self.0) >> (60 - 4 * (level.0 & 0xf))) as u8 & 0xf
    }
}

#[derive(Default)]
enum Exchange {
    #[default]
    Idle,
    Waiting([u8; MAD_BYTES], Option<Lid>),
    InFirmware,
    Answered(Result<[u8; MAD_BYTES], ControlError>),
}

#[derive(Default)]
struct Port {
    link_layer: Option<LinkLayer>,
    /// It is taken for InfiniBand against what its cable says, or else what the firmware suggests.
    is_guess: bool,
    limits: PortLimits,
    lanes: Lanes,
    lanes_are_stale: bool,
    exchange: Exchange,
}

/// What a port has asked of the firmware.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Request {
    Datagram(usize),
    Lanes(usize),
}

#[derive(Default)]
pub(crate) struct Ports {
    ports: [Port; MAX_PORTS],
    /// The port served last, which waits for the other.
    last: usize,
}

impl Ports {
    /// Notes what the firmware says of a port. Returns whether its cable has yet to be sensed.
    ///
    /// A port that can speak InfiniBand is taken for it. The firmware's suggestion binds no driver,
    /// and a ConnectX-2 has no setting that changes it.
    pub(crate) fn learn(
        &mut self,
        number: PortNumber,
        limits: PortLimits,
        can_sense: bool,
    ) -> bool {
        let sense = limits.infiniband && limits.ethernet && limits.senses_by_default && can_sense;
        let link_layer = match (limits.infiniband, limits.ethernet) {
            (false, false) => None,
            (true, _) => Some(LinkLayer::InfiniBand),
            (false, true) => Some(LinkLayer::Ethernet),
        };
        if let Some(port) = self.get_mut(number) {
            let is_guess = limits.ethernet && limits.suggests_ethernet;
            *port = Port { link_layer, is_guess, limits, ..Port::default() };
        }
        sense
    }

    /// Notes the answer to `SENSE_PORT`.
    pub(crate) fn sensed(&mut self, number: PortNumber, answer: u64) {
        const INFINIBAND: u64 = 1;
        const ETHERNET: u64 = 2;
        let Some(port) = self.get_mut(number) else { return };
        if let INFINIBAND | ETHERNET = answer {
            port.is_guess = answer == ETHERNET;
        }
    }

    /// Leaves a port to Ethernet if InfiniBand was only a guess. Returns whether it was.
    pub(crate) fn take_back_guess(&mut self, number: PortNumber) -> bool {
        let guessed = self.get_mut(number).filter(|port| port.is_guess);
        guessed.map(|port| port.link_layer = Some(LinkLayer::Ethernet)).is_some()
    }

    pub(crate) fn link_layer(&self, number: PortNumber) -> Option<LinkLayer> {
        self.get(number)?.link_layer
    }

    pub(crate) fn mtu(&self, number: PortNumber) -> Mtu {
        self.get(number).map_or(Mtu::default(), |port| port.limits.mtu)
    }

    pub(crate) fn lanes(&self, number: PortNumber) -> Lanes {
        self.get(number).map_or(Lanes::default(), |port| port.lanes)
    }

    /// Whether this is an InfiniBand port with such a slot in its partition table.
    pub(crate) fn offers(&self, number: PortNumber, pkey_index: u16) -> bool {
        self.get(number).is_some_and(|port| {
            // A context has one byte for the index.
            port.is_infiniband() && pkey_index < 1 << port.limits.log_pkeys.min(8)
        })
    }

    /// Notes that a subnet manager may have been at work. Returns whether the port exists.
    pub(crate) fn changed(&mut self, number: PortNumber) -> bool {
        let Some(port) = self.get_mut(number) else { return false };
        port.lanes_are_stale = port.is_infiniband();
        port.link_layer.is_some()
    }

    pub(crate) fn submit(
        &mut self,
        number: PortNumber,
        mad: &[u8; MAD_BYTES],
        sender: Option<Lid>,
    ) -> Result<(), ControlError> {
        let port = self.get_mut(number).filter(|port| port.is_infiniband());
        let port = port.ok_or(ControlError::Invalid)?;
        if !matches!(port.exchange, Exchange::Idle) {
            return Err(ControlError::Busy);
        }
        port.exchange = Exchange::Waiting(*mad, sender);
        Ok(())
    }

    pub(crate) fn reply(
        &mut self,
        number: PortNumber,
    ) -> Poll<Result<[u8; MAD_BYTES], ControlError>> {
        let port = self.get_mut(number).ok_or(ControlError::Invalid)?;
        match port.exchange {
            Exchange::Idle => Poll::Ready(Err(ControlError::Invalid)),
            Exchange::Waiting(..) | Exchange::InFirmware => Poll::Pending,
            Exchange::Answered(reply) => {
                port.exchange = Exchange::Idle;
                Poll::Ready(reply)
            }
        }
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.ports.iter().any(Port::has_work)
    }

    pub(crate) fn next_command(&mut self, mailboxes: &mut Mailboxes) -> Option<(Request, Command)> {
        let mut turns = (1..=MAX_PORTS).map(|turn| (self.last + turn) % MAX_PORTS);
        let index = turns.find(|&index| self.ports[index].has_work())?;
        self.last = index;
        let (port, number) = (&mut self.ports[index], PortNumber(index as u8 + 1));
        if let (false, Exchange::Waiting(mad, sender)) = (port.lanes_are_stale, &port.exchange) {
            let command = mad_command(mailboxes, number, mad, *sender);
            let mad = Mad::from_bytes(mad);
            port.lanes_are_stale = mad.class.is_subnet_management()
                && (mad.method, mad.attribute) == (Method::SET, smp::SL_TO_VL_TABLE);
            port.exchange = Exchange::InFirmware;
            return Some((Request::Datagram(index), command));
        }
        port.lanes_are_stale = false;
        Some((Request::Lanes(index), query(mailboxes, number, smp::SL_TO_VL_TABLE, 0)))
    }

    pub(crate) fn finish(&mut self, request: Request, answer: Answer, mailboxes: &Mailboxes) {
        match request {
            Request::Datagram(index) => {
                let reply = answer.result.map(|_| mailboxes.output());
                self.ports[index].exchange =
                    Exchange::Answered(reply.map_err(|_| ControlError::Refused));
            }
            Request::Lanes(index) => {
                if let Some(table) = attribute(answer, mailboxes) {
                    self.ports[index].lanes = Lanes(leading(&table));
                }
            }
        }
    }

    /// Drops what was asked of a card that has failed.
    pub(crate) fn abandon(&mut self) {
        for port in &mut self.ports {
            port.exchange = Exchange::Idle;
            port.lanes_are_stale = false;
        }
    }

    fn get(&self, number: PortNumber) -> Option<&Port> {
        Some(&self.ports[index(number)?])
    }

    fn get_mut(&mut self, number: PortNumber) -> Option<&mut Port> {
        Some(&mut self.ports[index(number)?])
    }
}

impl Port {
    fn is_infiniband(&self) -> bool {
        self.link_layer == Some(LinkLayer::InfiniBand)
    }

    #[inline]
    fn has_work(&self) -> bool {
        self.lanes_are_stale || matches!(self.exchange, Exchange::Waiting(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_can_speak_both_is_infiniband_and_only_a_guess_is_taken_back() {
        let port = PortNumber(2);
        let both = PortLimits { infiniband: true, ethernet: true, ..PortLimits::default() };
        let set_to_ethernet = PortLimits { suggests_ethernet: true, ..both };
        let automatic = PortLimits { senses_by_default: true, ..set_to_ethernet };
        for (limits, can_sense, sensed, is_guess) in [
            (both, true, None, false),
            (set_to_ethernet, true, None, true),
            (automatic, false, None, true),
            (automatic, true, Some(0), true),
            (automatic, true, Some(1), false),
            (automatic, true, Some(2), true),
        ] {
            let mut ports = Ports::default();
            assert_eq!(ports.learn(port, limits, can_sense), sensed.is_some());
            sensed.into_iter().for_each(|answer| ports.sensed(port, answer));
            assert_eq!(ports.link_layer(port), Some(LinkLayer::InfiniBand));
            assert_eq!(ports.take_back_guess(port), is_guess);
        }
    }

    #[test]
    fn lanes_are_listed_from_the_top_of_the_first_byte() {
        let lanes = Lanes([0x01, 0x23, 0, 0, 0, 0, 0, 0x7f]);
        assert_eq!([0, 1, 2, 14, 15].map(|level| lanes.of(ServiceLevel(level))), [0, 1, 2, 7, 15]);
    }
}
