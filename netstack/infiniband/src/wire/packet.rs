//! Link and transport headers (IBA chapters 5, 7 and 9).

pub use super::crc::{invariant_crc, seal, variant_crc};
pub use super::opcode::Opcode;
use crate::{Gid, Lid, PKey, Psn, QKey, Qpn, ServiceLevel, wire_code, wire_struct};

/// The size of the invariant CRC, which follows the payload and its padding.
pub const ICRC_BYTES: usize = 4;
/// The size of the variant CRC, which ends the packet and is not counted in its length.
pub const VCRC_BYTES: usize = 2;
/// The virtual lane of subnet management packets.
pub const MANAGEMENT_LANE: u8 = 15;

wire_code! {
    /// What follows the local route header.
    pub struct NextHeader(u8) {
        /// The base transport header.
        LOCAL = 2,
        /// A global route header, then the base transport header.
        GLOBAL = 3,
    }
}

wire_struct! {
    /// The local route header, which starts every packet.
    pub struct Lrh[8] {
        virtual_lane: u8 = (0, 0, 4),
        link_version: u8 = (0, 4, 4),
        service_level: ServiceLevel = (1, 0, 4),
        next_header: NextHeader = (1, 6, 2),
        destination: Lid = (2, 0, 16),
        /// From this header to the invariant CRC, inclusive.
        length_dwords: u16 = (4, 5, 11),
        source: Lid = (6, 0, 16),
    }

    /// The global route header, which multicast packets must have.
    pub struct Grh[40] {
        version: u8 = (0, 0, 4),
        traffic_class: u8 = (0, 4, 8),
        flow_label: u32 = (1, 4, 20),
        /// From the end of this header to the invariant CRC, inclusive.
        payload_bytes: u16 = (4, 0, 16),
        next_header: u8 = (6, 0, 8),
        hop_limit: u8 = (7, 0, 8),
        source: Gid = (8, 0, 128),
        destination: Gid = (24, 0, 128),
    }

    /// The base transport header.
    pub struct Bth[12] {
        opcode: Opcode = (0, 0, 8),
        solicited: bool = (1, 0, 1),
        migrated: bool = (1, 1, 1),
        pad_bytes: u8 = (1, 2, 2),
        version: u8 = (1, 4, 4),
        pkey: PKey = (2, 0, 16),
        destination: Qpn = (5, 0, 24),
        ack_request: bool = (8, 0, 1),
        psn: Psn = (9, 0, 24),
    }

    /// The datagram extended transport header.
    pub struct Deth[8] {
        qkey: QKey = (0, 0, 32),
        source: Qpn = (5, 0, 24),
    }

    /// The RDMA extended transport header: the responder's memory that a write or a read names.
    pub struct Reth[16] {
        address: u64 = (0, 0, 64),
        key: u32 = (8, 0, 32),
        /// Of the whole message.
        bytes: u32 = (12, 0, 32),
    }

    /// The atomic extended transport header.
    pub struct AtomicEth[28] {
        address: u64 = (0, 0, 64),
        key: u32 = (8, 0, 32),
        swap_or_add: u64 = (12, 0, 64),
        compare: u64 = (20, 0, 64),
    }

    /// The acknowledgement extended transport header.
    pub struct Aeth[4] {
        syndrome: u8 = (0, 0, 8),
        message_sequence: u32 = (1, 0, 24),
    }
}

impl Grh {
    const VERSION: u8 = 6;
    const NEXT_HEADER_TRANSPORT: u8 = 0x1b;
}

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PacketError {
    /// The bytes end within the headers.
    #[error("the packet ends within its headers")]
    Truncated,
    /// The length field disagrees with the number of bytes.
    #[error("the length in the local route header is not the packet's length")]
    WrongLength,
    /// A raw packet, or an operation that this crate does not know.
    #[error("the packet's transport or operation is not supported")]
    Unsupported,
}

