//! Why a command failed (SPC-4, 4.5).

use bareib_platform::BlockError;
use bareib_storage::IoError;

use crate::{DeliveryFailure, Status};

/// The length of the longest sense data.
pub const MAX_SENSE_BYTES: usize = 20;

const NOT_READY: u8 = 0x2;
const MEDIUM_ERROR: u8 = 0x3;
const HARDWARE_ERROR: u8 = 0x4;
const ILLEGAL_REQUEST: u8 = 0x5;
const UNIT_ATTENTION: u8 = 0x6;
const DATA_PROTECT: u8 = 0x7;
const ABORTED_COMMAND: u8 = 0xb;
const MISCOMPARE: u8 = 0xe;

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense {
    key: u8,
    /// The additional sense code and its qualifier.
    code: u16,
    detail: Detail,
    is_descriptor: bool,
    /// Whether the export's statistics count it as a refused request.
    pub(crate) is_refusal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Detail {
    None,
    CdbByte(u8),
    ParameterByte(u16),
    Information(u32),
}

impl Sense {
    pub(crate) const NONE: Self = Self::new(0, 0);
    pub(crate) const NOT_READY: Self = Self::new(NOT_READY, 0x0400);
    /// LOGICAL UNIT FAILURE, which Linux neither retries nor takes for the failure of a path.
    pub(crate) const UNIT_FAILURE: Self = Self::new(HARDWARE_ERROR, 0x3e01);
    pub(crate) const INVALID_INFORMATION_UNIT: Self = Self::new(ILLEGAL_REQUEST, 0x0e03);
    pub(crate) const PARAMETER_LIST_LENGTH: Self = Self::new(ILLEGAL_REQUEST, 0x1a00);
    pub(crate) const INVALID_OPCODE: Self = Self::new(ILLEGAL_REQUEST, 0x2000);
    pub(crate) const OUT_OF_RANGE: Self = Self::new(ILLEGAL_REQUEST, 0x2100).refusal();
    pub(crate) const NO_SUCH_UNIT: Self = Self::new(ILLEGAL_REQUEST, 0x2500);
    pub(crate) const INVALID_RELEASE: Self = Self::new(ILLEGAL_REQUEST, 0x2604);
    pub(crate) const SAVING_UNSUPPORTED: Self = Self::new(ILLEGAL_REQUEST, 0x3900);
    pub(crate) const INVALID_MESSAGE: Self = Self::new(ILLEGAL_REQUEST, 0x4900);
    pub(crate) const NO_ROOM_TO_REGISTER: Self = Self::new(ILLEGAL_REQUEST, 0x5504);
    pub(crate) const WRITE_PROTECTED: Self = Self::new(DATA_PROTECT, 0x2700).refusal();
    pub(crate) const SOFTWARE_PROTECTED: Self = Self::new(DATA_PROTECT, 0x2702).refusal();

    const fn new(key: u8, code: u16) -> Self {
        Self { key, code, detail: Detail::None, is_descriptor: false, is_refusal: false }
    }

    pub(crate) const fn refusal(self) -> Self {
        Self { is_refusal: true, ..self }
    }

    pub(crate) fn invalid_field(byte: u8) -> Self {
        Self { detail: Detail::CdbByte(byte), ..Self::new(ILLEGAL_REQUEST, 0x2400) }
    }

    pub(crate) fn invalid_parameter(byte: usize) -> Self {
        Self { detail: Detail::ParameterByte(byte as u16), ..Self::new(ILLEGAL_REQUEST, 0x2600) }
    }

    pub(crate) fn of_delivery(failure: DeliveryFailure) -> Self {
        // The first three are those of RFC 7143, 11.4.7.2.
        let code = match failure {
            DeliveryFailure::Checksum => 0x4705,
            DeliveryFailure::UnexpectedData => 0x0c0c,
            DeliveryFailure::WrongAmount => 0x0c0d,
            DeliveryFailure::Other => 0x4b00,
        };
        Self::new(ABORTED_COMMAND, code)
    }

    /// `offset` is that of the operation's buffer in the command's data.
    pub(crate) fn of_io(error: IoError, is_write: bool, offset: u32) -> Status {
        Status::from(match error {
            IoError::Reserved => return Status::ReservationConflict,
            IoError::Protected => Self::new(DATA_PROTECT, 0x2702),
            // Linux would repeat a medium error until a flush with nothing to write succeeded.
            IoError::WritesLost => Self::new(HARDWARE_ERROR, 0x0c00),
            // "Becoming ready", for which Linux waits.
            IoError::Drive(BlockError::NotReady) => Self::new(NOT_READY, 0x0401),
            IoError::ReadOnly => Self::new(DATA_PROTECT, 0x2700),
            IoError::Miscompare(byte) => Self {
                detail: Detail::Information(offset + byte as u32),
                ..Self::new(MISCOMPARE, 0x1d00)
            },
            IoError::Drive(BlockError::Medium) if is_write => Self::new(MEDIUM_ERROR, 0x0c00),
            IoError::Drive(BlockError::Medium) => Self::new(MEDIUM_ERROR, 0x1100),
            IoError::Drive(BlockError::NoSpace) => Self::new(DATA_PROTECT, 0x2707),
            IoError::Drive(BlockError::Unavailable) => Self::UNIT_FAILURE,
            _ => Self::new(HARDWARE_ERROR, 0x4400),
        })
    }

    pub(crate) fn is_illegal_request(&self) -> bool {
        self.key == ILLEGAL_REQUEST
    }

    /// Whether both are miscompares, and this one lies earlier in the data.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        matches!((self.detail, other.detail), (Detail::Information(a), Detail::Information(b)) if a < b)
    }

    pub(crate) fn in_format(self, is_descriptor: bool) -> Self {
        Self { is_descriptor, ..self }
    }

    /// In the format of the control page, unless it may tell that this format has changed.
    pub(crate) fn for_status(self, d_sense: bool) -> Self {
        self.in_format(d_sense && self.code >> 8 != 0x29 && self.code != 0x2a01)
    }

    /// The sense data, in the format that the initiator has chosen.
    pub fn to_bytes(&self) -> heapless::Vec<u8, MAX_SENSE_BYTES> {
        const VALID: u8 = 0x80;
        const IN_CDB: u8 = 0x40;
        let pointer = match self.detail {
            Detail::CdbByte(byte) => [VALID | IN_CDB, 0, byte],
            Detail::ParameterByte(byte) => [VALID, (byte >> 8) as u8, byte as u8],
            _ => [0; 3],
        };
        let mut bytes = [0; MAX_SENSE_BYTES];
        let length = if self.is_descriptor {
            (bytes[0], bytes[1]) = (0x72, self.key);
            bytes[2..4].copy_from_slice(&self.code.to_be_bytes());
            match self.detail {
                Detail::None => 8,
                Detail::Information(value) => {
                    bytes[8..11].copy_from_slice(&[0x00, 10, VALID]);
                    bytes[16..20].copy_from_slice(&value.to_be_bytes());
                    20
                }
                _ => {
                    bytes[8..10].copy_from_slice(&[0x02, 6]);
                    bytes[12..15].copy_from_slice(&pointer);
                    16
                }
            }
        } else {
            (bytes[0], bytes[2]) = (0x70, self.key);
            if let Detail::Information(value) = self.detail {
                bytes[0] |= VALID;
                bytes[3..7].copy_from_slice(&value.to_be_bytes());
            }
            bytes[12..14].copy_from_slice(&self.code.to_be_bytes());
            bytes[15..18].copy_from_slice(&pointer);
            18
        };
        bytes[7] = length as u8 - 8;
        bytes.into_iter().take(length).collect()
    }
}

