//! The ways in which cards differ.

use std::time::Duration;

use bareib_infiniband::PortNumber;
use bareib_infiniband::verbs::LinkLayer;

use crate::registers::EQS_PER_PAGE;

/// How many objects of each kind the firmware keeps for itself, at the start of their tables.
///
/// The firmware reports most of these as logarithms, so the fields hold what it reports. Only the
/// low four bits of each count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reserved {
    /// Queue pairs.
    pub log_qps: u8,
    /// Shared receive queues.
    pub log_srqs: u8,
    /// Completion queues.
    pub log_cqs: u8,
    /// Event queues. Those whose doorbells lie on reserved UAR pages are reserved as well.
    pub log_eqs: u8,
    /// Memory regions.
    pub log_mpts: u8,
    /// Translation entries.
    pub log_mtts: u8,
    /// Protection domains.
    pub pds: u8,
    /// Doorbell pages.
    pub uars: u8,
}

/// What a card does for the IP packets within datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offloads {
    /// Nothing.
    None,
    /// Checksums and large sends. A completion holds the sum, which the driver has to judge.
    WithSum,
    /// The same, and a completion also has a bit that says that the checksums are right.
    WithVerdict,
}

/// One kind of card, with its firmware and its state at power-on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The PCI device ID.
    pub device_id: u16,
    /// The silicon's revision, as `NodeInfo` has it. Revision 0xa0 advertises LSO, and refuses it.
    pub revision: u32,
    /// Major, minor and subminor.
    pub firmware_version: [u16; 3],
    /// What port 1 speaks. An Ethernet port never has a link.
    pub first_port: LinkLayer,
    /// What port 2 speaks, if there is one.
    pub second_port: Option<LinkLayer>,
    /// Whether the InfiniBand ports can speak Ethernet too, suggest that, and sense their cables.
    pub has_automatic_ports: bool,
    /// What the firmware keeps for itself.
    pub reserved: Reserved,
    /// The key that reaches all memory without a region, if the card offers one.
    pub reserved_lkey: Option<u32>,
    /// Whether an earlier driver left the ownership flag set.
    pub owned_at_power_on: bool,
    /// Whether the firmware answers the subnet manager, and tells the driver by events.
    pub firmware_answers_smps: bool,
    /// Whether the firmware offers what a real ConnectX-3's does beyond the least: 64-byte CQEs and
    /// EQEs, BlueFlame, flow counters, port management events, B0 steering, port sensing and
    /// MAD_DEMUX.
    pub has_full_features: bool,
    /// Whether the card offers checksum offload and LSO, and how it reports what it has checked.
    pub offloads: Offloads,
    /// How many event queues there are, as a logarithm.
    pub log_eqs: u8,
    /// Whether the firmware shares its event queues among functions, and has QUERY_FUNC.
    pub has_system_eqs: bool,
    /// Whether a driver is held to more than stock software keeps to. See [`Self::strict`].
    pub is_strict: bool,
    /// How long the card must be left wholly alone after its reset. With zero, a driver may read
    /// configuration space until the card answers.
    pub reset_wait: Duration,
    /// How many 4 KiB pages the firmware needs for itself.
    pub firmware_pages: u16,
    /// How long RUN_FW takes.
    pub firmware_start: Duration,
    /// How long the quickest commands take. Others take up to 200 times as long.
    pub command_time: Duration,
    /// How many bits of a multicast group's hash vary. Few bits force collisions.
    pub multicast_hash_bits: u8,
}

/// A plain ConnectX-3, with one InfiniBand port.
impl Default for Profile {
    fn default() -> Self {
        Self {
            device_id: 0x1003,
            revision: 1,
            firmware_version: [2, 42, 5000],
            first_port: LinkLayer::InfiniBand,
            second_port: None,
            has_automatic_ports: false,
            reserved: Reserved {
                log_qps: 6,
                log_srqs: 6,
                log_cqs: 7,
                log_eqs: 3,
                log_mpts: 8,
                log_mtts: 5,
                pds: 4,
                uars: 2,
            },
            reserved_lkey: None,
            owned_at_power_on: false,
            firmware_answers_smps: false,
            has_full_features: false,
            offloads: Offloads::WithVerdict,
            log_eqs: 9,
            has_system_eqs: false,
            is_strict: false,
            reset_wait: Duration::ZERO,
            // 6168 KiB, as on real cards.
            firmware_pages: 1542,
            firmware_start: Duration::from_millis(100),
            command_time: Duration::from_micros(20),
            multicast_hash_bits: 16,
        }
    }
}

