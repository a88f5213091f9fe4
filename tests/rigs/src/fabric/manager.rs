//! Requests and instructions for the built-in manager and its administrator.

use bareib_infiniband::wire::mad::{Method, Status};
use bareib_infiniband::wire::sa::{
    self, JoinState, MemberRecord, PathComponents, PathRecord, Rate,
};
use bareib_infiniband::wire::smp::PortState;
use bareib_infiniband::{Gid, Lid, Mtu, PKey};

use super::{PORT, Subnet, record_in};

impl Subnet {
    pub fn assert_configured(&mut self, n: usize) {
        let card = self.card(n);
        assert_eq!(card.info.state, PortState::ACTIVE);
        assert_eq!((card.info.lid, card.info.sm_lid), (Lid(n as u16 + 2), Lid(1)));
        assert_eq!((card.info.gid_prefix, card.pkeys[0]), (Gid::DEFAULT_PREFIX, PKey::DEFAULT));
        assert_eq!(card.info.neighbour_mtu, Mtu::BYTES_4096);
    }

    pub fn path(
        &mut self,
        components: PathComponents,
        record: PathRecord,
    ) -> Option<Result<PathRecord, Status>> {
        let record = PathRecord { source_gid: self.card(0).gid(), ..record };
        let request =
            sa::request(Method::GET, sa::PATH_RECORD, components.bits(), record.to_bytes());
        let response = self.ask_administrator(0, request)?;
        Some(record_in(&response).map(|record| PathRecord::from_bytes(&record)))
    }

    pub fn towards(&mut self, n: usize) -> PathRecord {
        PathRecord { destination_gid: self.card(n).gid(), ..PathRecord::default() }
    }

    /// A request for `group`, modelled on the broadcast group.
    pub fn creation(&mut self, n: usize, group: Gid, join_state: JoinState) -> MemberRecord {
        MemberRecord { group, join_state, ..self.join_broadcast(n).unwrap() }
    }

    pub fn set_partitions(&mut self, n: usize, keys: &[PKey]) {
        self.fabric.set_partitions(self.now, self.ids[n], PORT, keys).unwrap();
        self.settle();
    }

    pub fn set_broadcast_group(&mut self, group: Option<(Mtu, Rate)>) {
        self.fabric.set_broadcast_group(self.now, PKey::DEFAULT, group).unwrap();
        self.settle();
    }
}
