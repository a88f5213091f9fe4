//! Questions to the subnet administrator: paths and multicast groups.

use core::marker::PhantomData;
use core::task::Poll;

use crate::management::{NoAnswer, Port, Transaction};
use crate::wire::mad::{Mad, Method, Status, leading};
use crate::wire::sa::{
    self, JoinState, MemberComponents, MemberRecord, PathComponents, PathRecord, SaData,
};
use crate::{Gid, PKey};

/// Why the subnet administrator gave no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// It is silent.
    #[error("the subnet manager does not answer")]
    NoAnswer,
    /// It said no.
    #[error("the subnet manager refused with status {:#06x}", .0.0)]
    Refused(Status),
    /// Its record is about something else, or holds an impossible LID or MTU.
    #[error("the subnet manager's answer makes no sense")]
    Nonsense,
}

/// A place for one question at a time, whose answer is an `R`.
///
/// A question must end in an answer or in [`cancel`](Self::cancel), on the port that it began on.
#[derive(Debug, Default)]
pub struct Query<R> {
    open: Option<Transaction>,
    subject: Gid,
    answer: PhantomData<R>,
}

impl<R> Query<R> {
    /// Whether a question is waiting for its answer.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Withdraws the question, if there is one.
    pub fn cancel(&mut self, port: &mut Port) {
        port.engine.cancel(&mut self.open);
    }

    /// Replaces the question by the one that `ask` builds from our GID.
    fn begin(&mut self, port: &mut Port, subject: Gid, ask: impl FnOnce(Gid) -> Mad) {
        self.cancel(port);
        let Some(attributes) = port.attributes() else { return };
        let (request, administrator) = (ask(attributes.gid()), attributes.administrator());
        let request = Mad { transaction: port.engine.new_id(), ..request };
        (self.subject, self.open) = (subject, port.engine.request(request, administrator));
    }

    fn record<const N: usize>(
        &mut self,
        port: &mut Port,
        read: impl FnOnce(&[u8; N], Gid) -> Option<R>,
    ) -> Poll<Result<R, QueryError>> {
        port.engine.finish(&mut self.open).map(|outcome| {
            let response = outcome.map_err(|NoAnswer| QueryError::NoAnswer)?;
            if response.status != Status::OK {
                return Err(QueryError::Refused(response.status));
            }
            let record = leading(&SaData::from_bytes(&response.data).record);
            read(&record, self.subject).ok_or(QueryError::Nonsense)
        })
    }
}

impl Query<PathRecord> {
    /// Asks for a path to `peer` in the partition `pkey`.
    ///
    /// The question stays closed if the port has too many open.
    pub fn find_path(&mut self, port: &mut Port, peer: Gid, pkey: PKey) {
        self.begin(port, peer, |own| {
            let components = PathComponents::DESTINATION_GID
                | PathComponents::SOURCE_GID
                | PathComponents::REVERSIBLE
                | PathComponents::PATH_COUNT
                | PathComponents::PKEY;
            let record = PathRecord {
                destination_gid: peer,
                source_gid: own,
                reversible: true,
                path_count: 1,
                pkey,
                ..PathRecord::default()
            };
            sa::request(Method::GET, sa::PATH_RECORD, components.bits(), record.to_bytes())
        });
    }

    /// The path, whose LID and MTU are valid.
    pub fn answer(&mut self, port: &mut Port) -> Poll<Result<PathRecord, QueryError>> {
        self.record(port, |bytes, peer| {
            Some(PathRecord::from_bytes(bytes)).filter(|path| {
                path.destination_gid == peer
                    && path.destination_lid.is_unicast()
                    && path.mtu.bytes().is_some()
            })
        })
    }
}

impl Query<MemberRecord> {
    /// Asks to be a full member of the existing `group` in the partition `pkey`.
    ///
    /// The question stays closed if the port has too many open.
    pub fn join(&mut self, port: &mut Port, group: Gid, pkey: PKey) {
        self.begin(port, group, |own| {
            let components = MemberComponents::GROUP
                | MemberComponents::PORT
                | MemberComponents::PKEY
                | MemberComponents::JOIN_STATE;
            let join_state = JoinState::FULL_MEMBER;
            let record =
                MemberRecord { group, port: own, pkey, join_state, ..MemberRecord::default() };
            sa::request(Method::SET, sa::MEMBER_RECORD, components.bits(), record.to_bytes())
        });
    }

    /// The group, whose LID and MTU are valid.
    pub fn answer(&mut self, port: &mut Port) -> Poll<Result<MemberRecord, QueryError>> {
        self.record(port, |bytes, group| {
            Some(MemberRecord::from_bytes(bytes)).filter(|record| {
                record.group == group && record.lid.is_multicast() && record.mtu.bytes().is_some()
            })
        })
    }
}
