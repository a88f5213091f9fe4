//! The table of queues: giving one to each connection, and freeing it once it has drained.

use bareib_platform::{Arena, IndexSet, OutOfMemory};
use bareib_storage::Transports;

use crate::context::{Context, Origin};
use crate::queue::{End, Phase, Queue};

/// The connection of a queue, as its slot in a transport's table.
#[derive(Clone, Copy)]
pub(crate) enum Carrier {
    /// With the index of its listener.
    Tcp(usize, usize),
    Rdma(usize),
}

pub(crate) struct Queues {
    /// Those of TCP come first.
    pub(crate) slots: &'static mut [Queue],
    pub(crate) carriers: &'static mut [Option<Carrier>],
    /// Those whose connection has been closed.
    draining: IndexSet,
}

impl Queues {
    pub(crate) fn new(arena: &mut Arena, tcp: usize, rdma: usize) -> Result<Self, OutOfMemory> {
        let slots = arena.table(tcp + rdma, |arena, index| {
            Queue::new(
                arena,
                index,
                if index < tcp { Transports::NVME_TCP } else { Transports::NVME_RDMA },
            )
        })?;
        Ok(Self { slots, carriers: arena.defaults(tcp + rdma)?, draining: IndexSet::default() })
    }

    /// Gives a new connection a queue, or logs why it gets none.
    #[cold]
    pub(crate) fn open(
        &mut self,
        context: &mut Context<'_>,
        origin: Origin,
        carrier: Carrier,
    ) -> Option<usize> {
        if !context.storage.greet(origin.transport, origin.peer) {
            context.log(&origin, "refused: no export allows it");
            return None;
        }
        let alike = || self.slots.iter().filter(|it| it.origin.transport == origin.transport);
        let own = alike().filter(|it| {
            !matches!(it.phase, Phase::Free | Phase::Ended) && it.origin.peer == origin.peer
        });
        // TCP's own fair shares evict connections that have no export.
        let is_within_share =
            !origin.is_rdma() || own.count() < context.target.usage(origin.transport).share();
        let free = alike().find(|it| it.phase == Phase::Free).map(|it| it.index);
        let Some(index) = free.filter(|_| is_within_share) else {
            context.target.counters.nvmf_no_room += 1;
            let whose = if free.is_some() { " from this address" } else { "" };
            context.log(&origin, format_args!("refused: too many queues{whose}"));
            return None;
        };
        self.slots[index].open(context.now, origin);
        self.carriers[index] = Some(carrier);
        context.target.usage(origin.transport).in_use += 1;
        Some(index)
    }

    /// For a queue whose connection is being closed.
    #[cold]
    pub(crate) fn close(&mut self, context: &mut Context<'_>, index: usize) {
        self.slots[index].end(context, End::Closed);
        self.carriers[index] = None;
        self.draining.insert(index);
    }

    /// Hands the queues the operations that are over, and wakes those that wait for a buffer.
    #[inline]
    pub(crate) fn collect(&mut self, context: &mut Context<'_>) {
        let mut from = 0;
        while let Some(index) = context.target.busy.first_from(from) {
            from = index + 1;
            let was_busy = context.target.controller(index).operations > 0;
            while let Some(completion) =
                context.storage.next_completion(context.target.controller(index).client())
            {
                let queue = Queue::addressee(&completion);
                context.target.controller(index).operations -= 1;
                context.target.woken.insert(queue);
                self.slots[queue].complete(context, completion);
            }
            let controller = context.target.controller(index);
            let (is_drained, has_ended) = (controller.operations == 0, controller.has_ended);
            match controller.first_in_line() {
                Some(queue) => context.target.woken.insert(queue),
                None if is_drained => context.target.busy.remove(index),
                None => {}
            }
            if was_busy && is_drained && has_ended {
                context.review_fences();
            }
        }
    }

    /// Frees the queues that have drained. Returns whether there were any.
    #[inline]
    pub(crate) fn reap(&mut self, context: &mut Context<'_>) -> bool {
        let (mut from, mut has_freed) = (0, false);
        while let Some(index) = self.draining.first_from(from) {
            from = index + 1;
            if self.slots[index].try_free(context) {
                self.draining.remove(index);
                has_freed = true;
            }
        }
        has_freed
    }
}
