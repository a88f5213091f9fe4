//! A subnet of hosts, and the loop that runs them all.

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use bareib_hosted::{MachineConfig, Subnet};
use bareib_node::{Node, Stock};
use bareib_platform::{Arena, Instant, earliest};
use bareib_rdma::Declarations;
use bareib_runtime::{Services, Settings};

use crate::Host;
use crate::rdma::Kit;

/// Long enough for the slowest firmware to start and for a manager's retries.
const BRING_UP_LIMIT: Duration = Duration::from_secs(30);
const COMMAND_LIMIT: Duration = Duration::from_secs(120);

/// Names a host of a [`World`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostId(pub(crate) usize);

/// Hosts on one fabric. Any rule of a device model that one of them breaks is a panic.
pub struct World {
    /// The fabric and the clock.
    pub subnet: Subnet,
    /// How much time a round takes in which anything runs.
    pub pass_time: Duration,
    pub(crate) next_port: u16,
    pub(crate) hosts: Vec<Host>,
    /// Packets that the tap has rewritten, and that have yet to arrive.
    pub(crate) rewritten: Option<Receiver<Vec<u8>>>,
    /// The seed of the node that started last.
    pub(crate) boots: u64,
}

impl Default for World {
    /// An empty subnet whose manager is running.
    fn default() -> Self {
        let world = Self::unmanaged();
        world.subnet.fabric().start_manager(world.now());
        world
    }
}

impl World {
    /// An empty subnet with no manager.
    pub fn unmanaged() -> Self {
        Self::on(Subnet::new())
    }

    /// No hosts yet, on a subnet of the caller's choice.
    pub fn on(subnet: Subnet) -> Self {
        let pass_time = Duration::from_micros(10);
        Self { subnet, pass_time, next_port: 7000, hosts: Vec::new(), rewritten: None, boots: 0 }
    }

    /// A managed subnet of hosts with these settings, whose links are up.
    pub fn of<const N: usize>(settings: [&str; N]) -> (Self, [HostId; N]) {
        let mut world = Self::default();
        let hosts = settings.map(|settings| world.add(settings));
        world.await_links();
        (world, hosts)
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.subnet.now()
    }

