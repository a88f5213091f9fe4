//! Port counters and the agent that reports them (IBA 16.1), for the switch and for adapters.

use bareib_infiniband::wire::mad::{AttributeId, Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::packet::Lrh;
use bareib_infiniband::{PortNumber, wire_struct};

use crate::wire::ClassPortInfo;

const PORT_COUNTERS: AttributeId = AttributeId(0x12);
const EXTENDED_COUNTERS: AttributeId = AttributeId(0x1d);
const SUPPORTS_EXTENDED_COUNTERS: u16 = 1 << 9;
/// As a power of two of 4.096 µs: about a quarter of a second.
const RESPONSE_TIME: u8 = 16;

wire_struct! {
    /// The data of a datagram of this class.
    struct Body[232] {
        attribute: [u8; 192] = (40, 0, 192 * 8),
    }

    /// How both attributes start.
    struct Selection[4] {
        port: PortNumber = (1, 0, 8),
        /// The counters that a `Set` resets.
        counters: u16 = (2, 0, 16),
    }

    /// `PortCounters`, but for those that an emulated cable never moves.
    struct Basic[44] {
        selection: [u8; 4] = (0, 0, 32),
        link_downs: u8 = (7, 0, 8),
        receive_errors: u16 = (8, 0, 16),
        discards: u16 = (14, 0, 16),
        partition_errors: u8 = (17, 0, 8),
        sent_dwords: u32 = (24, 0, 32),
        received_dwords: u32 = (28, 0, 32),
        sent_packets: u32 = (32, 0, 32),
        received_packets: u32 = (36, 0, 32),
    }

    /// `PortCountersExtended`.
    struct Extended[72] {
        selection: [u8; 4] = (0, 0, 32),
        counters: [u8; 64] = (8, 0, 512),
    }
}

/// Something that a port counts beside its traffic. The value is its bit in `CounterSelect`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortError {
    /// The link went down.
    LinkDown = 2,
    /// A malformed packet arrived.
    Malformed = 3,
    /// A packet could not be sent.
    Discarded = 6,
    /// A packet of a foreign partition arrived.
    WrongPartition = 8,
}

#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    dwords: u64,
    packets: u64,
    multicast_packets: u64,
}

impl Traffic {
    #[inline]
    fn count(&mut self, packet: &[u8]) {
        // The division leaves out the VCRC, as the counters do.
        self.dwords += packet.len() as u64 / 4;
        self.packets += 1;
        let is_multicast = Lrh::parse(packet).is_some_and(|lrh| lrh.destination.is_multicast());
        self.multicast_packets += u64::from(is_multicast);
    }
}

/// The performance counters of one port.
#[derive(Clone, Debug, Default)]
pub struct PortCounters {
    sent: Traffic,
    received: Traffic,
    errors: [u64; 12],
    /// The totals at each counter's last reset. The two attributes are reset apart.
    basic_origin: [u64; 16],
    extended_origin: [u64; 8],
}

impl PortCounters {
    /// Counts a packet, from its LRH to its VCRC, that the port puts on its cable.
    #[inline]
    pub fn count_sent(&mut self, packet: &[u8]) {
        self.sent.count(packet);
    }

    /// Counts a packet that the port takes from its cable.
    #[inline]
    pub fn count_received(&mut self, packet: &[u8]) {
        self.received.count(packet);
    }

    /// Counts an error.
    pub fn count_error(&mut self, error: PortError) {
        self.errors[error as usize] += 1;
    }

    /// The response to a request of the performance class. `select` finds the port that it names.
    pub fn answer<'a>(
        request: &Mad,
        select: impl FnOnce(PortNumber) -> Option<&'a mut Self>,
    ) -> Mad {
        match Self::access(request, select) {
            Ok(attribute) => {
                Mad { data: Body { attribute }.to_bytes(), ..request.response(Status::OK) }
            }
            Err(status) => request.response(status),
        }
    }

    fn access<'a>(
        request: &Mad,
        select: impl FnOnce(PortNumber) -> Option<&'a mut Self>,
    ) -> Result<[u8; 192], Status> {
        let class_version = request.class.version();
        if (request.base_version, request.class_version) != (Mad::BASE_VERSION, class_version) {
            return Err(Status::BAD_VERSION);
        }
        let selection = leading(&Body::from_bytes(&request.data).attribute);
        let Selection { port, counters } = Selection::from_bytes(&selection);
        let resets = match request.method {
            Method::GET => 0,
            Method::SET => counters,
            _ => return Err(Status::UNSUPPORTED_METHOD),
        };
        let port = select(port).ok_or(Status::INVALID_FIELD);
        Ok(match (request.attribute, request.method) {
            (AttributeId::CLASS_PORT_INFO, Method::GET) => {
                let info = ClassPortInfo {
                    base_version: Mad::BASE_VERSION,
                    class_version,
                    capabilities: SUPPORTS_EXTENDED_COUNTERS,
                    response_time: RESPONSE_TIME,
                    ..ClassPortInfo::default()
                };
                padded(info.to_bytes())
            }
            (PORT_COUNTERS, _) => padded(Basic { selection, ..port?.basic(resets) }.to_bytes()),
            (EXTENDED_COUNTERS, _) => {
                padded(Extended { selection, counters: port?.extended(resets) }.to_bytes())
            }
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        })
    }

    /// The traffic counters, in the order of both attributes.
    fn traffic(&self) -> [u64; 8] {
        let both = [self.sent, self.received];
        let pairs = [
            both.map(|it| it.dwords),
            both.map(|it| it.packets),
            both.map(|it| it.packets - it.multicast_packets),
            both.map(|it| it.multicast_packets),
        ];
        std::array::from_fn(|index| pairs.as_flattened()[index])
    }

    /// These counters stop at their highest value.
    fn basic(&mut self, resets: u16) -> Basic {
        let totals = self.errors.into_iter().chain(self.traffic());
        let values = since(&mut self.basic_origin, totals, resets);
        let [.., sent_dwords, received_dwords, sent_packets, received_packets] =
            values.map(|value| value.try_into().unwrap_or(u32::MAX));
        let of = |error: PortError| values[error as usize];
        Basic {
            selection: [0; _],
            link_downs: of(PortError::LinkDown).try_into().unwrap_or(u8::MAX),
            receive_errors: of(PortError::Malformed).try_into().unwrap_or(u16::MAX),
            discards: of(PortError::Discarded).try_into().unwrap_or(u16::MAX),
            partition_errors: of(PortError::WrongPartition).try_into().unwrap_or(u8::MAX),
            sent_dwords,
            received_dwords,
            sent_packets,
            received_packets,
        }
    }

    fn extended(&mut self, resets: u16) -> [u8; 64] {
        let totals = self.traffic().into_iter();
        let values = since(&mut self.extended_origin, totals, resets).map(u64::to_be_bytes);
        std::array::from_fn(|index| values.as_flattened()[index])
    }
}

/// Moves the origin of each counter that `resets` selects, and returns every counter.
fn since<const N: usize>(
    origins: &mut [u64; N],
    mut totals: impl Iterator<Item = u64>,
    resets: u16,
) -> [u64; N] {
    std::array::from_fn(|index| {
        let total = totals.next().unwrap_or(0);
        if resets >> index & 1 != 0 {
            origins[index] = total;
        }
        total - origins[index]
    })
}
