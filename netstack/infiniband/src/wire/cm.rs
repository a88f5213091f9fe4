//! The messages that set up and tear down a reliable connection (IBA chapter 12).

use super::mad::AttributeId;
use super::sa::Rate;
use crate::{Gid, Guid, Lid, Mtu, PKey, Psn, Qpn, ServiceLevel, wire_code, wire_struct};

/// See [`Request`].
pub const REQUEST: AttributeId = AttributeId(0x10);
/// See [`Receipt`].
pub const RECEIPT: AttributeId = AttributeId(0x11);
/// See [`Reject`].
pub const REJECT: AttributeId = AttributeId(0x12);
/// See [`Reply`].
pub const REPLY: AttributeId = AttributeId(0x13);
/// Ends the handshake. It holds an [`Exchange`].
pub const READY_TO_USE: AttributeId = AttributeId(0x14);
/// See [`DisconnectRequest`].
pub const DISCONNECT_REQUEST: AttributeId = AttributeId(0x15);
/// Answers a [`DisconnectRequest`]. It holds an [`Exchange`].
pub const DISCONNECT_REPLY: AttributeId = AttributeId(0x16);

/// Where the private data of a [`Reject`] begins, after its additional information.
pub(crate) const REJECT_PRIVATE_DATA_OFFSET: usize = 84;

wire_code! {
    /// One side's name for a connection.
    pub struct CommunicationId(u32) {}

    /// What a request wants to connect to.
    pub struct ServiceId(u64) {}

    /// The transport service that a request asks for.
    pub struct Transport(u8) {
        /// A reliable connection.
        RELIABLE = 0,
    }

    /// The message that a [`Reject`] or a [`Receipt`] is about.
    pub struct Subject(u8) {
        /// A [`Request`].
        REQUEST = 0,
        /// A [`Reply`].
        REPLY = 1,
        /// Neither.
        OTHER = 2,
    }

    /// Why a connection is refused.
    pub struct RejectReason(u16) {
        /// There is no queue pair to spare.
        NO_QUEUE_PAIR = 1,
        /// The message names a connection that does not exist.
        INVALID_COMMUNICATION_ID = 6,
        /// Nothing listens for that service.
        INVALID_SERVICE_ID = 8,
        /// The transport service is not offered.
        INVALID_TRANSPORT = 9,
        /// The queue pair is already connected.
        STALE_CONNECTION = 10,
        /// The path is not one to this port.
        INVALID_GID = 12,
        /// The path ends at a LID that this port makes no connections from.
        INVALID_LID = 13,
        /// The path's MTU cannot be used.
        INVALID_MTU = 26,
        /// The service itself said no.
        CONSUMER = 28,
    }
}

wire_struct! {
    /// The two IDs with which every message but a [`Request`] starts. "Local" is the sender's.
    pub struct Exchange[8] {
        local_id: CommunicationId = (0, 0, 32),
        remote_id: CommunicationId = (4, 0, 32),
    }

    /// REQ: asks for a connection. The alternate path is left out.
    pub struct Request[232] {
        local_id: CommunicationId = (0, 0, 32),
        service: ServiceId = (8, 0, 64),
        node_guid: Guid = (16, 0, 64),
        qpn: Qpn = (32, 0, 24),
        responder_resources: u8 = (35, 0, 8),
        initiator_depth: u8 = (39, 0, 8),
        remote_response_timeout: u8 = (43, 0, 5),
        transport: Transport = (43, 5, 2),
        flow_control: bool = (43, 7, 1),
        /// The first number that the sender expects to receive.
        starting_psn: Psn = (44, 0, 24),
        local_response_timeout: u8 = (47, 0, 5),
        retry_count: u8 = (47, 5, 3),
        pkey: PKey = (48, 0, 16),
        mtu: Mtu = (50, 0, 4),
        rnr_retry_count: u8 = (50, 5, 3),
        max_retries: u8 = (51, 0, 4),
        shared_receive_queue: bool = (51, 4, 1),
        local_lid: Lid = (52, 0, 16),
        remote_lid: Lid = (54, 0, 16),
        local_gid: Gid = (56, 0, 128),
        remote_gid: Gid = (72, 0, 128),
        flow_label: u32 = (88, 0, 20),
        rate: Rate = (91, 2, 6),
        traffic_class: u8 = (92, 0, 8),
        hop_limit: u8 = (93, 0, 8),
        service_level: ServiceLevel = (94, 0, 4),
        subnet_local: bool = (94, 4, 1),
        ack_timeout: u8 = (95, 0, 5),
        private_data: [u8; 92] = (140, 0, 92 * 8),
    }

    /// REP: grants a connection.
    pub struct Reply[232] {
        local_id: CommunicationId = (0, 0, 32),
        remote_id: CommunicationId = (4, 0, 32),
        qpn: Qpn = (12, 0, 24),
        /// The first number that the sender expects to receive.
        starting_psn: Psn = (20, 0, 24),
        responder_resources: u8 = (24, 0, 8),
        initiator_depth: u8 = (25, 0, 8),
        target_ack_delay: u8 = (26, 0, 5),
        failover: u8 = (26, 5, 2),
        flow_control: bool = (26, 7, 1),
        rnr_retry_count: u8 = (27, 0, 3),
        shared_receive_queue: bool = (27, 3, 1),
        node_guid: Guid = (28, 0, 64),
        private_data: [u8; 196] = (36, 0, 196 * 8),
    }

    /// REJ: refuses a connection.
    pub struct Reject[12] {
        local_id: CommunicationId = (0, 0, 32),
        remote_id: CommunicationId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        reason: RejectReason = (10, 0, 16),
    }

    /// MRA: says that an answer will take longer.
    pub struct Receipt[10] {
        local_id: CommunicationId = (0, 0, 32),
        remote_id: CommunicationId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        service_timeout: u8 = (9, 0, 5),
    }

    /// DREQ: ends a connection.
    pub struct DisconnectRequest[11] {
        local_id: CommunicationId = (0, 0, 32),
        remote_id: CommunicationId = (4, 0, 32),
        remote_qpn: Qpn = (8, 0, 24),
    }
}
