//! Which services to poll, and what each has asked for.

use bareib_platform::{Instant, Next, earliest, set_bits};
use bareib_rdma::Endpoints;

use crate::service::Running;
use crate::{Context, StartError};

/// A set of services has a bit for each, which is also the tag of its sockets.
pub(crate) const MAX_SERVICES: usize = u32::BITS as usize;

pub(crate) type Entry = &'static mut dyn Running;

/// Lends the node to one service at a time.
pub(crate) trait Lender {
    /// For the service with this tag, which is between `others`.
    fn lend<'a>(&'a mut self, tag: u32, others: [&'a [Entry]; 2]) -> Context<'a>;
}

#[derive(Default)]
pub(crate) struct Scheduler {
    services: heapless::Vec<Entry, MAX_SERVICES>,
    /// Those to poll in the next whole pass. This does not make one happen.
    pending: u32,
    spinning: u32,
    /// Whether a service has asked to be polled again at once.
    has_work_left: bool,
    /// Those that have a deadline.
    timed: u32,
    deadlines: [Instant; MAX_SERVICES],
    disk_users: u32,
    /// For each RDMA pool that a service has declared, the tag of that service.
    pool_owners: heapless::Vec<u32, MAX_SERVICES>,
}

impl Scheduler {
    /// The tag of the service that is added next.
    pub(crate) fn next_tag(&self) -> Result<u32, StartError> {
        1_u32.checked_shl(self.services.len() as u32).ok_or(StartError::TooManyServices)
    }

    /// Adds a service, with whose RDMA pools there are now `pools`.
    pub(crate) fn add(&mut self, service: Entry, uses_disks: bool, pools: usize) {
        let tag = 1 << self.services.len();
        self.services.extend([service]);
        self.pending |= tag;
        self.disk_users |= if uses_disks { tag } else { 0 };
        self.pool_owners.resize(pools, tag).expect("there are fewer pools");
    }

    pub(crate) fn services(&self) -> &[Entry] {
        &self.services
    }

    #[inline]
    pub(crate) fn wake_disk_users(&mut self) {
        self.pending |= self.disk_users;
    }

    #[inline]
    pub(crate) fn wake(&mut self, tags: u32) {
        self.pending |= tags;
    }

    #[inline]
    pub(crate) fn is_spinning(&self) -> bool {
        self.spinning != 0
    }

    #[inline]
    pub(crate) fn has_work_left(&self) -> bool {
        self.has_work_left
    }

    /// Whether RDMA has work for a service that a busy-poll would leave out.
    #[inline]
    pub(crate) fn has_other_rdma(&self, endpoints: &Endpoints) -> bool {
        self.rdma_ready(endpoints) & !self.spinning != 0
    }

    #[inline]
    pub(crate) fn rdma_ready(&self, endpoints: &Endpoints) -> u32 {
        let owners = endpoints.ready_pools().filter_map(|pool| self.pool_owners.get(pool));
        owners.fold(0, |all, tag| all | tag)
    }

    /// Polls each service that is ready or due. Returns whether any has work left.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        now: Instant,
        (sockets_ready, rdma_ready): (u32, u32),
        node: &mut impl Lender,
    ) -> bool {
        let mut due = self.spinning | sockets_ready | rdma_ready;
        // A service's use of a socket earns it one more poll, and so does finished RDMA work.
        due |= core::mem::replace(&mut self.pending, rdma_ready);
        for index in set_bits(self.timed.into()) {
            due |= u32::from(self.deadlines[index] <= now) << index;
        }
        self.has_work_left = self.poll_each(due, node);
        self.has_work_left
    }

    /// Polls the services that spin. Returns whether they all still do.
    #[inline]
    pub(crate) fn busy_poll(&mut self, node: &mut impl Lender) -> bool {
        let before = self.spinning;
        self.poll_each(before, node);
        self.spinning == before
    }

    /// The first deadline of any service.
    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest(set_bits(self.timed.into()).map(|index| Some(self.deadlines[index])))
    }

    /// Calls a service for the console, and has it polled in this pass.
    pub(crate) fn call<T>(
        &mut self,
        index: usize,
        node: &mut impl Lender,
        call: impl FnOnce(&mut dyn Running, &mut Context<'_>) -> T,
    ) -> T {
        self.pending |= 1 << index;
        self.lend_to(index, node, call)
    }

    #[inline]
    fn poll_each(&mut self, due: u32, node: &mut impl Lender) -> bool {
        let mut has_more = false;
        (self.spinning, self.timed) = (self.spinning & !due, self.timed & !due);
        for index in set_bits(due.into()) {
            let tag = 1 << index;
            match self.lend_to(index, node, |service, context| service.poll(context)) {
                Next::Again => (self.pending, has_more) = (self.pending | tag, true),
                Next::Spin => self.spinning |= tag,
                Next::At(at) => (self.timed, self.deadlines[index]) = (self.timed | tag, at),
                Next::Idle => {}
            }
        }
        has_more
    }

    #[inline]
    fn lend_to<T>(
        &mut self,
        index: usize,
        node: &mut impl Lender,
        call: impl FnOnce(&mut dyn Running, &mut Context<'_>) -> T,
    ) -> T {
        let (before, rest) = self.services.split_at_mut(index);
        let (service, after) = rest.split_first_mut().expect("each tag is a service's");
        call(*service, &mut node.lend(1 << index, [before, after]))
    }
}
