//! Subnet administration: path records and multicast membership (IBA chapter 15).

use bitflags::bitflags;

use super::mad::{AttributeId, Class, Mad, Method, Status, padded};
use crate::{Gid, Lid, Mtu, PKey, QKey, ServiceLevel, wire_code, wire_struct};

/// See [`PathRecord`].
pub const PATH_RECORD: AttributeId = AttributeId(0x35);
/// See [`MemberRecord`].
pub const MEMBER_RECORD: AttributeId = AttributeId(0x38);

/// The administrator has run out of something.
pub const NO_RESOURCES: Status = Status(0x0100);
/// The request cannot be granted as it stands.
pub const REQUEST_INVALID: Status = Status(0x0200);
/// Nothing matches.
pub const NO_RECORDS: Status = Status(0x0300);
/// More than one record matches a `GET`.
pub const TOO_MANY_RECORDS: Status = Status(0x0400);
/// A GID in the request is not valid.
pub const INVALID_GID: Status = Status(0x0500);
/// The request lacks a component, as does a join of a group that does not exist.
pub const INSUFFICIENT_COMPONENTS: Status = Status(0x0600);

wire_code! {
    /// How a value in a request is compared.
    pub struct Selector(u8) {
        /// More than the value.
        GREATER = 0,
        /// Less than the value.
        LESS = 1,
        /// The value itself.
        EXACTLY = 2,
        /// The best there is.
        BEST = 3,
    }

    /// A data rate, as its code. The codes are not in the order of their rates.
    pub struct Rate(u8) {
        /// 10 Gbit/s.
        GBITS_10 = 3,
        /// 40 Gbit/s.
        GBITS_40 = 7,
    }

    /// The kinds of membership that a port holds in a group, one bit each.
    pub struct JoinState(u8) {
        /// Sends and receives, and keeps the group alive.
        FULL_MEMBER = 1,
        /// Sends and receives.
        NON_MEMBER = 2,
        /// Only sends.
        SEND_ONLY_NON_MEMBER = 4,
        /// Only sends, and keeps the group alive.
        SEND_ONLY_FULL_MEMBER = 8,
    }
}

wire_struct! {
    /// The data of an administration datagram.
    pub struct SaData[232] {
        /// The header of the protocol for responses that span several datagrams.
        rmpp: [u8; 12] = (0, 0, 96),
        sm_key: u64 = (12, 0, 64),
        record_stride_qwords: u16 = (20, 0, 16),
        /// Which fields of the record are meant.
        components: u64 = (24, 0, 64),
        record: [u8; 200] = (32, 0, 1600),
    }

    /// How to reach one port from another.
    pub struct PathRecord[64] {
        service_id: u64 = (0, 0, 64),
        destination_gid: Gid = (8, 0, 128),
        source_gid: Gid = (24, 0, 128),
        destination_lid: Lid = (40, 0, 16),
        source_lid: Lid = (42, 0, 16),
        raw_traffic: bool = (44, 0, 1),
        flow_label: u32 = (44, 4, 20),
        hop_limit: u8 = (47, 0, 8),
        traffic_class: u8 = (48, 0, 8),
        reversible: bool = (49, 0, 1),
        path_count: u8 = (49, 1, 7),
        pkey: PKey = (50, 0, 16),
        qos_class: u16 = (52, 0, 12),
        service_level: ServiceLevel = (53, 4, 4),
        mtu_selector: Selector = (54, 0, 2),
        mtu: Mtu = (54, 2, 6),
        rate_selector: Selector = (55, 0, 2),
        rate: Rate = (55, 2, 6),
        lifetime_selector: Selector = (56, 0, 2),
        /// A packet lives at most 4.096 µs times two to this power.
        lifetime: u8 = (56, 2, 6),
        preference: u8 = (57, 0, 8),
    }

    /// A multicast group, and one port's membership of it.
    pub struct MemberRecord[52] {
        group: Gid = (0, 0, 128),
        port: Gid = (16, 0, 128),
        qkey: QKey = (32, 0, 32),
        lid: Lid = (36, 0, 16),
        mtu_selector: Selector = (38, 0, 2),
        mtu: Mtu = (38, 2, 6),
        traffic_class: u8 = (39, 0, 8),
        pkey: PKey = (40, 0, 16),
        rate_selector: Selector = (42, 0, 2),
        rate: Rate = (42, 2, 6),
        lifetime_selector: Selector = (43, 0, 2),
        lifetime: u8 = (43, 2, 6),
        service_level: ServiceLevel = (44, 0, 4),
        flow_label: u32 = (44, 4, 20),
        hop_limit: u8 = (47, 0, 8),
        scope: u8 = (48, 0, 4),
        join_state: JoinState = (48, 4, 4),
        proxy_join: bool = (49, 0, 1),
    }
}

bitflags! {
    /// The fields of a [`PathRecord`] that a request means.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PathComponents: u64 {
        /// `destination_gid`
        const DESTINATION_GID = 1 << 2;
        /// `source_gid`
        const SOURCE_GID = 1 << 3;
        /// `destination_lid`
        const DESTINATION_LID = 1 << 4;
        /// `source_lid`
        const SOURCE_LID = 1 << 5;
        /// `traffic_class`
        const TRAFFIC_CLASS = 1 << 10;
        /// `reversible`
        const REVERSIBLE = 1 << 11;
        /// `path_count`
        const PATH_COUNT = 1 << 12;
        /// `pkey`
        const PKEY = 1 << 13;
        /// `service_level`
        const SERVICE_LEVEL = 1 << 15;
        /// `mtu_selector`
        const MTU_SELECTOR = 1 << 16;
        /// `mtu`
        const MTU = 1 << 17;
        /// `rate_selector`
        const RATE_SELECTOR = 1 << 18;
        /// `rate`
        const RATE = 1 << 19;
    }

    /// The fields of a [`MemberRecord`] that a request means.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MemberComponents: u64 {
        /// `group`
        const GROUP = 1 << 0;
        /// `port`
        const PORT = 1 << 1;
        /// `qkey`
        const QKEY = 1 << 2;
        /// `lid`
        const LID = 1 << 3;
        /// `mtu_selector`
        const MTU_SELECTOR = 1 << 4;
        /// `mtu`
        const MTU = 1 << 5;
        /// `traffic_class`
        const TRAFFIC_CLASS = 1 << 6;
        /// `pkey`
        const PKEY = 1 << 7;
        /// `rate_selector`
        const RATE_SELECTOR = 1 << 8;
        /// `rate`
        const RATE = 1 << 9;
        /// `service_level`
        const SERVICE_LEVEL = 1 << 12;
        /// `flow_label`
        const FLOW_LABEL = 1 << 13;
        /// `hop_limit`
        const HOP_LIMIT = 1 << 14;
        /// `join_state`
        const JOIN_STATE = 1 << 16;
    }
}

/// A request to the subnet administrator about one record.
pub fn request<const N: usize>(
    method: Method,
    attribute: AttributeId,
    components: u64,
    record: [u8; N],
) -> Mad {
    let data = SaData { components, record: padded(record), ..SaData::default() };
    Mad::new(Class::SUBNET_ADMINISTRATION, method, attribute, data.to_bytes())
}
