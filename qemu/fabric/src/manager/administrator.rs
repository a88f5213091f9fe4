//! The subnet administrator: takes a request to the records that it is about (IBA chapter 15).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bareib_infiniband::wire::mad::{AttributeId, Mad, Method, Status, leading};
use bareib_infiniband::wire::sa::{
    self, MemberComponents, MemberRecord, PathComponents, PathRecord, SaData,
};
use bareib_infiniband::wire::smp::{PKEYS_PER_BLOCK, PortState, SmInfo};
use bareib_infiniband::{Gid, Lid, QKey, Qpn};
use bareib_platform::Instant;

use super::groups::{Groups, Query};
use super::outbox::Outbox;
use super::records::{self, Identity};
use super::rmpp::Transfers;
use super::subscriptions::{INFORM_INFO, Subscriptions};
use super::{EndPort, Policy, paths};
use crate::datagram::Datagram;
use crate::topology::{Layout, SwitchId, SwitchPort, TrunkId};
use crate::wire::{ClassPortInfo, Notice, OWN_PORT};

const SUPPORTS_MULTICAST: u16 = 1 << 9;
const MATCHES_CAPABILITY_MASKS: u16 = 1 << 13;
const SUPPORTS_SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;
/// As a power of two of 4.096 µs: about a quarter of a second.
const RESPONSE_TIME: u8 = 16;
/// Every path between 256 ports.
const MAX_RECORDS: usize = 1 << 16;
/// The producer of the notices that a manager makes itself.
const CLASS_MANAGER: u8 = 4;
/// Where those have their port's GID.
const NOTICE_GID_OFFSET: usize = 16;

/// The records that answer a request. Only a `GetTable` has other than one.
pub(super) type Answer = Result<Vec<Vec<u8>>, Status>;

pub(super) struct Administrator {
    layout: Arc<Layout>,
    ports: BTreeMap<Lid, EndPort>,
    pub(super) switches: BTreeMap<SwitchId, Identity>,
    /// A trunk counts as up until a sweep has found it down.
    pub(super) down_trunks: BTreeSet<TrunkId>,
    pub(super) groups: Groups,
    pub(super) transfers: Transfers,
    subscriptions: Subscriptions,
}

impl Administrator {
    pub(super) fn new(policy: &Policy) -> Self {
        let mut groups = Groups::default();
        groups.add_broadcast_groups(policy);
        Self {
            layout: policy.layout.clone(),
            ports: BTreeMap::new(),
            switches: BTreeMap::new(),
            down_trunks: BTreeSet::new(),
            groups,
            transfers: Transfers::default(),
            subscriptions: Subscriptions::default(),
        }
    }

    /// The switch port of each member of each group in a block, with the group's place in it.
    pub(super) fn members_in_block(
        &self,
        block: usize,
    ) -> impl Iterator<Item = (usize, SwitchPort)> {
        let members = self.groups.members_in_block(block);
        members.filter_map(|(group, lid)| Some((group, self.ports.get(&lid)?.switch_port)))
    }

    pub(super) fn switch(&mut self, switch: SwitchId) -> &mut Identity {
        self.switches.entry(switch).or_default()
    }

    pub(super) fn add_port(&mut self, port: EndPort, outbox: &mut Outbox) {
        let is_active = |port: &EndPort| port.identity.port.state == PortState::ACTIVE;
        if !self.ports.insert(port.lid, port).is_some_and(|old| is_active(&old)) && is_active(&port)
        {
            self.report_port(Notice::PORT_IN_SERVICE, &port, outbox);
        }
    }

    pub(super) fn remove_port(&mut self, lid: Lid, outbox: &mut Outbox) {
        self.groups.remove_port(lid);
        self.subscriptions.remove_port(lid);
        if let Some(port) = self.ports.remove(&lid) {
            self.report_port(Notice::PORT_OUT_OF_SERVICE, &port, outbox);
        }
    }

