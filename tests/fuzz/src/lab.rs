//! Two whole nodes on a fabric, whose cards can be made to return corrupt data.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bareib_connectx::{Bar, Bus, Card, DmaError, Profile};
use bareib_fabric::{AdapterId, Fabric};
use bareib_hosted::{Function, Slot};
use bareib_infiniband::{Guid, PortNumber};
use bareib_ipoib::LinkState;
use bareib_node::{Activity, Node, Settings};
use bareib_platform::{Arena, BusAddress, Instant, earliest};
use bareib_simulation::Console;
use bareib_sockets::Sockets;

use crate::corruption::{Corruption, corrupt};
use crate::interceptor::Interceptor;
use crate::memory::Memory;
use crate::packets::{v4, v6};

pub(crate) const PORT: PortNumber = PortNumber(1);
const OUTPUT_REGISTER: usize = 0x8068c;
const ENTRY_BYTES: usize = 32;
const PASS_TIME: Duration = Duration::from_micros(200);
/// These bound the cost of one input.
const MAX_ROUNDS: usize = 20_000;
const MAX_PACKETS: usize = 3000;

/// The ways in which a card tells its driver something.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Config,
    Register,
    Mailbox,
    /// A completion or an event.
    Entry,
}

pub(crate) struct CorruptingBus {
    memory: Memory,
    has_interrupted: bool,
    /// Where the last command wants its reply, as the command register has it.
    mailbox: [u8; 8],
    pub(crate) corruptions: Vec<Corruption<Channel>>,
}

impl Bus for CorruptingBus {
    fn read(&mut self, address: BusAddress, into: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, into)
    }

    fn write(&mut self, address: BusAddress, bytes: &[u8]) -> Result<(), DmaError> {
        let written = self.memory.write(address, bytes)?;
        if address.0 == u64::from_be_bytes(self.mailbox) {
            corrupt(&mut self.corruptions, Channel::Mailbox, written);
        } else if (1..=ENTRY_BYTES).contains(&bytes.len()) {
            // A short payload may be hit too, which does no harm.
            corrupt(&mut self.corruptions, Channel::Entry, written);
        }
        Ok(())
    }

    fn interrupt(&mut self, _: u16) {
        self.has_interrupted = true;
    }
}

struct Shared {
    fabric: Fabric<Card<CorruptingBus>>,
    now: Instant,
}

#[derive(Clone)]
struct Plug(Rc<RefCell<Shared>>, AdapterId);

impl Plug {
    fn with<T>(&self, act: impl FnOnce(&mut Card<CorruptingBus>, Instant) -> T) -> T {
        let Shared { fabric, now } = &mut *self.0.borrow_mut();
        act(fabric.adapter_mut(self.1), *now)
    }
}

impl Slot for Plug {
    fn read_config(&self, offset: u64, into: &mut [u8]) {
        self.with(|card, now| {
            card.read_config(now, offset, into);
            corrupt(&mut card.bus_mut().corruptions, Channel::Config, into);
        });
    }

    fn write_config(&self, offset: u64, bytes: &[u8]) {
        self.with(|card, now| card.write_config(now, offset, bytes));
    }

    fn read_register(&self, bar: Bar, offset: usize, into: &mut [u8]) {
        self.with(|card, now| {
            card.read_bar(now, bar, offset as u64, into);
            corrupt(&mut card.bus_mut().corruptions, Channel::Register, into);
        });
    }

    fn write_register(&self, bar: Bar, offset: usize, bytes: &[u8]) {
        self.with(|card, now| {
            if let Some(at @ (0 | 4)) = offset.checked_sub(OUTPUT_REGISTER) {
                card.bus_mut().mailbox[at..][..bytes.len()].copy_from_slice(bytes);
            }
            card.write_bar(now, bar, offset as u64, bytes);
        });
    }
}

/// The node comes first, so that it is dropped before the memory that the plug keeps alive.
struct Machine {
    node: Option<Box<Node<Function<Plug>>>>,
    arena: Option<Arena>,
    plug: Plug,
    console: Console,
    wake_at: Option<Instant>,
}

/// Machine 0 is the one under test, and has the addresses of host 1.
pub(crate) struct Lab {
    machines: [Machine; 2],
    shared: Rc<RefCell<Shared>>,
    pub(crate) interceptor: Interceptor,
    rounds: usize,
}

