//! How both ends of a case's traffic set up IPoIB.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    pub(super) mode: &'static str,
    pub(super) mtu: u32,
    /// Whether the image also serves perftest, which it does not by default.
    pub(super) has_perftest: bool,
}

impl Link {
    pub(super) const CONNECTED: Self = Self { mode: "connected", mtu: 65520, has_perftest: false };
    pub(super) const DATAGRAM: Self = Self { mode: "datagram", mtu: 2044, has_perftest: false };
    pub(super) const VERBS: Self = Self { has_perftest: true, ..Self::CONNECTED };

    /// Whether the MTU is what both systems choose for the mode.
    pub(super) fn has_default_mtu(self) -> bool {
        [Self::CONNECTED, Self::DATAGRAM, Self::VERBS].contains(&self)
    }

    /// The image's words for it.
    pub(super) fn settings(self) -> String {
        let mut words = format!("mode={}", self.mode);
        words.extend((!self.has_default_mtu()).then(|| format!(" mtu={}", self.mtu)));
        words.extend(self.has_perftest.then_some(" rdma-bench=on allow=192.168.77.0/24"));
        words
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, MTU {}", self.mode, self.mtu)
    }
}
