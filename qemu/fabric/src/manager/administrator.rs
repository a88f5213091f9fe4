//! The subnet administrator: takes a request to the records that it is about (IBA chapter 15).

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::{AttributeId, Mad, Method, Status, leading, padded};
use bareib_infiniband::wire::sa::{self, MemberComponents, MemberRecord, PathRecord, SaData};
use bareib_infiniband::{Lid, QKey, Qpn};

use super::groups::{Groups, Query};
use super::{EndPort, Policy, paths};
use crate::topology::SwitchPort;
use crate::wire::ClassPortInfo;

const SUPPORTS_MULTICAST: u16 = 1 << 9;
const SUPPORTS_SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;
/// As a power of two of 4.096 µs: about a quarter of a second.
const RESPONSE_TIME: u8 = 16;

pub(super) struct Administrator {
    ports: BTreeMap<Lid, EndPort>,
    pub(super) groups: Groups,
}

impl Administrator {
    pub(super) fn new(policy: &Policy) -> Self {
        let mut groups = Groups::default();
        groups.add_broadcast_groups(policy);
        Self { ports: BTreeMap::new(), groups }
    }

    /// The switch port of each member of each group in a block, with the group's place in it.
    pub(super) fn members_in_block(
        &self,
        block: usize,
    ) -> impl Iterator<Item = (usize, SwitchPort)> {
        let members = self.groups.members_in_block(block);
        members.filter_map(|(group, lid)| Some((group, self.ports.get(&lid)?.switch_port)))
    }

    pub(super) fn add_port(&mut self, port: EndPort) {
        self.ports.insert(port.lid, port);
    }

    pub(super) fn remove_port(&mut self, lid: Lid) {
        self.ports.remove(&lid);
        self.groups.remove_port(lid);
    }

    /// The response, or `None` for silence, after which the requester will ask again.
    ///
    /// While the manager is `still_looking` at a link, it does not deny that a path exists.
    pub(super) fn answer(&mut self, from: Lid, request: &Mad, still_looking: bool) -> Option<Mad> {
        let requester = *self.ports.get(&from)?;
        let asked = SaData::from_bytes(&request.data);
        let (status, data) = match self.serve(&requester, request, &asked) {
            Ok(data) => (Status::OK, data),
            Err(sa::NO_RECORDS) if still_looking && request.attribute == sa::PATH_RECORD => {
                return None;
            }
            Err(status) => (status, SaData { record: asked.record, ..SaData::default() }),
        };
        let data = SaData { components: asked.components, ..data }.to_bytes();
        Some(Mad { data, ..request.response(status) })
    }

    fn serve(&mut self, requester: &EndPort, mad: &Mad, asked: &SaData) -> Result<SaData, Status> {
        if mad.class_version != mad.class.version() {
            return Err(Status::BAD_VERSION);
        }
        let member_query = || Query {
            components: MemberComponents::from_bits_retain(asked.components),
            record: MemberRecord::from_bytes(&leading(&asked.record)),
        };
        Ok(match (mad.attribute, mad.method) {
            (AttributeId::CLASS_PORT_INFO, Method::GET) => holding(class_port_info(mad).to_bytes()),
            (sa::PATH_RECORD, Method::GET) => {
                let record = PathRecord::from_bytes(&leading(&asked.record));
                holding(paths::find(&self.ports, requester, asked.components, &record)?.to_bytes())
            }
            (sa::MEMBER_RECORD, Method::GET) => {
                holding(self.groups.find(&member_query())?.to_bytes())
            }
            (sa::MEMBER_RECORD, Method::SET) => {
                holding(self.groups.join(requester, &member_query())?.to_bytes())
            }
            (sa::MEMBER_RECORD, Method::DELETE) => {
                holding(self.groups.leave(requester, &member_query())?.to_bytes())
            }
            (_, Method::GET | Method::SET | Method::DELETE) => {
                return Err(Status::UNSUPPORTED_ATTRIBUTE);
            }
            _ => return Err(Status::UNSUPPORTED_METHOD),
        })
    }
}

fn class_port_info(request: &Mad) -> ClassPortInfo {
    ClassPortInfo {
        base_version: Mad::BASE_VERSION,
        class_version: request.class.version(),
        capabilities: SUPPORTS_MULTICAST,
        capabilities2: SUPPORTS_SEND_ONLY_FULL_MEMBERS,
        response_time: RESPONSE_TIME,
        redirect_qpn: Qpn::GENERAL_SERVICES,
        redirect_qkey: QKey::GENERAL_SERVICES,
    }
}

fn holding<const N: usize>(record: [u8; N]) -> SaData {
    let record_stride_qwords = N.div_ceil(8) as u16;
    SaData { record_stride_qwords, record: padded(record), ..SaData::default() }
}
