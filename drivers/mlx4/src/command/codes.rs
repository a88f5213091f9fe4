//! The firmware's commands, and the statuses with which it refuses them.

use core::fmt;

macro_rules! opcodes {
    ($($name:ident = $code:literal,)+) => {
        /// A firmware command, under the name that the card's manual gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Opcode(pub(super) u16, &'static str);

        impl Opcode {
            $(pub(crate) const $name: Self = Self($code, stringify!($name));)+
        }
    };
}

opcodes! {
    QUERY_DEV_CAP = 0x03,
    QUERY_FW = 0x04,
    QUERY_ADAPTER = 0x06,
    INIT_HCA = 0x07,
    INIT_PORT = 0x09,
    CLOSE_PORT = 0x0a,
    SET_PORT = 0x0c,
    SW2HW_MPT = 0x0d,
    HW2SW_MPT = 0x0f,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    SW2HW_CQ = 0x16,
    MODIFY_CQ = 0x2c,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    SQERR2RTS_QP = 0x1d,
    TO_ERR_QP = 0x1e,
    TO_RST_QP = 0x21,
    QUERY_QP = 0x22,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    WRITE_MCG = 0x26,
    MGID_HASH = 0x27,
    NOP = 0x31,
    MOD_STAT_CFG = 0x34,
    SW2HW_SRQ = 0x35,
    QUERY_PORT = 0x43,
    SENSE_PORT = 0x4d,
    SET_NODE = 0x5a,
    MAD_DEMUX = 0x203,
    RUN_FW = 0xff6,
    MAP_ICM = 0xffa,
    MAP_ICM_AUX = 0xffc,
    SET_ICM_SIZE = 0xffd,
    MAP_FA = 0xfff,
}

impl Opcode {
    pub(super) fn answers_in_mailbox(self) -> bool {
        matches!(
            self,
            Self::QUERY_DEV_CAP
                | Self::QUERY_FW
                | Self::QUERY_ADAPTER
                | Self::QUERY_PORT
                | Self::QUERY_QP
                | Self::MAD_IFC
        )
    }

    pub(super) fn answers_in_register(self) -> bool {
        matches!(self, Self::SET_ICM_SIZE | Self::SENSE_PORT | Self::MGID_HASH)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Two of the names begin with a digit, which a constant cannot.
        match self.1.strip_prefix("TO_") {
            Some(state) => write!(f, "2{state}"),
            None => f.write_str(self.1),
        }
    }
}

/// Why the firmware refused a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(super) u8);

impl Status {
    /// Whether asking for less might succeed.
    pub(crate) fn is_shortage(self) -> bool {
        matches!(self.0, 0x08 | 0x40)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            0x01 => "internal error",
            0x02 => "unknown command",
            0x03 => "bad parameter",
            0x04 => "wrong system state",
            0x05 => "bad resource",
            0x06 => "resource busy",
            0x08 => "limit exceeded",
            0x09 => "wrong resource state",
            0x0a => "bad index",
            0x0b => "corrupt firmware image",
            0x0c => "context memory missing",
            0x10 => "wrong queue pair state",
            0x30 => "bad management datagram",
            0x40 => "bad size",
            0x50 => "another function of the card is its main one",
            _ => "error",
        };
        write!(f, "{meaning} (status {:#04x})", self.0)
    }
}