impl From<Sense> for Status {
    fn from(sense: Sense) -> Self {
        Self::CheckCondition(sense)
    }
}

/// Fails with INVALID FIELD IN CDB, pointing at `byte`, unless the field `is_valid`.
pub(crate) fn require(is_valid: bool, byte: u8) -> Result<(), Sense> {
    if is_valid { Ok(()) } else { Err(Sense::invalid_field(byte)) }
}

/// The same for a byte of the parameter list.
pub(crate) fn require_parameter(is_valid: bool, byte: usize) -> Result<(), Sense> {
    if is_valid { Ok(()) } else { Err(Sense::invalid_parameter(byte)) }
}

bitflags::bitflags! {
    /// The unit attentions that a nexus has still to be told of, the most urgent first.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Attentions: u8 {
        const POWER_ON_OR_RESET = 1 << 0;
        const UNIT_RESET = 1 << 1;
        const COMMANDS_CLEARED = 1 << 2;
        const MODES_CHANGED = 1 << 3;
        const RESERVATIONS_PREEMPTED = 1 << 4;
        const RESERVATIONS_RELEASED = 1 << 5;
        const REGISTRATIONS_PREEMPTED = 1 << 6;
        const CAPACITY_CHANGED = 1 << 7;
    }
}

impl Attentions {
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Sense> {
        const CODES: [u16; 8] = [0x2900, 0x2903, 0x2f00, 0x2a01, 0x2a03, 0x2a04, 0x2a05, 0x2a09];
        let code = *CODES.get(self.bits().trailing_zeros() as usize)?;
        *self = Self::from_bits_retain(self.bits() & (self.bits() - 1));
        Some(Sense::new(UNIT_ATTENTION, code))
    }
}
