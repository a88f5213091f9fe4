//! The subnet management agent: relays between QP0 and the firmware, and reads the port's state.
//! Requests for performance counters arrive on QP1, and take their turn at the firmware here.

mod reading;

use core::task::Poll;

use bareib_platform::{Arena, Instant, OutOfMemory, earliest};

use self::reading::Read;
use super::description::Description;
use super::queue::MadQueue;
use super::{Counters, Datagram, MadEngine, PortAttributes};
use crate::verbs::{Arrival, Completion, Destination, Event, QpId, QpKind, Verbs};
use crate::wire::mad::{Class, Mad, Method, Status};
use crate::wire::pma::PortErrors;
use crate::wire::smp::{self, PortInfo, Smp};
use crate::{Lid, PortNumber, QKey, Qpn, ServiceLevel};

/// What the firmware is working on.
enum Job {
    Relay,
    Read(Read),
    /// With the way back to whoever asked.
    Counters(Destination),
    Errors,
}

pub(super) struct Agent {
    queue: MadQueue,
    /// Requests from the wire. The first stays here while it is with the firmware.
    requests: heapless::Deque<(Smp, Arrival), 16>,
    counter_requests: heapless::Deque<Datagram, 8>,
    job: Option<Job>,
    next_read: Option<Read>,
    /// When the next round of reads starts.
    read_at: Instant,
    draft: PortAttributes,
    attributes: Option<PortAttributes>,
    /// They are read after each round, and no firmware need tell them.
    pub(super) errors: Option<PortErrors>,
    wants_errors: bool,
    registration: u32,
    must_reregister: bool,
}