/// A packet's headers and payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The local route header.
    pub lrh: Lrh,
    /// The global route header, if there is one.
    pub grh: Option<Grh>,
    /// The base transport header.
    pub bth: Bth,
    /// Present in datagrams.
    pub deth: Option<Deth>,
    /// Present in a read request, and in the first packet of a write.
    pub reth: Option<Reth>,
    /// Present in an atomic request.
    pub atomic: Option<AtomicEth>,
    /// Present in every response but the middle packets of a read's.
    pub aeth: Option<Aeth>,
    /// In the response to an atomic request: what the memory held before.
    pub original: Option<u64>,
    /// Present if the opcode says so.
    pub immediate: Option<u32>,
    /// The key that a send invalidates, if the opcode says so.
    pub invalidated_key: Option<u32>,
    /// The payload, without padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads a whole packet, from the LRH to the VCRC. The CRCs are not checked.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, PacketError> {
        let mut rest = bytes;
        let lrh = Lrh::from_bytes(take(&mut rest)?);
        if usize::from(lrh.length_dwords) * 4 + VCRC_BYTES != bytes.len() {
            return Err(PacketError::WrongLength);
        }
        let grh = match lrh.next_header {
            NextHeader::LOCAL => None,
            NextHeader::GLOBAL => Some(Grh::from_bytes(take(&mut rest)?)),
            _ => return Err(PacketError::Unsupported),
        };
        let bth = Bth::from_bytes(take(&mut rest)?);
        let mut packet = Self { lrh, grh, bth, ..Self::default() };
        let opcode = bth.opcode.as_reliable();
        match opcode {
            Opcode::UD_SEND_ONLY | Opcode::UD_SEND_ONLY_IMMEDIATE => {
                packet.deth = Some(Deth::from_bytes(take(&mut rest)?));
            }
            Opcode::RC_WRITE_FIRST
            | Opcode::RC_WRITE_ONLY
            | Opcode::RC_WRITE_ONLY_IMMEDIATE
            | Opcode::RC_READ_REQUEST => packet.reth = Some(Reth::from_bytes(take(&mut rest)?)),
            Opcode::RC_COMPARE_SWAP | Opcode::RC_FETCH_ADD => {
                packet.atomic = Some(AtomicEth::from_bytes(take(&mut rest)?));
            }
            Opcode::RC_ACKNOWLEDGE
            | Opcode::RC_READ_RESPONSE_FIRST
            | Opcode::RC_READ_RESPONSE_LAST
            | Opcode::RC_READ_RESPONSE_ONLY => {
                packet.aeth = Some(Aeth::from_bytes(take(&mut rest)?))
            }
            Opcode::RC_ATOMIC_ACKNOWLEDGE => {
                packet.aeth = Some(Aeth::from_bytes(take(&mut rest)?));
                packet.original = Some(u64::from_be_bytes(*take(&mut rest)?));
            }
            Opcode::RC_SEND_LAST_INVALIDATE | Opcode::RC_SEND_ONLY_INVALIDATE => {
                packet.invalidated_key = Some(u32::from_be_bytes(*take(&mut rest)?));
            }
            _ if opcode <= Opcode::RC_READ_RESPONSE_MIDDLE => {}
            _ => return Err(PacketError::Unsupported),
        }
        if let Opcode::RC_SEND_LAST_IMMEDIATE
        | Opcode::RC_SEND_ONLY_IMMEDIATE
        | Opcode::RC_WRITE_LAST_IMMEDIATE
        | Opcode::RC_WRITE_ONLY_IMMEDIATE
        | Opcode::UD_SEND_ONLY_IMMEDIATE = opcode
        {
            packet.immediate = Some(u32::from_be_bytes(*take(&mut rest)?));
        }
        let trailer_bytes = usize::from(bth.pad_bytes) + ICRC_BYTES + VCRC_BYTES;
        let payload_bytes = rest.len().checked_sub(trailer_bytes).ok_or(PacketError::Truncated)?;
        packet.payload = &rest[..payload_bytes];
        Ok(packet)
    }

    /// Appends the packet to `out`, with both CRCs zero; see [`seal`].
    ///
    /// Lengths, padding, versions and next-header fields are derived, whatever the headers hold.
    #[inline]
    pub fn emit(&self, out: &mut impl for<'b> Extend<&'b u8>) {
        self.emit_headers(self.payload.len(), out);
        out.extend(self.payload);
        Self::emit_trailer(self.payload.len(), out);
    }

    /// The first part of [`emit`](Self::emit), for a payload that the caller appends itself.
    #[inline]
    pub fn emit_headers(&self, payload_bytes: usize, out: &mut impl for<'b> Extend<&'b u8>) {
        let pad_bytes = padding(payload_bytes);
        let transport_bytes = Bth::BYTES
            + self.deth.map_or(0, |_| Deth::BYTES)
            + self.reth.map_or(0, |_| Reth::BYTES)
            + self.atomic.map_or(0, |_| AtomicEth::BYTES)
            + self.aeth.map_or(0, |_| Aeth::BYTES)
            + self.original.map_or(0, |_| size_of::<u64>())
            + self.immediate.or(self.invalidated_key).map_or(0, |_| size_of::<u32>())
            + payload_bytes
            + pad_bytes
            + ICRC_BYTES;
        let (next_header, route_bytes) = match self.grh {
            Some(_) => (NextHeader::GLOBAL, Lrh::BYTES + Grh::BYTES),
            None => (NextHeader::LOCAL, Lrh::BYTES),
        };
        let length_dwords = ((route_bytes + transport_bytes) / 4) as u16;
        out.extend(&Lrh { next_header, length_dwords, ..self.lrh }.to_bytes());
        if let Some(grh) = self.grh {
            let grh = Grh {
                version: Grh::VERSION,
                next_header: Grh::NEXT_HEADER_TRANSPORT,
                payload_bytes: transport_bytes as u16,
                ..grh
            };
            out.extend(&grh.to_bytes());
        }
        out.extend(&Bth { pad_bytes: pad_bytes as u8, ..self.bth }.to_bytes());
        if let Some(deth) = self.deth {
            out.extend(&deth.to_bytes());
        }
        if let Some(reth) = self.reth {
            out.extend(&reth.to_bytes());
        }
        if let Some(atomic) = self.atomic {
            out.extend(&atomic.to_bytes());
        }
        if let Some(aeth) = self.aeth {
            out.extend(&aeth.to_bytes());
        }
        if let Some(original) = self.original {
            out.extend(&original.to_be_bytes());
        }
        if let Some(dword) = self.immediate.or(self.invalidated_key) {
            out.extend(&dword.to_be_bytes());
        }
    }

    /// The last part of [`emit`](Self::emit): the padding, and room for the CRCs.
    #[inline]
    pub fn emit_trailer(payload_bytes: usize, out: &mut impl for<'b> Extend<&'b u8>) {
        const ZEROS: [u8; 3 + ICRC_BYTES + VCRC_BYTES] = [0; _];
        out.extend(&ZEROS[..padding(payload_bytes) + ICRC_BYTES + VCRC_BYTES]);
    }
}

fn padding(payload_bytes: usize) -> usize {
    payload_bytes.wrapping_neg() % 4
}

#[inline]
fn take<'a, const N: usize>(rest: &mut &'a [u8]) -> Result<&'a [u8; N], PacketError> {
    let (first, after) = rest.split_first_chunk().ok_or(PacketError::Truncated)?;
    *rest = after;
    Ok(first)
}
