//! A controller and its queues, brought up in the order that Linux keeps.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::StreamError;

use super::queue::WAIT_LIMIT;
use super::{Command, Completion, Queue, Transport, subsystem};
use crate::{HostId, World};

const LAST_ENTRY: u16 = 63;

/// What a host asks for.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Where the target is.
    pub target: SocketAddr,
    /// How it is reached.
    pub transport: Transport,
    /// The subsystem's NQN.
    pub subsystem: String,
    /// The host's NQN, which its identifier follows from.
    pub host: String,
    /// How many I/O queues it wants. With none, it stops once the controller is enabled.
    pub queues: usize,
    /// Its keep-alive timeout. Zero is none.
    pub keep_alive: Duration,
}

impl Terms {
    /// One I/O queue to an export of the node `store`, and no keep-alive.
    pub fn new(address: impl Into<std::net::IpAddr>, transport: Transport, export: &str) -> Self {
        Self {
            target: (address.into(), 4420).into(),
            transport,
            subsystem: subsystem(export),
            host: "nqn.2026-12.local.bareib:host".into(),
            queues: 1,
            keep_alive: Duration::ZERO,
        }
    }

    /// The Connect of a queue.
    pub fn connect(&self, queue: u16, controller: u16) -> Command {
        let (mut data, mut hasher) = (vec![0; 1024], DefaultHasher::new());
        self.host.hash(&mut hasher);
        data[..8].copy_from_slice(&hasher.finish().to_le_bytes());
        data[16..18].copy_from_slice(&controller.to_le_bytes());
        data[256..][..self.subsystem.len()].copy_from_slice(self.subsystem.as_bytes());
        data[512..][..self.host.len()].copy_from_slice(self.host.as_bytes());
        let command =
            Command::fabrics(1).with(42, &[queue, LAST_ENTRY].map(u16::to_le_bytes).concat());
        command.with_dword(12, self.keep_alive.as_millis() as u32).sending(&data)
    }
}

/// Why a controller is of no further use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A command of the bring-up has failed with this status.
    Refused(u16),
    /// A connection has ended, or could not be begun.
    Ended(StreamError),
}

/// A host's association with a subsystem. It moves only within its own calls.
pub struct Controller {
    /// What it was asked to be.
    pub terms: Terms,
    /// Its ID, once it is connected.
    pub id: u16,
    /// The admin queue.
    pub admin: Queue,
    /// The I/O queues that it has been granted, which take commands once it [is ready](Self::is_ready).
    pub io: Vec<Queue>,
    /// The size of the namespace's blocks.
    pub block_bytes: usize,
    host: HostId,
    /// The admin commands of the bring-up that have yet to be answered, and the ID of the first.
    steps: VecDeque<Command>,
    awaited: u16,
    /// The I/O queues whose Connect is out, each with its ID.
    connecting: Vec<(usize, u16)>,
    keep_alive: (Instant, Option<u16>),
}

impl Controller {
    /// Begins the bring-up, which goes on as it is pumped. `None` if the host has no connection left.
    pub fn dial(world: &mut World, host: HostId, terms: Terms) -> Option<Self> {
        let mut admin = Queue::dial(world, host, terms.target, terms.transport, 0)?;
        let enable = Command::fabrics(0).with_dword(11, 0x14).with_dword(12, 0x46_0001);
        let mut steps = VecDeque::from([terms.connect(0, 0xffff), enable]);
        if terms.queues > 0 {
            let count = Command::set_feature(7, (terms.queues as u32 - 1) * 0x1_0001);
            steps.extend([Command::identify(0, 1), Command::identify(0, 1), count]);
        }
        let awaited = admin.submit(steps[0].clone());
        let (io, connecting, keep_alive) = (Vec::new(), Vec::new(), (world.now(), None));
        Some(Self {
            terms,
            id: 0,
            admin,
            io,
            block_bytes: 0,
            host,
            steps,
            awaited,
            connecting,
            keep_alive,
        })
    }

    /// Waits for the end of the bring-up. A failure closes the connections.
    #[track_caller]
    pub fn connect(world: &mut World, host: HostId, terms: Terms) -> Result<Self, Error> {
        let mut own = Self::dial(world, host, terms).expect("the host has a connection left");
        let mut outcome = Ok(());
        world.run_until(WAIT_LIMIT, |world| {
            outcome = own.pump(world);
            outcome.is_err() || own.is_ready()
        });
        if let Err(error) = outcome {
            own.close(world);
            return Err(error);
        }
        Ok(own)
    }

    /// Whether all of its queues are connected.
    pub fn is_ready(&self) -> bool {
        self.steps.is_empty() && self.connecting.is_empty()
    }

    /// Runs one command on the first I/O queue.
    #[track_caller]
    pub fn run(&mut self, world: &mut World, command: Command) -> Completion {
        self.io[0].run(world, command)
    }

    /// Pumps every queue, takes the bring-up on, and sends a keep-alive if one is due.
    pub fn pump(&mut self, world: &mut World) -> Result<(), Error> {
        let outcome = self.pump_queues(world);
        if !self.steps.is_empty()
            && let Some(completion) = self.admin.take(self.awaited)
        {
            self.step(world, succeeded(completion)?)?;
            return outcome.and_then(|()| self.pump_queues(world));
        }
        for (queue, id) in std::mem::take(&mut self.connecting) {
            match self.io[queue].take(id) {
                Some(completion) => _ = succeeded(completion)?,
                None => self.connecting.push((queue, id)),
            }
        }
        let (sent_at, out) = &mut self.keep_alive;
        out.take_if(|id| self.admin.take(*id).map(Completion::good).is_some());
        let timeout = self.terms.keep_alive;
        if self.steps.is_empty()
            && out.is_none()
            && !timeout.is_zero()
            && world.now() >= *sent_at + timeout / 2
        {
            self.keep_alive = (world.now(), Some(self.admin.submit(Command::new(0x18))));
            return self.pump_queues(world);
        }
        outcome
    }

    /// Ends all of its connections at once.
    pub fn close(self, world: &mut World) {
        self.io.into_iter().chain([self.admin]).for_each(|queue| queue.close(world));
    }

    fn pump_queues(&mut self, world: &mut World) -> Result<(), Error> {
        let queues = self.io.iter_mut().chain([&mut self.admin]);
        queues.map(|queue| queue.pump(world)).fold(Ok(()), Result::and).map_err(Error::Ended)
    }

    fn step(&mut self, world: &mut World, completion: Completion) -> Result<(), Error> {
        match self.steps.pop_front().map(|done| (done.entry[0], done.entry[4])) {
            Some((0x7f, 1)) => self.id = completion.result as u16,
            Some((6, _)) => self.block_bytes = 1 << completion.data[130],
            Some((9, _)) => {
                let Terms { target, transport, .. } = self.terms;
                for id in 1..=completion.result as u16 + 1 {
                    let queue = Queue::dial(world, self.host, target, transport, id);
                    let mut queue = queue.ok_or(Error::Ended(StreamError::Reset))?;
                    self.connecting
                        .push((self.io.len(), queue.submit(self.terms.connect(id, self.id))));
                    self.io.push(queue);
                }
            }
            _ => {}
        }
        self.steps
            .front()
            .into_iter()
            .for_each(|next| self.awaited = self.admin.submit(next.clone()));
        Ok(())
    }
}

fn succeeded(completion: Completion) -> Result<Completion, Error> {
    if completion.status == 0 { Ok(completion) } else { Err(Error::Refused(completion.status)) }
}