    /// The IPv4 address that the next host will have.
    pub fn next_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + self.hosts.len() as u32)
    }

    /// Boots a host with the default card. The Nth has the address 10.0.0.0 plus N, in a /24.
    pub fn add(&mut self, settings: &str) -> HostId {
        self.add_machine(settings, MachineConfig::default())
    }

    /// The same, on a machine of the caller's choice.
    pub fn add_machine(&mut self, settings: &str, config: MachineConfig) -> HostId {
        self.add_with(settings, config, |_, _| ()).0
    }

    /// The same, and it runs the services `L` in place of the stock ones.
    pub fn add_running<L: Services>(&mut self, settings: &str, config: MachineConfig) -> HostId {
        self.boot::<L, ()>(settings, config, |_, _| ()).0
    }

    /// Boots a host, and `declare` reserves RDMA pools and memory for the test's own use, until a reboot.
    pub fn add_with<T>(
        &mut self,
        settings: &str,
        config: MachineConfig,
        declare: impl FnMut(&mut Declarations<'_>, &mut Arena) -> T,
    ) -> (HostId, T) {
        self.boot::<Stock, T>(settings, config, declare)
    }

    fn boot<L: Services, T>(
        &mut self,
        settings: &str,
        mut config: MachineConfig,
        mut declare: impl FnMut(&mut Declarations<'_>, &mut Arena) -> T,
    ) -> (HostId, T) {
        let address = self.next_address();
        // Virtual time is exact, so the card can insist on the whole wait after a reset.
        config.profile.reset_wait = Duration::from_secs(1);
        let (machine, arena) = self.subnet.add_machine(config).unwrap();
        self.boots += 1;
        let (settings, mut declared) = (read::<L>(address, settings), None);
        let node =
            Node::start_with(&settings, machine.devices(), arena, self.boots, |rdma, arena| {
                declared = Some(declare(rdma, arena));
                Ok(())
            });
        self.hosts.push(Host {
            machine,
            address,
            passes: 0,
            ticks: 0,
            reboots: 0,
            is_frozen: false,
            last_wish: None,
            node: Box::new(node.unwrap()),
            reboot: Self::reboot_running::<L>,
            wake_at: Some(Instant::ZERO),
            console: Default::default(),
            udp: None,
            kit: None,
        });
        (HostId(self.hosts.len() - 1), declared.unwrap())
    }

    /// Restarts a host's software, while its devices go on running.
    pub fn reboot(&mut self, id: HostId, settings: &str) {
        (self[id].reboot)(self, id, settings);
    }

    /// The same, into the services `L`.
    pub fn reboot_running<L: Services>(&mut self, id: HostId, settings: &str) {
        self.boots += 1;
        let host = &mut self.hosts[id.0];
        let (settings, functions) = (read::<L>(host.address, settings), host.machine.devices());
        #[expect(unsafe_code, reason = "a copy of the memory would take longer than most tests")]
        // SAFETY: all that was cut from the old arena is in the old node, which is replaced here.
        // If the new one cannot start, the panic ends the world.
        let arena = unsafe { host.machine.reboot_in_place() };
        let node = Node::start_with(&settings, functions, arena, self.boots, |rdma, arena| {
            host.kit.iter_mut().for_each(|kit| *kit = Kit::declare(rdma, arena, kit.size));
            Ok(())
        });
        *host.node = node.unwrap();
        (host.udp, host.is_frozen, host.reboots) = (None, false, host.reboots + 1);
        (host.last_wish, host.reboot) = (None, Self::reboot_running::<L>);
        host.wake();
    }

    /// Takes a host's power away, with what its drives had cached, and boots it again at once.
    pub fn cut_power(&mut self, id: HostId, settings: &str) {
        self[id].machine.cut_power();
        self[id].console.typed.clear();
        self.reboot(id, settings);
    }

    /// Runs until `is_done`, which is asked before each round, and returns how long that took.
    ///
    /// # Panics
    ///
    /// If it takes longer than `limit`.
    #[track_caller]
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Duration {
        let start = self.now();
        while !is_done(self) {
            assert!(self.now() < start + limit, "not done after {limit:?}");
            self.round(start + limit);
        }
        self.now() - start
    }

    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.run_until(duration, |world| world.now() >= end);
    }

    /// Runs until every link is up.
    #[track_caller]
    pub fn await_links(&mut self) {
        self.run_until(BRING_UP_LIMIT, |world| world.hosts.iter().all(Host::is_up));
    }

    /// Runs a console command to its end, and returns its status and its output.
    #[track_caller]
    pub fn command(&mut self, id: HostId, line: &str) -> (u8, String) {
        let start = self[id].shown_bytes().len();
        self[id].type_bytes(format!("{line}\r").as_bytes());
        let mut outcome = None;
        self.run_until(COMMAND_LIMIT, |world| {
            let shown = &world[id].shown_bytes()[start..];
            outcome = shown.ends_with(b"> ").then(|| split_prompt(shown, line)).flatten();
            outcome.is_some()
        });
        outcome.unwrap()
    }

    /// Pings with `data_bytes` of data a few times, and insists on every reply.
    #[track_caller]
    pub fn ping(&mut self, from: HostId, to: HostId, data_bytes: usize) {
        let line = format!("ping -c 3 -i 0.01 -s {data_bytes} {}", self[to].address);
        let (_, output) = self.command(from, &line);
        assert!(output.contains("3 packets transmitted, 3 received, 0% packet loss"), "{output}");
    }

    /// Gives everything that is due one turn. With nothing due, skips ahead, at most to `limit`.
    pub(crate) fn round(&mut self, limit: Instant) {
        let now = self.now();
        let mut is_busy = self.subnet.poll();
        self.rewritten.iter().flat_map(Receiver::try_iter).for_each(|packet| self.deliver(&packet));
        for host in &mut self.hosts {
            host.machine.poll_drives();
            is_busy |= host.run(now);
            host.assert_rules_kept();
        }
        let deadlines = self.hosts.iter().filter(|host| !host.is_frozen).map(|host| host.wake_at);
        let deadlines =
            deadlines.chain(self.hosts.iter().map(|host| host.machine.drives_poll_at()));
        let next =
            earliest(deadlines.chain([self.subnet.poll_at()])).map_or(limit, |at| at.min(limit));
        self.subnet.advance_to(if is_busy || next <= now { now + self.pass_time } else { next });
    }
}

fn read<L: Services>(address: Ipv4Addr, text: &str) -> Settings<L> {
    let mut settings = Settings::default();
    if !text.split_whitespace().any(|word| word.starts_with("ip=") || word.contains(".ip=")) {
        settings.apply(format!("ip={address}/24").as_bytes()).unwrap();
    }
    settings.apply(text.as_bytes()).unwrap();
    settings
}

/// The status in the prompt that ends `shown`, and the output between the echo of `line` and that.
fn split_prompt(shown: &[u8], line: &str) -> Option<(u8, String)> {
    let text = String::from_utf8_lossy(shown).replace("\r\n", "\n");
    let (_, reply) = text.split_once(&format!("{line}\n"))?;
    let (output, prompt) = reply.rsplit_once("bareib")?;
    let status = match prompt.strip_prefix(" (exit ") {
        Some(rest) => rest.strip_suffix(")> ")?.parse().ok()?,
        None => (prompt == "> ").then_some(0)?,
    };
    Some((status, output.to_owned()))
}

impl Index<HostId> for World {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id.0]
    }
}

impl IndexMut<HostId> for World {
    fn index_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.0]
    }
}

/// A failing test shows what each host said. A passing one has its firmware pages checked.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("at {} s of virtual time:", self.now());
            return self.hosts.iter().for_each(|host| eprintln!("{}", host.report()));
        }
        for host in &self.hosts {
            host.machine.card().audit_memory();
            host.assert_rules_kept();
        }
    }
}
