//! A management datagram with its addresses, as the switch's own port sends and receives it.

use bareib_infiniband::wire::mad::{MAD_BYTES, Mad};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::wire::smp::Smp;
use bareib_infiniband::{Lid, PKey, QKey, Qpn, ServiceLevel};

#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub(crate) source: Lid,
    pub(crate) destination: Lid,
    service_level: ServiceLevel,
    source_qpn: Qpn,
    destination_qpn: Qpn,
    bytes: [u8; MAD_BYTES],
}

impl Datagram {
    pub(crate) fn of_smp(source: Lid, destination: Lid, smp: Smp) -> Self {
        Self {
            source,
            destination,
            service_level: ServiceLevel(0),
            source_qpn: Qpn::SUBNET_MANAGEMENT,
            destination_qpn: Qpn::SUBNET_MANAGEMENT,
            bytes: smp.to_bytes(),
        }
    }

    /// Reads a packet that QP0 or QP1 would accept.
    pub(crate) fn parse(packet: &[u8]) -> Option<Self> {
        let Packet { lrh, bth, deth, payload, .. } = Packet::parse(packet).ok()?;
        let deth = deth?;
        let datagram = Self {
            source: lrh.source,
            destination: lrh.destination,
            service_level: lrh.service_level,
            source_qpn: deth.source,
            destination_qpn: bth.destination,
            bytes: payload.try_into().ok()?,
        };
        let on_management_lane = lrh.virtual_lane == MANAGEMENT_LANE;
        let admitted = match bth.destination {
            Qpn::SUBNET_MANAGEMENT => on_management_lane && datagram.is_smp(),
            Qpn::GENERAL_SERVICES => {
                !on_management_lane
                    && !datagram.is_smp()
                    && deth.qkey == QKey::GENERAL_SERVICES
                    && PKey::DEFAULT.admits(bth.pkey)
            }
            _ => false,
        };
        (admitted && datagram.mad().base_version == Mad::BASE_VERSION).then_some(datagram)
    }

    pub(crate) fn emit(&self, out: &mut Vec<u8>) {
        let (virtual_lane, qkey) =
            if self.is_smp() { (MANAGEMENT_LANE, QKey(0)) } else { (0, QKey::GENERAL_SERVICES) };
        let Self { source, destination, service_level, .. } = *self;
        let packet = Packet {
            lrh: Lrh { virtual_lane, service_level, source, destination, ..Lrh::default() },
            bth: Bth {
                opcode: Opcode::UD_SEND_ONLY,
                pkey: PKey::DEFAULT,
                destination: self.destination_qpn,
                ..Bth::default()
            },
            deth: Some(Deth { qkey, source: self.source_qpn }),
            payload: &self.bytes,
            ..Packet::default()
        };
        packet.emit(out);
    }

    /// The datagram that carries `bytes` back to this one's sender.
    pub(crate) fn reply(&self, bytes: [u8; MAD_BYTES]) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            service_level: self.service_level,
            source_qpn: self.destination_qpn,
            destination_qpn: self.source_qpn,
            bytes,
        }
    }

    pub(crate) fn sender(&self) -> (Lid, Qpn) {
        (self.source, self.source_qpn)
    }

    pub(crate) fn is_smp(&self) -> bool {
        self.mad().class.is_subnet_management()
    }

    pub(crate) fn mad(&self) -> Mad {
        Mad::from_bytes(&self.bytes)
    }

    pub(crate) fn smp(&self) -> Smp {
        Smp::from_bytes(&self.bytes)
    }
}
