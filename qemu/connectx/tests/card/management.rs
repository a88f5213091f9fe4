//! Rule 17 and subnet management: ports, the firmware's agent, and cards on a real fabric.

use std::time::Duration;

use bareib_connectx::Profile;
use bareib_fabric::{Adapter, AdapterId, Fabric};
use bareib_infiniband::wire::mad::{Method, Status, padded};
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::wire::smp::{self, MKey, NodeInfo, PortInfo, PortState, Smp};
use bareib_infiniband::{Gid, Guid, Lid, Mtu, PKey, PortNumber};
use bareib_platform::Instant;
use bareib_test_rigs::card::*;

use crate::datagrams::bucket;

const SECOND_PORT: PortNumber = PortNumber(2);

struct Subnet {
    fabric: Fabric<Host>,
    now: Instant,
}

impl Subnet {
    fn new() -> Self {
        Self { fabric: Fabric::new(), now: Instant::ZERO + Duration::from_secs(1) }
    }

    /// Adds a card with two open ports, whose firmware answers the manager.
    fn add(&mut self, guid: u64, cabled: PortNumber) -> AdapterId {
        let mut card = profile("two-ports");
        card.firmware_answers_smps = true;
        let mut host = Host::with_guid(card, Guid(guid));
        host.start();
        (1..=2).for_each(|port| assert_eq!(host.command(0x09, 0, 0, port), 0));
        self.fabric.add(self.now, host, &[cabled]).unwrap()
    }

    fn run(&mut self) {
        let end = self.now + Duration::from_secs(30);
        // Commands move a host's clock on by themselves.
        self.now += Duration::from_secs(1);
        self.fabric.poll(self.now);
        while let Some(due) = self.fabric.poll_at().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            self.fabric.poll(self.now);
        }
    }

    fn info(&self, id: AdapterId, port: PortNumber) -> PortInfo {
        self.fabric.adapter(id).card.port_info(port).unwrap()
    }
}

#[test]
fn rule_17_bars_and_buffers_may_lie_above_4_gib() {
    let mut host = Host::active();
    assert!(host.config(0x1c) != 0 && RAM >> 32 != 0);
    let (mut qp, data) = (host.qp(QP, UD), host.data(b"high"));
    assert_eq!(parsed(&host.send(&mut qp, &unreliable(PEER, PEER_QP, &data)))[0].payload, b"high");
}

#[test]
fn rule_17_only_the_second_port_is_cabled_and_the_manager_is_late_and_restarts() {
    let mut subnet = Subnet::new();
    let id = subnet.add(0x10, SECOND_PORT);
    subnet.run();
    assert_eq!(
        [PORT, SECOND_PORT].map(|port| subnet.info(id, port).state),
        [PortState::DOWN, PortState::INIT]
    );
    for is_restart in [false, true] {
        subnet.fabric.start_manager(subnet.now);
        subnet.run();
        assert_eq!(subnet.info(id, SECOND_PORT).state, PortState::ACTIVE);
        let host = subnet.fabric.adapter_mut(id);
        let events: Vec<_> = std::iter::from_fn(|| host.next_event()).collect();
        let became_active =
            events.iter().any(|event| event.get(0) == 0x0009_0004 && event.0[12] == 0x20);
        let must_register = events.iter().any(|event| {
            event.get(0) == 0x001d_0015 && event.get(4) == 2 && event.get(12) & 8 != 0
        });
        assert!(became_active != is_restart && (must_register || !is_restart), "{events:?}");
    }
    subnet.fabric.pull(subnet.now, id, SECOND_PORT);
    let host = subnet.fabric.adapter_mut(id);
    assert_eq!(host.next_event().unwrap().get(0), 0x0009_0001);
    host.expect_clean();
}

#[test]
fn rule_17_an_ethernet_port_says_so_and_has_no_link() {
    let mut host = Host::started(profile("ethernet-first"));
    assert!(host.card.profile().infiniband_ports().eq([SECOND_PORT]));
    for (port, protocol, has_link) in [(PORT, 2, false), (SECOND_PORT, 1, true)] {
        host.open_port(port);
        host.succeed(0x43, port.0.into(), &bytes());
        assert_eq!((host.output().0[0] & 3, host.card.is_link_up(port)), (protocol, has_link));
    }
}

#[test]
fn rule_17_the_ownership_flag_may_be_left_set_and_survives_a_reset() {
    const OWNERSHIP: u64 = 0x8069c;
    let mut host = Host::powered(profile("owned"));
    assert_ne!(host.read(OWNERSHIP), 0);
    host.write(OWNERSHIP, 0);
    assert_eq!([host.read(OWNERSHIP), host.read(0xf03fc), host.read(0xf03fc)], [0, 0, 1]);
    host.write(0xf0010, 1);
    host.now += Duration::from_secs(1);
    host.enable();
    assert_eq!([host.read(OWNERSHIP), host.read(0xf03fc)], [1, 0]);
    host.expect_clean();
}

