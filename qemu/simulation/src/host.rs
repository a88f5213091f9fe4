//! One simulated machine that runs a node.

use std::net::{IpAddr, Ipv4Addr};

use bareib_connectx::Fault;
use bareib_hosted::{Device, Machine};
use bareib_ipoib::{LinkInfo, LinkState};
use bareib_node::{Activity, Node};
use bareib_platform::Instant;
use bareib_rdma::Rdma;
use bareib_sockets::{Sockets, UdpSocket};

use crate::rdma::Kit;
use crate::{Console, HostId, World};

const UDP_PORT: u16 = 9000;
const UDP_DATA: [u8; 5] = *b"hello";

/// A machine with its node and its console.
pub struct Host {
    /// The machine, for its card and its drives.
    pub machine: Machine,
    /// The node's IP address.
    pub address: Ipv4Addr,
    /// How often the loop has gone round.
    pub passes: u64,
    /// What its passes have taken, if its machine has a [meter](Machine::set_meter).
    pub ticks: u64,
    /// How often the node has been restarted.
    pub reboots: u32,
    /// While set, the node is not polled, as if its CPU had stopped.
    pub is_frozen: bool,
    /// How the node has asked its machine to end, after which it is not polled.
    pub last_wish: Option<Activity>,
    pub(crate) node: Box<Node<Device>>,
    /// Boots it again, into the services that it runs.
    pub(crate) reboot: fn(&mut World, HostId, &str),
    pub(crate) wake_at: Option<Instant>,
    pub(crate) console: Console,
    /// Bound when it is first used.
    pub(crate) udp: Option<UdpSocket>,
    pub(crate) kit: Option<Kit>,
}

impl Host {
    /// The link's state.
    pub fn link(&self) -> LinkState {
        self.node.link()
    }

    /// Whether the link is up.
    pub fn is_up(&self) -> bool {
        matches!(self.link(), LinkState::Up(_))
    }

    /// The link, which must be up.
    #[track_caller]
    pub fn link_info(&self) -> LinkInfo {
        match self.link().info() {
            Ok(info) => info,
            Err(reason) => panic!("the link of {} is down: {reason}", self.address),
        }
    }

    /// Makes something go wrong with the card.
    pub fn inject(&self, fault: Fault) {
        self.machine.card().inject(fault);
    }

    /// Whether the node has gone to sleep, and its deadline is still to come.
    pub fn is_asleep(&self) -> bool {
        self.wake_at.is_none_or(|at| at > self.machine.subnet().now())
    }

    /// The value of a counter or a gauge, which must exist.
    pub fn count(&self, name: &str) -> u64 {
        let mut found = None;
        self.node.metrics(|it| found = found.or(Some(it.named()).filter(|it| it.0 == name)));
        found.unwrap_or_else(|| panic!("no counter is called {name}")).1
    }

    /// Everything that the console has shown, with plain line ends.
    pub fn transcript(&self) -> String {
        String::from_utf8_lossy(&self.console.shown).replace("\r\n", "\n")
    }

    /// Types at the console.
    pub fn type_bytes(&mut self, bytes: &[u8]) {
        self.console.typed.extend(bytes);
        self.wake();
    }

    /// Does what the image does when its power button is pressed.
    pub fn press_power_button(&mut self) {
        self.node.power_off(self.machine.subnet().now(), &mut self.console);
        self.wake();
    }

    /// The node's TCP. Call [`wake`](Self::wake) after changing anything in it.
    pub fn sockets(&mut self) -> &mut Sockets {
        self.node.sockets()
    }

    /// The node's RDMA. Call [`wake`](Self::wake) after changing anything in it.
    pub fn rdma(&mut self) -> Rdma<'_> {
        self.node.rdma(self.machine.subnet().now())
    }

    /// Sends a short UDP datagram, for [`read_udp`](Self::read_udp) at `address`.
    #[track_caller]
    pub fn send_udp(&mut self, address: IpAddr) {
        let now = self.machine.subnet().now();
        let (sockets, socket) = self.udp();
        sockets.send_datagram(now, socket, (address, UDP_PORT).into(), &UDP_DATA).unwrap();
        self.wake();
    }

    /// How many such datagrams have arrived since the last call.
    pub fn read_udp(&mut self) -> usize {
        let (sockets, socket) = self.udp();
        let read = || {
            let mut data = [0; UDP_DATA.len()];
            sockets.receive_datagram(socket, &mut data).map(|_| assert_eq!(data, UDP_DATA))
        };
        std::iter::from_fn(read).count()
    }

    fn udp(&mut self) -> (&mut Sockets, &UdpSocket) {
        let sockets = self.node.sockets();
        let socket = self.udp.get_or_insert_with(|| sockets.bind_udp(UDP_PORT).unwrap());
        (sockets, socket)
    }

    /// Makes the node run at least one more pass.
    pub fn wake(&mut self) {
        self.wake_at = Some(Instant::ZERO);
    }

    pub(crate) fn shown_bytes(&self) -> &[u8] {
        &self.console.shown
    }

    /// Runs a pass if the node is awake, and returns whether it did.
    pub(crate) fn run(&mut self, now: Instant) -> bool {
        if self.is_frozen || (!self.machine.take_interrupt() && self.is_asleep()) {
            return false;
        }
        let (activity, ticks) = self.machine.measure(|| self.node.poll(now, &mut self.console));
        (self.passes, self.ticks) = (self.passes + 1, self.ticks + ticks);
        self.wake_at = match activity {
            Activity::Idle { until } => until,
            Activity::Busy => Some(now),
            wish => {
                (self.last_wish, self.is_frozen) = (Some(wish), true);
                None
            }
        };
        true
    }

    pub(crate) fn assert_rules_kept(&self) {
        let violations = self.machine.cards().flat_map(|it| it.card().take_violations());
        let violations: Vec<_> = violations.collect();
        assert!(violations.is_empty(), "{} broke the card's rules: {violations:?}", self.address);
        for drive in self.machine.drives().iter_mut() {
            assert_eq!(drive.take_violations(), [], "{} broke a drive's rules", self.address);
        }
    }

    pub(crate) fn report(&self) -> String {
        let numbers =
            self.node.gauges().chain(self.node.counters()).filter(|&(_, value)| value > 0);
        let numbers: Vec<_> = numbers.map(|(name, value)| format!("{name}={value}")).collect();
        format!("--- {} ---\n{}\n{}", self.address, self.transcript(), numbers.join(" "))
    }
}

/// Thousands of worlds in one process must not keep their memory.
impl Drop for Host {
    #[expect(unsafe_code, reason = "an arena's memory is otherwise never freed")]
    fn drop(&mut self) {
        // SAFETY: all that was cut from the arena is in the node, which is never polled again, and
        // does not touch that memory as it is dropped.
        unsafe { self.machine.free_memory() };
    }
}