type Adjustment = fn(&mut Profile);

const NAMED: [(&str, Adjustment); 17] = [
    ("connectx3", |_| {}),
    ("connectx2", |card| {
        card.device_id = 0x673c;
        card.firmware_version = [2, 9, 1000];
        card.reserved = Reserved { log_eqs: 2, log_mpts: 4, log_mtts: 4, uars: 1, ..card.reserved };
        card.reserved_lkey = Some(0x500);
        card.offloads = Offloads::WithSum;
    }),
    ("connectx3-pro", |card| {
        card.device_id = 0x1007;
        card.reserved.log_mtts = 6;
        card.reserved_lkey = Some(0x8000);
    }),
    ("connectx3-full", |card| {
        card.has_full_features = true;
        card.reserved_lkey = Some(0x8000);
        card.firmware_start = Duration::from_millis(2700);
    }),
    ("no-offloads", |card| card.offloads = Offloads::None),
    ("two-ports", |card| card.second_port = Some(LinkLayer::InfiniBand)),
    ("ethernet-first", |card| {
        card.first_port = LinkLayer::Ethernet;
        card.second_port = Some(LinkLayer::InfiniBand);
    }),
    ("ethernet-second", |card| card.second_port = Some(LinkLayer::Ethernet)),
    ("ethernet-only", |card| card.first_port = LinkLayer::Ethernet),
    ("many-reserved", |card| {
        card.reserved = Reserved {
            log_qps: 10,
            log_srqs: 8,
            log_cqs: 9,
            log_eqs: 4,
            log_mpts: 10,
            log_mtts: 10,
            pds: 9,
            uars: 7,
        };
    }),
    ("owned", |card| card.owned_at_power_on = true),
    ("slow-firmware", |card| {
        card.firmware_start = Duration::from_millis(2700);
        card.command_time = Duration::from_millis(10);
    }),
    ("firmware-sma", |card| card.firmware_answers_smps = true),
    ("sr-iov", |card| (card.log_eqs, card.reserved.uars) = (5, 7)),
    ("system-eqs", |card| card.has_system_eqs = true),
    ("strict", |card| *card = card.clone().strict()),
    ("ipxe", |_| {}),
];

/// A name that no profile has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "there is no card profile {0:?}; the profiles are {names}",
    names = Profile::names().collect::<Vec<_>>().join(", ")
)]
pub struct UnknownProfile(String);

impl Profile {
    /// The profile with this name, in any case.
    pub fn named(name: &str) -> Result<Self, UnknownProfile> {
        let known = NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let (_, adjust) = known.ok_or_else(|| UnknownProfile(name.to_owned()))?;
        let mut profile = Self::default();
        adjust(&mut profile);
        Ok(profile)
    }

    /// The name of every profile, the default first.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMED.iter().map(|&(name, _)| name)
    }

    /// The same card at its least forgiving, for testing a driver. Stock Linux tools and iPXE do
    /// things that it reports, and get away with them on a real card.
    #[must_use]
    pub fn strict(self) -> Self {
        Self {
            is_strict: true,
            // Linux waits a second. A busy host can deliver the reset itself late.
            reset_wait: self.reset_wait.max(Duration::from_millis(750)),
            multicast_hash_bits: self.multicast_hash_bits.min(2),
            ..self
        }
    }

    /// The ports that can be cabled to the fabric.
    pub fn infiniband_ports(&self) -> impl Iterator<Item = PortNumber> + use<> {
        self.ports().filter(|&(_, layer)| layer == LinkLayer::InfiniBand).map(|(port, _)| port)
    }

    pub(crate) fn has_offloads(&self) -> bool {
        self.offloads != Offloads::None
    }

    /// Those whose doorbells lie on reserved UAR pages count too.
    pub(crate) fn reserved_eqs(&self) -> u16 {
        let on_reserved_pages = u16::from(self.reserved.uars & 0xf) * EQS_PER_PAGE as u16;
        on_reserved_pages.max(1 << (self.reserved.log_eqs & 0xf))
    }

    pub(crate) fn raises_management_events(&self) -> bool {
        self.firmware_answers_smps || self.has_full_features
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = (PortNumber, LinkLayer)> + use<> {
        (1..).map(PortNumber).zip([self.first_port].into_iter().chain(self.second_port))
    }
}