#[test]
fn rule_15_multicast_needs_both_the_join_and_the_table_entry() {
    let broadcast =
        Gid([0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    for (joins, attaches) in [(false, true), (true, false), (true, true)] {
        let mut subnet = Subnet::new();
        let [sender, listener] = [0x10, 0x20].map(|guid| subnet.add(guid, PORT));
        subnet.fabric.start_manager(subnet.now);
        subnet.run();
        let lid = join(&mut subnet, sender, broadcast);
        if joins {
            join(&mut subnet, listener, broadcast);
        }
        let host = subnet.fabric.adapter_mut(listener);
        let (mut qp, index) = (host.qp(QP, UD), bucket(host, broadcast));
        host.post_receive(&mut qp, 100);
        if attaches {
            host.succeed(0x26, index, &group_entry(broadcast, 0, &[QP]));
        }
        let host = subnet.fabric.adapter_mut(sender);
        let (mut qp, data) = (host.qp(QP, UD), host.data(b"all"));
        host.queue_send(&mut qp, 0x0a, &multicast(lid, broadcast, &data));
        host.ring_send(&qp);
        subnet.run();
        assert_eq!(
            subnet.fabric.adapter_mut(listener).outcomes().len(),
            usize::from(joins && attaches)
        );
    }
}

/// Joins a group through QP1, and returns the group's LID.
fn join(subnet: &mut Subnet, id: AdapterId, group: Gid) -> Lid {
    let (manager, host) = (subnet.info(id, PORT).sm_lid, subnet.fabric.adapter_mut(id));
    let port = NodeInfo::parse(&host.ask(PORT, Smp::new(Method::GET, smp::NODE_INFO, 0)).data)
        .unwrap()
        .port_guid;
    let qp = host.plan(SPECIAL_QPS + 2, MLX).with(0xa8, &0x8001_0000_u32.to_be_bytes());
    let mut qp = host.bring_up(qp);
    let reply = host.post_receive(&mut qp, 296);
    let record =
        bytes().put(0, &group.0).put(16, &Gid::new(Gid::DEFAULT_PREFIX, port).0).put(48, &[1]);
    let mad =
        bytes().put(0, &[1, 3, 2, 2]).put(16, &[0, 0x38]).qword(48, 0x1_0003).put(56, &record.0);
    let headers = bytes()
        .dword(0, 2 << 16 | u32::from(manager.0))
        .dword(4, 72 << 16)
        .qword(8, 0x6400_ffff_0000_0001)
        .qword(20, 0x8001_0000_0000_0001);
    let data = host.data(&headers.put(28, &mad.0).dword(284, 0).0);
    host.queue_send(&mut qp, 0x0a, &reliable(&data).dword(4, u32::from(manager.0) << 16));
    host.ring_send(&qp);
    subnet.run();
    let host = subnet.fabric.adapter_mut(id);
    assert_eq!(host.outcomes(), [('s', 0, 0), ('r', 0, 0)]);
    let reply = host.load(reply + 40, 256);
    assert_eq!(reply.get(4), 0);
    Lid((reply.get(56 + 36) >> 16) as u16)
}

fn management_packet(payload: &[u8]) -> Packet<'_> {
    let mut packet = datagram(0, payload);
    (packet.lrh.virtual_lane, packet.lrh.destination) = (15, Lid::PERMISSIVE);
    packet
}

#[test]
fn the_profile_decides_whether_software_sees_a_managers_request() {
    for (name, attribute, reaches_qp0) in [
        ("connectx3", smp::NODE_INFO, true),
        ("firmware-sma", smp::NODE_INFO, false),
        ("firmware-sma", smp::SM_INFO, true),
    ] {
        let mut host = Host::started(profile(name));
        host.open_port(PORT);
        let mut qp = host.qp(SPECIAL_QPS, MLX);
        host.post_receive(&mut qp, 296);
        host.arrive(management_packet(&Smp::new(Method::GET, attribute, 0).to_bytes()));
        assert_eq!(
            (host.outcomes().len(), host.drain().len()),
            (reaches_qp0.into(), (!reaches_qp0).into())
        );
    }
}

#[test]
fn a_port_moves_through_its_states_in_order() {
    let mut host = Host::started(Profile::default());
    host.open_port(PORT);
    let steps = [
        (PortState::ACTIVE, Status::INVALID_FIELD, PortState::INIT),
        (PortState::ARMED, Status::OK, PortState::ARMED),
        (PortState::ACTIVE, Status::OK, PortState::ACTIVE),
        (PortState::UNCHANGED, Status::OK, PortState::ACTIVE),
        // OpenSM does this when it changes the lanes, and the reply must still be able to leave.
        (PortState::DOWN, Status::OK, PortState::INIT),
    ];
    for (state, status, result) in steps {
        assert_eq!(host.set_port_info(PORT, PortInfo { state, ..PortInfo::default() }), status.0);
        assert_eq!(host.card.port_info(PORT).unwrap().state, result);
    }
    assert_eq!(host.event_types(), [9, 9]);
    assert_eq!(host.command(0x0a, 0, 0, 1), 0);
    assert!(!host.card.is_link_up(PORT));
}

#[test]
fn set_port_changes_the_mtu_and_the_capabilities() {
    let mut host = Host::started(Profile::default());
    assert_eq!(host.card.port_info(PORT).unwrap().mtu_capacity, Mtu::BYTES_2048);
    host.succeed(0x0c, 1, &bytes().dword(0, 3 << 21 | 5 << 12 | 2 << 4).dword(4, 0x1_0002));
    let info = host.card.port_info(PORT).unwrap();
    assert_eq!(
        (info.mtu_capacity, info.lane_capacity, info.capabilities),
        (Mtu::BYTES_4096, 2, 0x1_0002)
    );
}

#[test]
fn new_capabilities_raise_trap_144_until_it_is_repressed() {
    const DEVICE_MANAGEMENT: u32 = 1 << 19;
    let mut host = Host::active();
    host.set_port_info(PORT, PortInfo { lid: LID, sm_lid: PEER, ..PortInfo::default() });
    let mut qp = host.qp(SPECIAL_QPS, MLX);
    let buffers = [(); 3].map(|()| host.post_receive(&mut qp, 296));
    host.succeed(0x0c, 1, &bytes().dword(4, DEVICE_MANAGEMENT));
    assert!(host.run(1500 * MILLISECOND).is_empty(), "the driver passes it on");
    assert_eq!(host.outcomes(), [('r', 0, 0), ('r', 1, 0)]);
    let trap = Smp::parse(&host.load(buffers[1] + 40, 256).0).unwrap();
    let notice = Bytes(trap.data.into());
    assert_eq!(trap.method, Method::TRAP);
    assert_eq!([notice.get(4), notice.get(16)], [144 << 16 | 5, DEVICE_MANAGEMENT]);
    host.ask(PORT, Smp { method: Method::TRAP_REPRESS, ..trap });
    assert_eq!(host.card.poll_at(), None);
}

#[test]
fn the_m_key_guards_a_port() {
    let mut host = Host::active();
    host.set_port_info(
        PORT,
        PortInfo { lid: LID, mkey: MKey(7), mkey_protection: 1, ..PortInfo::default() },
    );
    let read = host.ask(PORT, Smp::new(Method::GET, smp::PORT_INFO, 0));
    assert_eq!(PortInfo::from_bytes(&read.data).mkey, MKey(0));
    let write = Smp::new(Method::SET, smp::SL_TO_VL_TABLE, 0);
    assert_eq!(host.submit(0x24, 1, &bytes().put(0, &write.to_bytes())), 0x30);
    assert_eq!(host.command(0x24, 1, INBOX, 1), 0);
    assert_eq!(host.ask(PORT, Smp { mkey: MKey(7), ..write }).status, Status::OK);
    host.expect_clean();
}

#[test]
fn a_qp_uses_the_partition_at_its_index() {
    let mut host = Host::active();
    let table =
        Smp { data: padded([0xff, 0xff, 0x00, 0x05]), ..Smp::new(Method::SET, smp::PKEY_TABLE, 3) };
    assert_eq!(host.ask(PORT, table).data, table.data);
    assert_eq!(host.ask(PORT, Smp { modifier: 4, ..table }).status, Status::INVALID_FIELD);
    let (qp, data) = (host.plan(QP, UD).with(0x1b, &[97]), host.data(b"x"));
    let mut qp = host.bring_up(qp);
    assert_eq!(
        parsed(&host.send(&mut qp, &unreliable(PEER, 2, &data).dword(0, 0)))[0].bth.pkey,
        PKey(5)
    );
    host.post_receive(&mut qp, 100);
    for (pkey, completions) in [(0xffff, 0), (0x0005, 0), (0x8005, 1)] {
        let mut packet = datagram(QP, b"x");
        packet.bth.pkey = PKey(pkey);
        host.arrive(packet);
        assert_eq!(host.outcomes().len(), completions);
    }
}
