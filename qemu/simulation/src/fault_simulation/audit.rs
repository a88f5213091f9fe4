//! Once all is quiet, the node, its card and the manager must agree on what is held.

use std::collections::BTreeSet;
use std::time::Duration;

use bareib_infiniband::Gid;
use bareib_infiniband::wire::sa::JoinState;
use bareib_ipoib::Config;
use bareib_ipoib::wire::discovery::{ALL_NODES, solicited_node};
use bareib_ipoib::wire::{broadcast_group, multicast_group};

use super::stage::{GROUPS, Member, Stage};

/// Neighbours are kept for ten minutes, and their connections then take a moment to close.
const QUIET_TIME: Duration = Duration::from_secs(620);
const MANAGEMENT_RECEIVES: usize = 256;

pub(super) fn check(stage: &mut Stage) {
    stage.world.run_for(QUIET_TIME);
    for member in &stage.members {
        let groups = standing_groups(stage, member);
        check_node(stage, member, &groups);
        check_card(stage, member, &groups);
        check_manager(stage, member, &groups);
    }
}

/// The groups that a node listens to.
fn standing_groups(stage: &Stage, member: &Member) -> BTreeSet<Gid> {
    let host = &stage.world[member.host];
    // The link-local address is that of whichever port came up first, as the log tells.
    let log = host.transcript();
    let announced = log.split("] address ").filter_map(|rest| rest.split(' ').next());
    let link_local = announced.filter(|address| address.starts_with("fe80:")).last();
    let link_local = link_local.expect("a link-local address is in use").parse().unwrap();
    let own = [link_local, member.address6].map(solicited_node);
    let addresses = own.into_iter().chain([ALL_NODES]).map(Into::into);
    let addresses = addresses.chain([[224, 0, 0, 1].into()]).chain(GROUPS);
    let names = addresses.map(|address| multicast_group(address, stage.partition));
    names.chain([broadcast_group(stage.partition)]).collect()
}

fn check_node(stage: &Stage, member: &Member, groups: &BTreeSet<Gid>) {
    let host = &stage.world[member.host];
    for gauge in
        ["send_buffers", "mad_transactions", "tcp_connections", "rdma_in_use", "neighbours"]
    {
        assert_eq!(host.count(gauge), 0, "{} still holds {gauge}", host.address);
    }
    if !host.machine.drives().is_empty() {
        let held =
            ["storage_clients", "storage_buffers", "nvmf_queues"].map(|gauge| host.count(gauge));
        assert_eq!(held, [0; 3], "clients, buffers and queues of {}", host.address);
    }
    // The gauge leaves out the broadcast group.
    assert_eq!(host.count("groups") as usize + 1, groups.len(), "groups of {}", host.address);
    for counter in ["ip_bad_checksum", "ip_malformed", "rx_malformed", "address_conflicts"] {
        assert_eq!(host.count(counter), 0, "{counter} of {}", host.address);
    }
}

fn check_card(stage: &Stage, member: &Member, groups: &BTreeSet<Gid>) {
    let (host, config) = (&stage.world[member.host], Config::default());
    let mut census = host.machine.card().census().expect("the card is running");
    let what = |what| format!("{what} on the card of {}", host.address);
    assert_eq!(census.connections as u64, host.count("rc_connections"), "{}", what("connections"));
    assert_eq!(census.out_of_service, 0, "{}", what("stuck queue pairs"));
    let shared = if member.is_connected { config.connected_receives } else { 0 };
    assert_eq!(
        (census.shared_receives, census.datagram_receives, census.management_receives),
        (shared, vec![config.datagram_receives], vec![MANAGEMENT_RECEIVES; 2 * member.ports.len()]),
        "{}",
        what("receive buffers")
    );
    census.attachments.sort();
    assert_eq!(census.attachments, Vec::from_iter(groups.iter().copied()), "{}", what("groups"));
}

fn check_manager(stage: &Stage, member: &Member, groups: &BTreeSet<Gid>) {
    let host = &stage.world[member.host];
    for &port in &member.ports {
        let held = stage.world.subnet.fabric().memberships(member.adapter, port);
        let is_full = |state: JoinState| state.0 & JoinState::FULL_MEMBER.0 != 0;
        let full: BTreeSet<_> = held.iter().filter(|it| is_full(it.1)).map(|it| it.0).collect();
        let due = if port == host.link_info().port { groups } else { &BTreeSet::new() };
        let what = format!("port {port} of {} at the manager", host.address);
        assert!(full.is_superset(due), "{what} lacks a group: {held:?}");
        assert!(held.len() == due.len() || stage.may_have_lost_leaves, "{what} keeps {held:?}");
    }
}
