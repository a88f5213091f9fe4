//! What the fabric's tools ask of a node: its name, its counters and a ping, with and without keys.

use std::sync::mpsc;

use bareib_connectx::{Bar, Bus, Fault, Profile};
use bareib_fabric::Adapter;
use bareib_hosted::MachineConfig;
use bareib_infiniband::wire::mad::{AttributeId, Class, Mad, Method, Status};
use bareib_infiniband::wire::packet::{Bth, Deth, Lrh, MANAGEMENT_LANE, Opcode, Packet};
use bareib_infiniband::wire::smp::{self, MKey, PhysicalState, PortInfo, PortState, Smp};
use bareib_infiniband::{Lid, PKey, PortNumber, QKey, Qpn};
use bareib_platform::BusAddress;
use bareib_simulation::{HostId, World};

use crate::SECOND;

const PORT: PortNumber = PortNumber(1);
const ASKER: Lid = Lid(99);
const FIRMWARES: [&str; 2] = ["connectx3", "firmware-sma"];

fn named_node(profile: &str, fault: Option<Fault>) -> (World, HostId) {
    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.profile = Profile::named(profile).unwrap();
    let id = world.add_machine("name=store-7", config);
    fault.into_iter().for_each(|fault| world[id].inject(fault));
    world.await_links();
    (world, id)
}

/// Hands `copies` of a request to the node's port, and returns the responses.
fn ask(world: &mut World, id: HostId, request: Mad, copies: usize) -> Vec<Mad> {
    let responses =
        world.watch(|it| Mad::parse(it.payload).filter(|_| it.lrh.destination == ASKER));
    let (qpn, virtual_lane) = match request.class.is_subnet_management() {
        true => (Qpn::SUBNET_MANAGEMENT, MANAGEMENT_LANE),
        false => (Qpn::GENERAL_SERVICES, 0),
    };
    let destination = world[id].link_info().lid;
    let (opcode, pkey) = (Opcode::UD_SEND_ONLY, PKey::DEFAULT);
    let mut bytes = Vec::new();
    let packet = Packet {
        lrh: Lrh { virtual_lane, source: ASKER, destination, ..Lrh::default() },
        bth: Bth { opcode, pkey, destination: qpn, ..Bth::default() },
        deth: Some(Deth { qkey: QKey::GENERAL_SERVICES, source: qpn }),
        payload: &request.to_bytes(),
        ..Packet::default()
    };
    packet.emit(&mut bytes);
    let now = world.now();
    (0..copies).for_each(|_| world[id].machine.card().receive(now, PORT, &bytes));
    world.run_for(SECOND / 10);
    responses.try_iter().collect()
}

pub(crate) fn ask_agent(world: &mut World, id: HostId, request: Smp) -> Option<[u8; 64]> {
    let response = ask(world, id, Mad::from_bytes(&request.to_bytes()), 1).pop()?;
    Some(Smp::from_bytes(&response.to_bytes()).data)
}

fn assert_named(world: &mut World, id: HostId) {
    let name = ask_agent(world, id, Smp::new(Method::GET, smp::NODE_DESCRIPTION, 0)).unwrap();
    assert!(name.starts_with(b"store-7\0"), "{name:?}");
}

#[test]
fn the_name_outlasts_a_card_reset_on_either_firmware() {
    for profile in FIRMWARES {
        let (mut world, id) = named_node(profile, None);
        assert_named(&mut world, id);
        world[id].inject(Fault::FirmwareError);
        world.run_for(2 * SECOND);
        world.await_links();
        assert_named(&mut world, id);
    }
}

#[test]
fn the_name_shows_although_the_firmware_will_not_take_it() {
    let refusal = Fault::FailCommand { opcode: 0x5a, status: 2 };
    let (mut world, id) = named_node("connectx3", Some(refusal));
    assert_eq!((world[id].count("commands_refused"), world[id].count("failures")), (1, 0));
    assert_named(&mut world, id);
}