impl Agent {
    pub(super) fn new(
        verbs: &mut impl Verbs,
        arena: &mut Arena,
        port: PortNumber,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            queue: MadQueue::new(verbs, arena, port, QpKind::SubnetManagement(port), QKey(0))?,
            requests: heapless::Deque::new(),
            counter_requests: heapless::Deque::new(),
            job: None,
            next_read: None,
            read_at: Instant::ZERO,
            draft: PortAttributes::default(),
            attributes: None,
            errors: None,
            wants_errors: false,
            registration: 0,
            must_reregister: false,
        })
    }

    #[inline]
    pub(super) fn qp(&self) -> QpId {
        self.queue.qp
    }

    pub(super) fn port(&self) -> PortNumber {
        self.queue.port
    }

    pub(super) fn attributes(&self) -> Option<&PortAttributes> {
        self.attributes.as_ref()
    }

    pub(super) fn handle_event(&mut self, event: &Event) {
        self.queue.handle_event(event);
        match *event {
            Event::Started | Event::Failed(_) => {
                self.requests.clear();
                self.counter_requests.clear();
                (self.job, self.next_read, self.attributes) = (None, None, None);
                (self.errors, self.wants_errors) = (None, false);
            }
            // The link may have dropped and returned between two reads, unseen by either.
            Event::PortChanged(port) | Event::Reregister(port) if port == self.queue.port => {
                self.must_reregister = true;
            }
            _ => return,
        }
        self.read_at = Instant::ZERO;
    }

    pub(super) fn complete(&mut self, completion: Completion, counters: &mut Counters) {
        let Some((bytes, arrival)) = self.queue.complete(completion, counters) else { return };
        let mut request = Smp::from_bytes(&bytes);
        if !arrive(&mut request, self.queue.port) {
            counters.mad_malformed += 1;
        } else if self.requests.push_back((request, arrival)).is_err() {
            counters.mad_no_room += 1;
        }
    }

    pub(super) fn ask_for_counters(&mut self, request: Datagram, counters: &mut Counters) {
        counters.mad_no_room += u64::from(self.counter_requests.push_back(request).is_err());
    }

    /// Returns whether the attributes changed.
    #[inline]
    pub(super) fn poll(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        engine: &mut MadEngine,
        description: &Description,
        counters: &mut Counters,
    ) -> bool {
        self.queue.maintain(now, verbs);
        if self.job.is_none() && !self.has_more() && now < self.read_at {
            return false;
        }
        let changed = self.finish_job(now, verbs, engine, description, counters);
        if self.job.is_none() {
            self.start_job(now, verbs, counters);
        }
        changed
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        let next_job = if self.has_more() { Instant::ZERO } else { self.read_at };
        earliest([self.queue.maintain_at, self.job.is_none().then_some(next_job)])
    }

    #[inline]
    fn has_more(&self) -> bool {
        !self.requests.is_empty()
            || self.next_read.is_some()
            || !self.counter_requests.is_empty()
            || self.wants_errors
    }

    /// The subnet manager is waiting, so its requests go before our own reads. Counters come last:
    /// however often they are asked for, the link does not suffer.
    fn start_job(&mut self, now: Instant, verbs: &mut impl Verbs, counters: &mut Counters) {
        let port = self.queue.port;
        if let Some((request, arrival)) = self.requests.front() {
            let sender = Some(arrival.source_lid);
            if request.method == Method::TRAP {
                self.pass_on_trap(verbs, counters);
            } else if request.attribute == smp::SM_INFO {
                // It belongs to a subnet manager, and there is none here.
                let refusal = Smp { status: Status::UNSUPPORTED_ATTRIBUTE, ..*request };
                self.answer(verbs, Some(refusal), counters);
            } else if verbs
                .submit_local_mad(port, &past_last_hop(request).to_bytes(), sender)
                .is_ok()
            {
                self.job = Some(Job::Relay);
            } else {
                self.requests.pop_front();
                counters.mad_refused += 1;
            }
            return;
        }
        let Some(read) = self.due_read(now, verbs) else {
            return self.start_counters(verbs, counters);
        };
        // A refusal abandons this round; the next is already scheduled.
        let submitted = verbs.submit_local_mad(port, &read.request(port).to_bytes(), None);
        self.job = submitted.ok().map(|()| Job::Read(read));
    }

    fn start_counters(&mut self, verbs: &mut impl Verbs, counters: &mut Counters) {
        let Some(Datagram { mad, port, reply_to }) = self.counter_requests.pop_front() else {
            if core::mem::take(&mut self.wants_errors) {
                let request = PortErrors::request(self.queue.port).to_bytes();
                let submitted = verbs.submit_local_mad(self.queue.port, &request, None);
                self.job = submitted.ok().map(|()| Job::Errors);
            }
            return;
        };
        match verbs.submit_local_mad(port, &mad.to_bytes(), Some(reply_to.lid)) {
            Ok(()) => self.job = Some(Job::Counters(reply_to)),
            Err(_) => counters.mad_refused += 1,
        }
    }

    fn finish_job(
        &mut self,
        now: Instant,
        verbs: &mut impl Verbs,
        engine: &mut MadEngine,
        description: &Description,
        counters: &mut Counters,
    ) -> bool {
        if self.job.is_none() {
            return false;
        }
        let Poll::Ready(reply) = verbs.local_mad_reply(self.queue.port) else { return false };
        if let (Some(Job::Counters(reply_to)), Ok(bytes)) = (&self.job, &reply) {
            engine.send(Mad::from_bytes(bytes), *reply_to);
            self.job = None;
            return false;
        }
        if self.job.take_if(|job| matches!(job, Job::Errors)).is_some() {
            let reply = reply.ok().map(|bytes| Mad::from_bytes(&bytes));
            let errors = reply.filter(|it| it.status == Status::OK).map(|it| PortErrors::of(&it));
            return core::mem::replace(&mut self.errors, errors) != errors;
        }
        let reply = reply.ok().map(|bytes| Smp::from_bytes(&bytes));
        match (self.job.take(), reply) {
            // Not every firmware takes a description.
            (Some(Job::Relay), Some(reply)) if reply.attribute == smp::NODE_DESCRIPTION => {
                self.answer(verbs, Some(Smp { data: description.0, ..reply }), counters);
            }
            (Some(Job::Read(read)), Some(reply)) if reply.status == Status::OK => {
                self.next_read = self.absorb(read, &reply.data);
                return self.next_read.is_none() && self.publish(now);
            }
            (Some(Job::Relay), reply) => self.answer(verbs, reply, counters),
            _ => counters.mad_refused += 1,
        }
        false
    }

    /// Sends the firmware's reply back the way that the first request came.
    fn answer(&mut self, verbs: &mut impl Verbs, reply: Option<Smp>, counters: &mut Counters) {
        let Some((request, arrival)) = self.requests.pop_front() else { return };
        let Some(reply) = reply else { return counters.mad_refused += 1 };
        if request.method == Method::TRAP_REPRESS {
            return;
        }
        if request.method == Method::SET {
            self.read_at = Instant::ZERO;
            self.must_reregister |= request.attribute == smp::PORT_INFO
                && PortInfo::from_bytes(&request.data).client_reregister;
        }
        let response = Smp {
            method: Method::GET_RESPONSE,
            returning: request.class == Class::SUBNET_DIRECTED,
            status: reply.status,
            data: reply.data,
            ..request
        };
        self.send(verbs, &response, arrival.source_lid, counters);
    }

    /// The firmware raises a trap by delivering it to QP0, and we send it to the subnet manager.
    fn pass_on_trap(&mut self, verbs: &mut impl Verbs, counters: &mut Counters) {
        let Some((trap, arrival)) = self.requests.pop_front() else { return };
        match self.attributes().map(|attributes| attributes.port.sm_lid) {
            Some(manager) if arrival.source_lid == Lid::UNASSIGNED && manager.is_unicast() => {
                self.send(verbs, &trap, manager, counters);
            }
            _ => counters.mad_malformed += 1,
        }
    }

    fn send(&mut self, verbs: &mut impl Verbs, smp: &Smp, lid: Lid, counters: &mut Counters) {
        let destination = Destination::new(lid, Qpn::SUBNET_MANAGEMENT, QKey(0), ServiceLevel(0));
        counters.mad_no_room += u64::from(!self.queue.send(verbs, &smp.to_bytes(), &destination));
    }
}

/// Whether an end port is to act on `request`. If it came by directed route, records its last hop.
fn arrive(request: &mut Smp, port: PortNumber) -> bool {
    let is_served = request.base_version == Mad::BASE_VERSION
        && request.class.is_subnet_management()
        && matches!(
            request.method,
            Method::GET | Method::SET | Method::TRAP | Method::TRAP_REPRESS
        );
    if !is_served || request.class == Class::SUBNET_LID_ROUTED {
        return is_served;
    }
    // An end port forwards nothing, so the route must end here (IBA 14.2.2.2).
    let ends_here = !request.returning
        && request.hop_pointer == request.hop_count
        && request.route_destination == Lid::PERMISSIVE;
    let last_hop = request.return_path.get_mut(usize::from(request.hop_count));
    last_hop.filter(|_| ends_here).map(|hop| *hop = port.0).is_some()
}

/// A request that has arrived, as the firmware gets it. The hop pointer of a directed route moves
/// past its end for the agent (IBA 14.2.2.2), as it does under Linux. It moves back for the
/// response, which is therefore made from the request as it came.
fn past_last_hop(request: &Smp) -> Smp {
    let is_directed = request.class == Class::SUBNET_DIRECTED;
    Smp { hop_pointer: request.hop_pointer + u8::from(is_directed), ..*request }
}
