//! The subnet that a seed stands for, and the record of what is done to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bareib_connectx::Profile;
use bareib_fabric::{AdapterId, Verdict};
use bareib_hosted::MachineConfig;
use bareib_infiniband::verbs::LinkLayer;
use bareib_infiniband::wire::sa::Rate;
use bareib_infiniband::{Mtu, PKey, PortNumber};
use bareib_platform::{BusAddress, Instant};
use fastrand::Rng;

use super::Outcome;
use crate::{Host, HostId, World};

/// Every node listens to these.
pub(super) const GROUPS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3)),
    IpAddr::V6(Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 0, 7)),
];

/// Connections enough for those in use and some that close, each with room for a few errands.
const RDMA_KIT: (usize, usize) = (12, 512 << 10);
/// Room for that beside a small appliance.
const MEMORY_BYTES: usize = 160 << 20;

/// A host, and what it was set up with.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) host: HostId,
    pub(super) adapter: AdapterId,
    pub(super) ports: Vec<PortNumber>,
    pub(super) address6: Ipv6Addr,
    pub(super) is_connected: bool,
    pub(super) settings: String,
}

pub(super) struct Stage {
    pub(super) world: World,
    pub(super) random: Rng,
    pub(super) members: Vec<Member>,
    /// The partition that all nodes use.
    pub(super) partition: PKey,
    /// The MTU that its broadcast group last had.
    pub(super) group_mtu: Mtu,
    /// When a card or a drive that is still stuck in a command will be back.
    pub(super) hung_until: Instant,
    /// Whether a request to leave a group may have been lost for good.
    pub(super) may_have_lost_leaves: bool,
    /// The families of faults that this run draws on.
    pub(super) families: Vec<usize>,
    pub(super) is_manager_stopped: bool,
    seed: u64,
    journal: Vec<String>,
    tallies: BTreeMap<&'static str, u64>,
    digest: Arc<Mutex<DefaultHasher>>,
}

impl Stage {
    pub(super) fn new(seed: u64) -> Self {
        let mut stage = Self {
            world: World::default(),
            random: Rng::with_seed(seed),
            members: Vec::new(),
            partition: PKey::DEFAULT,
            group_mtu: Mtu::BYTES_2048,
            hung_until: Instant::ZERO,
            may_have_lost_leaves: false,
            families: Vec::new(),
            is_manager_stopped: false,
            seed,
            journal: Vec::new(),
            tallies: BTreeMap::new(),
            digest: Arc::default(),
        };
        let digest = stage.digest.clone();
        stage.world.subnet.fabric().set_filter(move |now, _, packet| {
            (now.as_nanos(), packet).hash(&mut *digest.lock().unwrap());
            Verdict::Pass
        });
        stage.world.boots = stage.random.u32(..).into();
        stage.world.pass_time = Duration::from_micros(stage.pick(&[10, 30, 200]));
        stage.partition = stage.pick(&[PKey::DEFAULT, PKey(0x8001)]);
        let (partition, mtu) = (stage.partition, stage.pick(&[Mtu::BYTES_2048, Mtu::BYTES_4096]));
        stage.set_broadcast_group(Some(mtu));
        stage.note(format_args!("partition {:#x}, group MTU {:?}", partition.0, mtu.bytes()));
        (0..stage.pick(&[2, 2, 3, 3, 4])).for_each(|_| stage.add_stock_member());
        stage
    }

    fn add_stock_member(&mut self) {
        self.add_member(|stage, settings, mut config| {
            if stage.chance(0.25) {
                config.drives = vec![bareib_drive::Profile::random(&mut stage.random, 1 << 20)];
                *settings +=
                    " name=store export.data=serial:MODEL0001 allow=10.0.0.0/24,fd00::/64,fe80::/64";
            }
            config.memory_bytes = MEMORY_BYTES;
            stage.world.add_initiator(settings, config, RDMA_KIT)
        });
    }

