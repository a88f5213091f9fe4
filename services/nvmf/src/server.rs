//! What the owner of the target calls.

use core::fmt;

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory, earliest};
use bareib_rdma::{Declarations, DeclareError, Rdma};
use bareib_runtime::{Entropy, Portal};
use bareib_sockets::{OpenError, Sockets};
use bareib_storage::{Storage, Transports};

use crate::context::{Context, Target};
use crate::queue::End;
use crate::queues::{Carrier, Queues};
use crate::{Counters, rdma, tcp};

/// What the target uses of its machine during a pass.
pub struct Machine<'a> {
    /// Its TCP.
    pub sockets: &'a mut Sockets,
    /// Its RDMA, which a server with RDMA queues needs in every pass.
    pub rdma: Option<Rdma<'a>>,
    /// Its exports.
    pub storage: &'a mut Storage,
    /// The source of challenges and of Diffie-Hellman secrets.
    pub entropy: Entropy,
    /// Takes a line for each refusal, up to a steady rate.
    pub log: &'a mut dyn fmt::Write,
}

/// The subsystems of all exports, and discovery.
pub struct Server {
    target: Target,
    queues: Queues,
    tcp: Option<tcp::Transport>,
    rdma: Option<rdma::Transport>,
    /// The exports' count of changes at the last look, and a digest of which were served then, and to whom.
    changes_seen: u64,
    served: u64,
}

impl Server {
    /// About what each RDMA queue takes of a machine's memory.
    pub const RDMA_QUEUE_BYTES: usize = rdma::QUEUE_BYTES;

    /// Listens on TCP if any export is served that way, and has room for a queue on each bulk
    /// connection. With `rdma` it has that many RDMA queues too. `seed` must differ from boot to boot.
    pub fn new<E: From<OutOfMemory> + From<OpenError> + From<DeclareError>>(
        arena: &mut Arena,
        (sockets, rdma): (&mut Sockets, Option<(&mut Declarations<'_>, usize)>),
        storage: &Storage,
        portal: Portal,
        seed: u64,
    ) -> Result<Self, E> {
        let has_tcp = storage.may_serve(Transports::NVME_TCP);
        let rdma_queues =
            rdma.as_ref().map_or(0, |&(_, queues)| queues.min(IndexSet::CAPACITY / 2));
        let tcp_queues =
            if has_tcp { tcp::queues(sockets).min(IndexSet::CAPACITY - rdma_queues) } else { 0 };
        let mut target = Target::new(arena, tcp_queues + rdma_queues, portal, seed)?;
        target.usage(Transports::NVME_RDMA).capacity = rdma_queues;
        Ok(Self {
            target,
            queues: Queues::new(arena, tcp_queues, rdma_queues)?,
            tcp: has_tcp.then(|| tcp::Transport::new::<E>(arena, sockets)).transpose()?,
            rdma: rdma
                .map(|(rdma, _)| rdma::Transport::new(rdma, arena, rdma_queues))
                .transpose()?,
            changes_seen: 0,
            served: 0,
        })
    }

    /// Serves every queue that is not idle, within its budget. Returns whether there is more to do at once.
    #[inline]
    pub fn poll(&mut self, now: Instant, machine: Machine<'_>) -> bool {
        let Machine { sockets, rdma, storage, entropy, log } = machine;
        let has_new_list = self.review_exports(storage);
        let Self { target, queues, tcp, rdma: rdma_transport, .. } = self;
        target.has_exponentiated = false;
        let context = &mut Context { now, target, storage, entropy, log };
        has_new_list.into_iter().for_each(|it| context.pass_on_changes(it));
        context.pass_on_reservation_notices();
        queues.collect(context);
        while let Some(index) = context.target.pending.pop().or_else(|| context.target.woken.pop())
        {
            match (queues.carriers[index], &mut *tcp, &mut *rdma_transport) {
                (Some(Carrier::Tcp(listener, slot)), Some(tcp), _) => tcp.wake(listener, slot),
                (Some(Carrier::Rdma(slot)), _, Some(rdma)) => rdma.wake(slot),
                _ => {}
            }
        }
        while let Some(index) = context.target.doomed.pop() {
            queues.slots[index].end(context, End::Closed);
        }
        if let Some((transport, mut rdma)) = rdma_transport.as_mut().zip(rdma) {
            transport.serve(context, (&mut rdma, sockets), queues);
        }
        let has_more = tcp.as_mut().is_some_and(|tcp| tcp.serve(context, sockets, queues));
        // Only now, so that a keep-alive which has arrived counts however late we are.
        context.check_keep_alives();
        queues.reap(context) || has_more || !context.target.woken.is_empty()
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives and no drive answers.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        earliest([
            self.target.keep_alives.first(),
            self.tcp.as_ref().and_then(tcp::Transport::poll_at),
            self.rdma.as_ref().and_then(rdma::Transport::poll_at),
        ])
    }

    /// How many queues are in use, including those that wait for the drive or the card after their end.
    pub fn queues(&self) -> usize {
        self.target.queues_in_use()
    }

    /// What has been done, refused and given up.
    pub fn counters(&self) -> &Counters {
        &self.target.counters
    }

    /// If the exports may have changed, whether others are served than before.
    #[inline]
    fn review_exports(&mut self, storage: &Storage) -> Option<bool> {
        if core::mem::replace(&mut self.changes_seen, storage.changes()) == storage.changes() {
            return None;
        }
        let served = storage.exports().iter().filter(|export| export.obstacle().is_none());
        let digest = served.fold(0_u64, |digest, export| {
            let own = export.rules_version() << 16 | (export.id().index() as u64 + 1);
            (digest ^ own).wrapping_mul(0x100_0000_01b3)
        });
        Some(core::mem::replace(&mut self.served, digest) != digest)
    }
}