    pub(super) fn report(&mut self, notice: [u8; 64], issuer: Gid, outbox: &mut Outbox) {
        self.subscriptions.report(notice, issuer, outbox);
    }

    fn report_port(&mut self, number: u16, port: &EndPort, outbox: &mut Outbox) {
        let own = *self.switch(SwitchId::ROOT);
        let notice = Notice::new(Notice::SUBNET_MANAGEMENT, CLASS_MANAGER, number);
        let mut notice = Notice { issuer: own.port.lid, ..notice }.to_bytes();
        notice[NOTICE_GID_OFFSET..][..size_of::<Gid>()].copy_from_slice(&port.gid().0);
        self.report(notice, Gid::new(Gid::DEFAULT_PREFIX, own.node.port_guid), outbox);
    }

    /// The answer, or `None` for silence, after which the requester will ask again.
    ///
    /// While the manager is `still_looking` at a link, it does not deny that a path exists.
    pub(super) fn answer(
        &mut self,
        request: &Datagram,
        manager: SmInfo,
        still_looking: bool,
    ) -> Option<Answer> {
        let requester = *self.ports.get(&request.source)?;
        match self.serve(&requester, request, manager) {
            Err(sa::NO_RECORDS) if still_looking && request.mad().attribute == sa::PATH_RECORD => {
                None
            }
            answer => Some(answer),
        }
    }

    /// Returns the status of the response.
    pub(super) fn send(
        &mut self,
        now: Instant,
        request: &Datagram,
        answer: Answer,
        outbox: &mut Outbox,
    ) -> Status {
        let mad = request.mad();
        let asked = SaData::from_bytes(&mad.data);
        let mut data = SaData { components: asked.components, ..SaData::default() };
        let status = match answer {
            Ok(records) if mad.method == Method::GET_TABLE => {
                if records.len() <= MAX_RECORDS
                    && self.transfers.begin(now, request, &records, outbox)
                {
                    return Status::OK;
                }
                sa::NO_RESOURCES
            }
            Ok(records) => {
                data.record_stride_qwords = records[0].len().div_ceil(8) as u16;
                data.record[..records[0].len()].copy_from_slice(&records[0]);
                Status::OK
            }
            Err(status) => {
                data.record = asked.record;
                status
            }
        };
        outbox
            .push(request.reply(Mad { data: data.to_bytes(), ..mad.response(status) }.to_bytes()));
        status
    }

    fn serve(&mut self, requester: &EndPort, request: &Datagram, manager: SmInfo) -> Answer {
        let mad = request.mad();
        if mad.class_version != mad.class.version() {
            return Err(Status::BAD_VERSION);
        }
        let SaData { components, record, .. } = SaData::from_bytes(&mad.data);
        let members = &Query {
            components: MemberComponents::from_bits_retain(components),
            record: MemberRecord::from_bytes(&leading(&record)),
        };
        let path = &PathRecord::from_bytes(&leading(&record));
        let path_components = PathComponents::from_bits_retain(components);
        let listed = |all: Vec<MemberRecord>| all.iter().map(|it| it.to_bytes().to_vec()).collect();
        let records = match (mad.attribute, mad.method) {
            (AttributeId::CLASS_PORT_INFO, Method::GET) => {
                vec![class_port_info(&mad).to_bytes().into()]
            }
            (INFORM_INFO, Method::SET) => vec![self.subscriptions.set(request, &record)?],
            (sa::PATH_RECORD, Method::GET) => {
                vec![paths::find(&self.ports, requester, path_components, path)?.to_bytes().into()]
            }
            (sa::PATH_RECORD, Method::GET_TABLE) => {
                let all = paths::find_all(&self.ports, path_components, path);
                all.take(MAX_RECORDS + 1).map(|it| it.to_bytes().into()).collect()
            }
            (sa::MEMBER_RECORD, Method::GET) => listed(self.groups.find(members)),
            (sa::MEMBER_RECORD, Method::GET_TABLE) => listed(self.groups.find_members(members)),
            (sa::MEMBER_RECORD, Method::SET) => listed(vec![self.groups.join(requester, members)?]),
            (sa::MEMBER_RECORD, Method::DELETE) => {
                listed(vec![self.groups.leave(requester, members)?])
            }
            (attribute, Method::GET | Method::GET_TABLE) => {
                let mut all = self.records(attribute, manager)?;
                if !records::can_match(attribute, components) {
                    return Err(sa::REQUEST_INVALID);
                }
                all.retain(|it| {
                    records::matches((attribute, mad.modifier, components), &record, it)
                });
                all
            }
            (_, Method::SET | Method::DELETE) => return Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => return Err(Status::UNSUPPORTED_METHOD),
        };
        match (mad.method, records.len()) {
            (Method::GET_TABLE, _) | (_, 1) => Ok(records),
            (_, 0) => Err(sa::NO_RECORDS),
            _ => Err(sa::TOO_MANY_RECORDS),
        }
    }

