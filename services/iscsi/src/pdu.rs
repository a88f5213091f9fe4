//! The basic header segment (RFC 7143, 11).

pub(crate) const HEADER_BYTES: usize = 48;
/// A task tag or transfer tag that stands for none.
pub(crate) const NO_TAG: u32 = u32::MAX;

pub(crate) mod opcode {
    pub(crate) const NOP_OUT: u8 = 0x00;
    pub(crate) const COMMAND: u8 = 0x01;
    pub(crate) const MANAGEMENT: u8 = 0x02;
    pub(crate) const LOGIN: u8 = 0x03;
    pub(crate) const TEXT: u8 = 0x04;
    pub(crate) const DATA_OUT: u8 = 0x05;
    pub(crate) const LOGOUT: u8 = 0x06;
    pub(crate) const SNACK: u8 = 0x10;
    pub(crate) const NOP_IN: u8 = 0x20;
    pub(crate) const RESPONSE: u8 = 0x21;
    pub(crate) const MANAGEMENT_RESPONSE: u8 = 0x22;
    pub(crate) const LOGIN_RESPONSE: u8 = 0x23;
    pub(crate) const TEXT_RESPONSE: u8 = 0x24;
    pub(crate) const DATA_IN: u8 = 0x25;
    pub(crate) const LOGOUT_RESPONSE: u8 = 0x26;
    pub(crate) const READY_TO_TRANSFER: u8 = 0x31;
    pub(crate) const REJECT: u8 = 0x3f;
}

/// The bits of a header's second byte.
pub(crate) mod flag {
    /// In a login, it asks for or grants the next stage.
    pub(crate) const FINAL: u8 = 0x80;
    pub(crate) const CONTINUE: u8 = 0x40;
    pub(crate) const READ: u8 = 0x40;
    pub(crate) const WRITE: u8 = 0x20;
    pub(crate) const OVERFLOW: u8 = 0x04;
    pub(crate) const UNDERFLOW: u8 = 0x02;
    pub(crate) const STATUS: u8 = 0x01;
}

/// A 32-bit field, by its offset. The opcode decides which of those at one offset is meant.
#[derive(Clone, Copy)]
pub(crate) struct Field(usize);

impl Field {
    pub(crate) const TASK_TAG: Self = Self(16);
    pub(crate) const TRANSFER_TAG: Self = Self(20);
    pub(crate) const EXPECTED_LENGTH: Self = Self(20);
    pub(crate) const REFERENCED_TAG: Self = Self(20);
    pub(crate) const CMD_SN: Self = Self(24);
    pub(crate) const STAT_SN: Self = Self(24);
    pub(crate) const EXP_STAT_SN: Self = Self(28);
    pub(crate) const EXP_CMD_SN: Self = Self(28);
    pub(crate) const MAX_CMD_SN: Self = Self(32);
    pub(crate) const REF_CMD_SN: Self = Self(32);
    /// Also R2TSN and ExpDataSN.
    pub(crate) const DATA_SN: Self = Self(36);
    pub(crate) const BUFFER_OFFSET: Self = Self(40);
    pub(crate) const RESIDUAL: Self = Self(44);
    pub(crate) const DESIRED_LENGTH: Self = Self(44);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) [u8; HEADER_BYTES]);

impl Header {
    pub(crate) fn new(opcode: u8, flags: u8, task_tag: u32) -> Self {
        let mut bytes = [0; HEADER_BYTES];
        (bytes[0], bytes[1]) = (opcode, flags);
        Self(bytes).with(Field::TASK_TAG, task_tag)
    }

    pub(crate) fn opcode(&self) -> u8 {
        self.0[0] & 0x3f
    }

    pub(crate) fn is_immediate(&self) -> bool {
        self.0[0] & 0x40 != 0
    }

    pub(crate) fn has(&self, flag: u8) -> bool {
        self.0[1] & flag != 0
    }

    /// A task management function, or the reason for a logout.
    pub(crate) fn function(&self) -> u8 {
        self.0[1] & !flag::FINAL
    }

    /// The length of the additional header segments.
    pub(crate) fn additional_bytes(&self) -> usize {
        usize::from(self.0[4]) * 4
    }

    pub(crate) fn data_bytes(&self) -> usize {
        (self.get(Field(4)) & 0x00ff_ffff) as usize
    }

    pub(crate) fn task_tag(&self) -> u32 {
        self.get(Field::TASK_TAG)
    }

    pub(crate) fn lun(&self) -> [u8; 8] {
        self.bytes_at(8)
    }

    /// The initiator's part of a session's identifier.
    pub(crate) fn isid(&self) -> [u8; 6] {
        self.bytes_at(8)
    }

    /// The target's part of a session's identifier.
    pub(crate) fn tsih(&self) -> u16 {
        u16::from_be_bytes(self.bytes_at(14))
    }

    pub(crate) fn connection_id(&self) -> u16 {
        u16::from_be_bytes(self.bytes_at(20))
    }

    pub(crate) fn cdb(&self) -> [u8; 16] {
        self.bytes_at(32)
    }

    pub(crate) fn get(&self, field: Field) -> u32 {
        u32::from_be_bytes(self.bytes_at(field.0))
    }

    pub(crate) fn with(self, field: Field, value: u32) -> Self {
        self.with_bytes(field.0, value.to_be_bytes())
    }

    pub(crate) fn with_flags(mut self, flags: u8) -> Self {
        self.0[1] |= flags;
        self
    }

    /// A response code, or the reason for a reject.
    pub(crate) fn with_code(self, code: u8) -> Self {
        self.with_bytes(2, [code])
    }

    pub(crate) fn with_scsi_status(self, status: u8) -> Self {
        self.with_bytes(3, [status])
    }

    pub(crate) fn with_login_status(self, status: u16) -> Self {
        self.with_bytes(36, status.to_be_bytes())
    }

    pub(crate) fn with_data_bytes(self, bytes: usize) -> Self {
        self.with(Field(4), bytes as u32)
    }

    pub(crate) fn with_lun(self, lun: [u8; 8]) -> Self {
        self.with_bytes(8, lun)
    }

    pub(crate) fn with_session(self, isid: [u8; 6], tsih: u16) -> Self {
        self.with_bytes(8, isid).with_bytes(14, tsih.to_be_bytes())
    }

    fn bytes_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("every field lies within the header")
    }

    fn with_bytes<const N: usize>(mut self, offset: usize, bytes: [u8; N]) -> Self {
        self.0[offset..offset + N].copy_from_slice(&bytes);
        self
    }
}
