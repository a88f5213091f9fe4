//! The management datagram and its common header (IBA 13.4).

use crate::{wire_code, wire_struct};

/// The size of every management datagram.
pub const MAD_BYTES: usize = 256;

wire_code! {
    /// A management class.
    pub struct Class(u8) {
        /// Subnet management, routed by LID.
        SUBNET_LID_ROUTED = 0x01,
        /// Subnet administration.
        SUBNET_ADMINISTRATION = 0x03,
        /// Performance management.
        PERFORMANCE = 0x04,
        /// Communication management.
        COMMUNICATION = 0x07,
        /// Subnet management, routed by a list of ports.
        SUBNET_DIRECTED = 0x81,
    }

    /// What a datagram asks for or answers.
    pub struct Method(u8) {
        /// Reads an attribute.
        GET = 0x01,
        /// Writes an attribute.
        SET = 0x02,
        /// A message with no response.
        SEND = 0x03,
        /// An unsolicited notice to a manager.
        TRAP = 0x05,
        /// A notice passed on to a subscriber.
        REPORT = 0x06,
        /// Tells the sender of a trap to stop repeating it.
        TRAP_REPRESS = 0x07,
        /// Reads every matching record.
        GET_TABLE = 0x12,
        /// Removes a record.
        DELETE = 0x15,
        /// Answers both `GET` and `SET`.
        GET_RESPONSE = 0x81,
    }

    /// The outcome in a response. The high byte belongs to the class.
    pub struct Status(u16) {
        /// Success.
        OK = 0,
        /// The responder has no time now; the request may be repeated.
        BUSY = 0x01,
        /// The class or its version is not supported.
        BAD_VERSION = 0x04,
        /// The method is not supported.
        UNSUPPORTED_METHOD = 0x08,
        /// The method is not supported for this attribute.
        UNSUPPORTED_ATTRIBUTE = 0x0c,
        /// The attribute or its modifier holds an invalid value.
        INVALID_FIELD = 0x1c,
    }

    /// Names an attribute within a class.
    pub struct AttributeId(u16) {
        /// What a class's agent supports.
        CLASS_PORT_INFO = 0x01,
        /// The body of a trap or a report.
        NOTICE = 0x02,
    }

    /// Pairs a response with its request.
    pub struct TransactionId(u64) {}
}

impl Class {
    /// The version of the class that this crate speaks.
    pub fn version(self) -> u8 {
        match self {
            Self::SUBNET_ADMINISTRATION | Self::COMMUNICATION => 2,
            _ => 1,
        }
    }

    /// Whether the class belongs on QP0.
    pub fn is_subnet_management(self) -> bool {
        matches!(self, Self::SUBNET_LID_ROUTED | Self::SUBNET_DIRECTED)
    }
}

impl Method {
    const RESPONSE: u8 = 0x80;

    /// Whether this answers a request.
    pub fn is_response(self) -> bool {
        self.0 & Self::RESPONSE != 0
    }

    /// The method that answers this one.
    #[must_use]
    pub fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            _ => Self(self.0 | Self::RESPONSE),
        }
    }
}

wire_struct! {
    /// A management datagram of any class.
    pub struct Mad[MAD_BYTES] {
        base_version: u8 = (0, 0, 8),
        class: Class = (1, 0, 8),
        class_version: u8 = (2, 0, 8),
        method: Method = (3, 0, 8),
        status: Status = (4, 0, 16),
        class_specific: u16 = (6, 0, 16),
        transaction: TransactionId = (8, 0, 64),
        attribute: AttributeId = (16, 0, 16),
        modifier: u32 = (20, 0, 32),
        data: [u8; 232] = (24, 0, 232 * 8),
    }
}

impl Mad {
    /// The only base version there is.
    pub const BASE_VERSION: u8 = 1;

    /// A request that carries `data`, padded with zeros. Its transaction ID is zero.
    pub fn new<const N: usize>(
        class: Class,
        method: Method,
        attribute: AttributeId,
        data: [u8; N],
    ) -> Self {
        Self {
            base_version: Self::BASE_VERSION,
            class,
            class_version: class.version(),
            method,
            attribute,
            data: padded(data),
            ..Self::default()
        }
    }

    /// The response to this request, with the same data.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        Self { method: self.method.response(), status, ..*self }
    }
}

/// An attribute's bytes, followed by zeros to fill the field that carries it.
pub fn padded<const N: usize, const FIELD: usize>(attribute: [u8; N]) -> [u8; FIELD] {
    const { assert!(N <= FIELD) };
    let mut field = [0; FIELD];
    field[..N].copy_from_slice(&attribute);
    field
}

/// The start of a field, where the attribute that it carries lies.
pub fn leading<const N: usize, const FIELD: usize>(field: &[u8; FIELD]) -> [u8; N] {
    const { assert!(N <= FIELD) };
    core::array::from_fn(|index| field[index])
}