    /// Every record of a kind that follows from the nodes and their cables.
    fn records(&self, attribute: AttributeId, manager: SmInfo) -> Answer {
        let switches = self.switches.values().map(|it| (it.port.lid, OWN_PORT, it));
        let adapters =
            self.ports.values().map(|it| (it.lid, it.identity.node.local_port, &it.identity));
        let end_ports = switches.chain(adapters);
        let at = |end: SwitchPort| Some((self.switches.get(&end.switch)?.port.lid, end.port));
        Ok(match attribute {
            records::NODE => end_ports.map(|(lid, _, it)| it.node_record(lid)).collect(),
            records::PORT => {
                end_ports.map(|(lid, number, it)| it.port_record(lid, number)).collect()
            }
            records::MANAGER => {
                let own = at(SwitchId::ROOT.port(OWN_PORT)).map(|(lid, _)| records::id(lid, 0));
                own.iter().map(|id| [&id[..], &manager.to_bytes()].concat()).collect()
            }
            records::LINK => {
                let cables = self.ports.values().map(|port| {
                    [Some((port.lid, port.identity.node.local_port)), at(port.switch_port)]
                });
                let trunks = self.layout.trunks().iter().enumerate();
                let trunks = trunks.filter(|(id, _)| !self.down_trunks.contains(&TrunkId(*id)));
                let links = cables.chain(trunks.map(|(_, ends)| ends.map(at)));
                let links = links.filter_map(|[one, other]| one.zip(other));
                let both_ways = links.flat_map(|(one, other)| [(one, other), (other, one)]);
                both_ways.map(|(from, to)| records::link_record(from, to)).collect()
            }
            records::PKEY_TABLE => {
                let blocks = |port: &EndPort| {
                    let (EndPort { lid, pkeys, .. }, node) = (*port, port.identity.node);
                    let keys = pkeys.len().min(node.partition_capacity.into());
                    (0..keys.div_ceil(PKEYS_PER_BLOCK))
                        .map(move |block| records::pkey_record(lid, node.local_port, &pkeys, block))
                };
                self.ports.values().flat_map(blocks).collect()
            }
            // No service can register, so the table is empty.
            records::SERVICE => Vec::new(),
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        })
    }
}

fn class_port_info(request: &Mad) -> ClassPortInfo {
    ClassPortInfo {
        base_version: Mad::BASE_VERSION,
        class_version: request.class.version(),
        capabilities: SUPPORTS_MULTICAST | MATCHES_CAPABILITY_MASKS,
        capabilities2: SUPPORTS_SEND_ONLY_FULL_MEMBERS,
        response_time: RESPONSE_TIME,
        redirect_qpn: Qpn::GENERAL_SERVICES,
        redirect_qkey: QKey::GENERAL_SERVICES,
    }
}