impl Lab {
    /// Two machines that have yet to boot, on a managed fabric.
    pub(crate) fn new(profile: Profile) -> Self {
        let (mut fabric, now) = (Fabric::new(), Instant::ZERO);
        let interceptor = Interceptor::new(&mut fabric);
        fabric.start_manager(now);
        let shared = Rc::new(RefCell::new(Shared { fabric, now }));
        let machines = [(profile, 0x10), (Profile::default(), 0x20)].map(|(profile, guid)| {
            // SAFETY: only the machine's node gets the arena, and it is dropped before the card.
            let (memory, arena) = unsafe { Memory::new() };
            let bus = CorruptingBus {
                memory,
                has_interrupted: false,
                mailbox: [0; 8],
                corruptions: Vec::new(),
            };
            let ports: Vec<_> = profile.infiniband_ports().collect();
            let card = Card::new(bus, profile.strict(), Guid(guid), 1);
            let id = shared.borrow_mut().fabric.add(now, card, &ports).unwrap();
            let (plug, console) = (Plug(Rc::clone(&shared), id), Console::default());
            Machine { node: None, arena: Some(arena), plug, console, wake_at: Some(now) }
        });
        Self { machines, shared, interceptor, rounds: 0 }
    }

    /// Starts a machine's node, and returns whether that took to its card.
    pub(crate) fn boot(&mut self, index: usize, text: &str) -> bool {
        let (machine, host) = (&mut self.machines[index], index as u8 + 1);
        let mut settings = Settings::default();
        let text = format!("ip={}/24 ip6={}/64 echo=on {text}", v4(host), v6(host));
        settings.apply(text.as_bytes()).unwrap();
        let functions = [Function::plug_in(machine.plug.clone(), false)];
        let node = Node::start(&settings, functions, machine.arena.take().unwrap(), host.into());
        machine.node = node.ok().map(Box::new);
        machine.node.is_some()
    }

    pub(crate) fn card<T>(
        &self,
        index: usize,
        act: impl FnOnce(&mut Card<CorruptingBus>, Instant) -> T,
    ) -> T {
        self.machines[index].plug.with(act)
    }

    pub(crate) fn sockets<T>(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut Sockets, Instant) -> T,
    ) -> T {
        let (machine, now) = (&mut self.machines[index], self.shared.borrow().now);
        machine.wake_at = Some(now);
        act(machine.node.as_mut().unwrap().sockets(), now)
    }

    pub(crate) fn link(&self, index: usize) -> LinkState {
        self.machines[index].node.as_ref().unwrap().link()
    }

    pub(crate) fn is_up(&self) -> bool {
        (0..2).all(|index| matches!(self.link(index), LinkState::Up(_)))
    }

    pub(crate) fn restart_manager(&self) {
        let Shared { fabric, now } = &mut *self.shared.borrow_mut();
        fabric.start_manager(*now);
    }

    pub(crate) fn type_bytes(&mut self, index: usize, bytes: &[u8]) {
        self.machines[index].console.typed.extend(bytes);
        self.machines[index].wake_at = Some(Instant::ZERO);
    }

    /// Whether this input has had its share of time.
    pub(crate) fn is_spent(&self) -> bool {
        self.rounds > MAX_ROUNDS || self.interceptor.packets() > MAX_PACKETS
    }

    /// Runs until `is_done` or for `limit`, and returns whether it is done.
    pub(crate) fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.shared.borrow().now + limit;
        while !is_done(self) && self.shared.borrow().now < end {
            self.round(end);
        }
        is_done(self)
    }

    /// Ends whatever runs on the first console, and insists that it then answers.
    pub(crate) fn check_console(&mut self) {
        for index in 0..2 {
            self.machines[index].console.typed.clear();
            self.type_bytes(index, b"\x03");
        }
        self.run_until(10 * PASS_TIME, |_| false);
        assert!(self.command("status\rneighbours\rhelp", "Ctrl-C ends"), "the console is dead");
    }

    /// Whether typing `line` at the first console soon shows `expected`.
    pub(crate) fn command(&mut self, line: &str, expected: &str) -> bool {
        self.machines[0].console.shown.clear();
        self.type_bytes(0, format!("{line}\r").as_bytes());
        self.run_until(Duration::from_secs(2), |lab| lab.transcript().contains(expected))
    }

    pub(crate) fn transcript(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.machines[0].console.shown)
    }

    /// Nodes sleep as they do on bare metal, so a wake-up that one fails to arrange is a stall.
    fn round(&mut self, limit: Instant) {
        self.rounds += 1;
        let now = self.shared.borrow().now;
        let mut is_busy = self.shared.borrow_mut().fabric.poll(now);
        for Machine { node, plug, console, wake_at, .. } in &mut self.machines {
            let is_woken = plug.with(|card, _| std::mem::take(&mut card.bus_mut().has_interrupted));
            if is_woken || wake_at.is_some_and(|at| at <= now) {
                is_busy = true;
                *wake_at = node.as_mut().and_then(|node| match node.poll(now, console) {
                    Activity::Idle { until } => until,
                    _ => Some(now),
                });
            }
        }
        let mut shared = self.shared.borrow_mut();
        let deadlines = self.machines.iter().map(|machine| machine.wake_at);
        let next = earliest(deadlines.chain([shared.fabric.poll_at(), Some(limit)])).unwrap();
        shared.now = if is_busy || next <= now { now + PASS_TIME } else { next };
    }
}
