//! How both ends of a case's traffic set up IPoIB.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    pub(super) mode: &'static str,
    pub(super) mtu: u32,
}

impl Link {
    pub(super) const CONNECTED: Self = Self { mode: "connected", mtu: 65520 };
    pub(super) const DATAGRAM: Self = Self { mode: "datagram", mtu: 2044 };

    /// Whether the MTU is what both systems choose for the mode.
    pub(super) fn has_default_mtu(self) -> bool {
        [Self::CONNECTED, Self::DATAGRAM].contains(&self)
    }

    /// The image's words for it.
    pub(super) fn settings(self) -> String {
        let Self { mode, mtu } = self;
        if self.has_default_mtu() {
            format!("mode={mode}")
        } else {
            format!("mode={mode} mtu={mtu}")
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, MTU {}", self.mode, self.mtu)
    }
}