    /// Chooses a card and a link, for a host that `boot` adds. That may add to its settings.
    pub(super) fn add_member(
        &mut self,
        boot: impl FnOnce(&mut Self, &mut String, MachineConfig) -> HostId,
    ) -> Member {
        let usable = |name: &&str| Profile::named(name).unwrap().infiniband_ports().count() > 0;
        let name = self.pick(&Profile::names().filter(usable).collect::<Vec<_>>());
        let mut config = MachineConfig::default();
        (config.profile, config.seed) = (Profile::named(name).unwrap(), self.random.u64(..));
        // Filling and checking a real firmware's pages would take most of a run's time.
        config.profile.firmware_pages = self.random.u16(1..=4);
        if self.chance(0.3) {
            config.profile.second_port = Some(LinkLayer::InfiniBand);
        }
        if self.chance(0.3) {
            (config.high_bars, config.memory_address) = (true, BusAddress(5 << 32));
        }
        let ports: Vec<_> = config.profile.infiniband_ports().collect();
        let address6 = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, self.members.len() as u16 + 1);
        let is_connected = self.chance(0.7);
        let mut settings = format!(
            "mode={} pkey={:#x} ip6={address6}/64 join={},{}",
            if is_connected { "connected" } else { "datagram" },
            self.partition.0,
            GROUPS[0],
            GROUPS[1],
        );
        let host = boot(self, &mut settings, config);
        let address = self.world[host].address;
        self.note(format_args!("{address}: {name}, {} ports, {settings}", ports.len()));
        let adapter = self.world[host].machine.adapter();
        let member = Member { host, adapter, ports, address6, is_connected, settings };
        member.ports.iter().for_each(|&port| self.set_partitions(&member, port, &[self.partition]));
        self.members.push(member.clone());
        member
    }

    pub(super) fn set_partitions(&self, member: &Member, port: PortNumber, keys: &[PKey]) {
        self.world.subnet.fabric().set_partitions(self.now(), member.adapter, port, keys).unwrap();
    }

    pub(super) fn set_broadcast_group(&mut self, mtu: Option<Mtu>) {
        self.group_mtu = mtu.unwrap_or(self.group_mtu);
        let group = mtu.map(|mtu| (mtu, Rate::GBITS_10));
        self.world.subnet.fabric().set_broadcast_group(self.now(), self.partition, group).unwrap();
    }

    pub(super) fn now(&self) -> Instant {
        self.world.now()
    }

    pub(super) fn are_links_up(&self) -> bool {
        self.world.hosts.iter().all(Host::is_up)
    }

    /// Every port that has a cable.
    pub(super) fn links(&self) -> Vec<(Member, PortNumber)> {
        let ports =
            |member: &Member| Vec::from_iter(member.ports.iter().map(|&it| (member.clone(), it)));
        self.members.iter().flat_map(ports).collect()
    }

    /// The IPv4 address of `member`, or its IPv6 one.
    pub(super) fn some_address(&mut self, member: &Member) -> IpAddr {
        self.pick(&[self.world[member.host].address.into(), member.address6.into()])
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    /// A time of up to `longest`.
    pub(super) fn span(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.random.u64(1..=longest.as_micros() as u64))
    }

    /// Adds a line to what a failure prints.
    pub(super) fn note(&mut self, what: impl Display) {
        self.journal.push(format!("[{}] {what}", self.now()));
    }

    pub(super) fn tally(&mut self, name: &'static str, count: usize) {
        *self.tallies.entry(name).or_default() += count as u64;
    }

    pub(super) fn outcome(&self) -> Outcome {
        let (mut digest, mut tallies) = (self.digest.lock().unwrap().clone(), self.tallies.clone());
        for host in &self.world.hosts {
            host.shown_bytes().hash(&mut digest);
            for (name, count) in host.node.counters() {
                *tallies.entry(name).or_default() += count;
            }
        }
        Outcome { digest: digest.finish(), tallies }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("=== seed {} ===\n{}", self.seed, self.journal.join("\n"));
        }
    }
}
