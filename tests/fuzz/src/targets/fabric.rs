//! The fabric's switch, agents, manager and administrator, facing adapters that send anything.

use std::time::Duration;

use bareib_fabric::Sender;
use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::sa::{self, JoinState, MemberRecord, PathRecord};
use bareib_infiniband::wire::smp::PortState;
use bareib_infiniband::{Gid, Guid, Lid};
use bareib_test_rigs::fabric::{BROADCAST, DATA_QPN, PORT, Subnet, TO_JOIN, datagram};

use crate::Target;
use crate::datagrams::{management, requests};
use crate::input::{Input, one_edit, piece};
use crate::interceptor::Interceptor;

pub(super) const TARGET: Target = Target { name: "fabric", run, seeds, quick_cases: 300 };

const CARDS: usize = 3;
const MAX_STEPS: usize = 64;

const MAD: u8 = 0;
const PACKET: u8 = 1;
const SPOIL_BRING_UP: u8 = 2;
const REPLUG: u8 = 3;
const WAIT: u8 = 4;

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    // One more card stays out of it all, to show in the end that the fabric still works.
    let mut subnet = Subnet::unmanaged(CARDS as u16 + 1);
    let witness = subnet.ids[CARDS];
    subnet.fabric.pull(subnet.now, witness, PORT);
    subnet.start_manager();
    let interceptor = Interceptor::new(&mut subnet.fabric);
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(WAIT + 1) else { break };
        let card = input.usize(..CARDS);
        match step {
            MAD => {
                let (from, to) = (subnet.card(card).info.lid, Lid(input.u16(..)));
                subnet.card(card).to_send.push_back(management(from, to, input.piece()));
            }
            PACKET => subnet.card(card).to_send.push_back(input.piece()),
            SPOIL_BRING_UP => {
                interceptor.arm(input.u8(..));
                subnet.start_manager();
                if let Some((sender, mut packet)) = interceptor.take() {
                    input.damage(&mut packet);
                    let card = if let Sender::Adapter(id, _) = sender { id.index() } else { card };
                    subnet.card(card).to_send.push_back(packet);
                }
            }
            REPLUG => {
                subnet.fabric.pull(subnet.now, subnet.ids[card], PORT);
                subnet.settle();
                subnet.fabric.plug(subnet.now, subnet.ids[card], PORT).unwrap();
            }
            _ => subnet.run_for(input.pause() / 8),
        }
        subnet.settle();
    }
    let is_deep = interceptor.packets() > 1;
    subnet.fabric.plug(subnet.now, witness, PORT).unwrap();
    subnet.start_manager();
    subnet.run_for(Duration::from_secs(5));
    assert_eq!(subnet.card(CARDS).info.state, PortState::ACTIVE);
    is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let to_switch = |mad: &Vec<u8>| piece(&[MAD, 0, 0, 1], mad);
    let requests = [Method::GET, Method::SET].map(requests).concat();
    let mut seeds: Vec<Vec<u8>> =
        requests.iter().map(|mads| mads.iter().flat_map(to_switch).collect()).collect();

    let gid = |card: u64| Gid::new(Gid::DEFAULT_PREFIX, Guid(0x100 + card));
    let join_state = JoinState::FULL_MEMBER;
    let member = MemberRecord { group: BROADCAST, port: gid(0), join_state, ..Default::default() };
    let mut new_group = member;
    new_group.group.0[15] = 1;
    let path = PathRecord { source_gid: gid(0), destination_gid: gid(1), ..Default::default() };
    let asked = [
        sa::request(Method::SET, sa::MEMBER_RECORD, TO_JOIN.bits(), member.to_bytes()),
        sa::request(Method::SET, sa::MEMBER_RECORD, 0x1_70c7, new_group.to_bytes()),
        sa::request(Method::GET, sa::PATH_RECORD, 0xc, path.to_bytes()),
        sa::request(Method::DELETE, sa::MEMBER_RECORD, TO_JOIN.bits(), member.to_bytes()),
    ];
    seeds.push(asked.iter().flat_map(|mad| to_switch(&mad.to_bytes().to_vec())).collect());
    let data = |to| piece(&[PACKET, 0], &datagram(Lid(2), to, DATA_QPN, b"data"));
    let joined = to_switch(&asked[0].to_bytes().to_vec());
    seeds.push([joined, data(Lid(3)), data(Lid::FIRST_MULTICAST), vec![REPLUG, 0]].concat());
    let spoil =
        |skipped| [&[SPOIL_BRING_UP, 0, skipped][..], &one_edit(108, 3), &[WAIT, 0, 14]].concat();
    seeds.extend((0..24).map(spoil));
    seeds
}
