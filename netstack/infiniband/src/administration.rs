//! Questions to the subnet administrator: paths and multicast groups.

use core::marker::PhantomData;
use core::task::Poll;

use crate::management::{NoAnswer, Port, PortAttributes, Transaction};
use crate::wire::mad::{Mad, Method, Status, leading};
use crate::wire::sa::{
    self, JoinState, MemberComponents, MemberRecord, PathComponents, PathRecord, SaData, Selector,
};
use crate::{Gid, Lid, PKey};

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

/// A slot for one question at a time, whose answer is an `R`.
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

    /// Replaces the question by the one that `ask` builds from the port's attributes.
    fn begin(&mut self, port: &mut Port, subject: Gid, ask: impl FnOnce(&PortAttributes) -> Mad) {
        self.cancel(port);
        let Some(attributes) = port.attributes() else { return };
        let (request, administrator) = (ask(attributes), attributes.administrator());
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
            let mut components = PathComponents::DESTINATION_GID
                | PathComponents::SOURCE_GID
                | PathComponents::REVERSIBLE
                | PathComponents::PATH_COUNT
                | PathComponents::PKEY;
            // Of a port's several LIDs we send from the first, and each has paths of its own.
            components.set(PathComponents::SOURCE_LID, own.port.lid_mask_bits > 0);
            let record = PathRecord {
                destination_gid: peer,
                source_gid: own.gid(),
                source_lid: own.port.lid,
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
        let join_state = JoinState::FULL_MEMBER;
        let record = MemberRecord { group, pkey, join_state, ..MemberRecord::default() };
        self.change_membership(port, Method::SET, MemberComponents::PKEY, record);
    }

    /// Asks to join `group`, whose keys, MTU, rate and header fields must be those of `model`.
    ///
    /// A full member creates the group if it does not exist; a non-member is then refused.
    pub fn join_like(
        &mut self,
        port: &mut Port,
        group: Gid,
        join_state: JoinState,
        model: &MemberRecord,
    ) {
        let components = MemberComponents::QKEY
            | MemberComponents::PKEY
            | MemberComponents::MTU_SELECTOR
            | MemberComponents::MTU
            | MemberComponents::RATE_SELECTOR
            | MemberComponents::RATE
            | MemberComponents::TRAFFIC_CLASS
            | MemberComponents::SERVICE_LEVEL
            | MemberComponents::FLOW_LABEL
            | MemberComponents::HOP_LIMIT;
        let record = MemberRecord {
            group,
            join_state,
            lid: Lid::UNASSIGNED,
            pkey: model.pkey.full(),
            mtu_selector: Selector::EXACTLY,
            rate_selector: Selector::EXACTLY,
            ..*model
        };
        self.change_membership(port, Method::SET, components, record);
    }

    /// Gives up the kinds of membership of `group` that `join_state` names.
    pub fn leave(&mut self, port: &mut Port, group: Gid, join_state: JoinState) {
        let record = MemberRecord { group, join_state, ..MemberRecord::default() };
        self.change_membership(port, Method::DELETE, MemberComponents::empty(), record);
    }

    fn change_membership(
        &mut self,
        port: &mut Port,
        method: Method,
        terms: MemberComponents,
        record: MemberRecord,
    ) {
        let components =
            terms | MemberComponents::GROUP | MemberComponents::PORT | MemberComponents::JOIN_STATE;
        self.begin(port, record.group, |own| {
            let record = MemberRecord { port: own.gid(), ..record };
            sa::request(method, sa::MEMBER_RECORD, components.bits(), record.to_bytes())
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