#[test]
fn a_request_without_the_m_key_changes_nothing_and_gets_no_answer() {
    for profile in FIRMWARES {
        let (mut world, id) = named_node(profile, None);
        let guarded = PortInfo {
            mkey: MKey(7),
            mkey_protection: 2,
            state: PortState::UNCHANGED,
            physical_state: PhysicalState::UNCHANGED,
            ..world[id].machine.card().port_info(PORT).unwrap()
        };
        let get = Smp::new(Method::GET, smp::PORT_INFO, 1);
        let set = |info: PortInfo| Smp { method: Method::SET, data: info.to_bytes(), ..get };
        ask_agent(&mut world, id, set(guarded)).unwrap();
        assert_eq!(ask_agent(&mut world, id, set(PortInfo { lid: Lid(50), ..guarded })), None);
        assert_eq!(ask_agent(&mut world, id, get), None);
        world.run_for(20 * SECOND);
        let info = ask_agent(&mut world, id, Smp { mkey: MKey(7), ..get }).unwrap();
        let info = PortInfo::from_bytes(&info);
        assert_eq!((info.lid, info.mkey_violations), (guarded.lid, 2));
    }
}

#[test]
fn a_question_for_a_subnet_manager_is_refused_on_either_firmware() {
    for profile in FIRMWARES {
        let (mut world, id) = named_node(profile, None);
        let request = Mad::from_bytes(&Smp::new(Method::GET, smp::SM_INFO, 0).to_bytes());
        let refusal = request.response(Status::UNSUPPORTED_ATTRIBUTE);
        assert_eq!(ask(&mut world, id, request, 1), [refusal]);
    }
}

#[test]
fn only_the_stock_ping_gets_a_pong() {
    let (mut world, id) = named_node("connectx3", None);
    let mut ping = Mad::new(Class(0x32), Method::GET, AttributeId(0), []);
    assert_eq!(ask(&mut world, id, ping, 1)[0].status, Status::UNSUPPORTED_ATTRIBUTE);
    ping.data[13..16].copy_from_slice(&[0x00, 0x14, 0x05]);
    let pong = ask(&mut world, id, ping, 1)[0];
    assert_eq!((pong.method, pong.status), (Method::GET_RESPONSE, Status::OK));
    assert!(pong.data[13..].starts_with(b"\x00\x14\x05store-7\0"));
}

#[test]
fn port_counters_count_the_requests_and_a_flood_is_cut_short() {
    let (mut world, id) = named_node("connectx3", None);
    let mut request = Mad::new(Class::PERFORMANCE, Method::SET, AttributeId(0x12), []);
    request.data[41..44].copy_from_slice(&[1, 0xff, 0xff]);
    assert_eq!(ask(&mut world, id, request, 1)[0].data[44..], [0; 188]);
    let responses = ask(&mut world, id, Mad { method: Method::GET, ..request }, 100);
    assert_eq!(responses[0].data[76..80], 100_u32.to_be_bytes());
    assert_eq!(responses.len() as u64 + world[id].count("mad_no_room"), 100);
    assert!(responses.len() >= 8 && world[id].is_up());
}

#[test]
fn the_firmware_gets_a_directed_request_with_its_hop_pointer_past_the_last_hop() {
    const COMMAND_REGISTER: usize = 0x8_0680;
    let mut world = World::default();
    let id = world.add("");
    let (machine, (seen, requests)) = (world[id].machine.clone(), mpsc::channel());
    // The register's last dword starts a command, and its first two are the input's address.
    world[id].machine.before_register_write(move |subnet, bar, offset| {
        if (bar, offset) == (Bar::Registers, COMMAND_REGISTER + 0x18) {
            let (now, mut address, mut input) = (subnet.now(), [0; 8], [0; 256]);
            let mut card = machine.card();
            for (dword, at) in address.chunks_mut(4).zip((COMMAND_REGISTER as u64..).step_by(4)) {
                card.read_bar(now, bar, at, dword);
            }
            if card.bus_mut().read(BusAddress(u64::from_be_bytes(address)), &mut input).is_ok() {
                seen.send(Smp::from_bytes(&input)).unwrap();
            }
        }
    });
    // The manager finds the port only if the responses have the pointer moved back.
    world.await_links();
    world[id].machine.before_register_write(|_, _, _| {});
    let directed = requests.iter().filter(|it| it.class == Class::SUBNET_DIRECTED);
    let hops: Vec<_> = directed.map(|it| (it.hop_pointer, it.hop_count)).collect();
    assert!(!hops.is_empty() && hops.iter().all(|&(at, count)| at == count + 1), "{hops:?}");
}
