//! What a peer cannot reach.

use bareib_infiniband::wire::cm::{self, RejectReason, Request};
use bareib_infiniband::wire::mad::Mad;
use bareib_infiniband::wire::sa::PATH_RECORD;
use bareib_rdma::{RemoteAddress, RemoteKey};
use bareib_simulation::{Peer, Treatment, management_datagram};

use super::*;
use crate::DATAGRAM;

const OPEN_BYTES: usize = 5000;
/// The driver's keys for all memory come before those of regions: its own, and one for each connection.
const LOCAL_KEYS: u32 = 1 + CONNECTIONS as u32;

type Operate = fn(RemoteMemory) -> Operation;

fn local_keys(first_region: RemoteMemory) -> impl Iterator<Item = RemoteKey> {
    (1..=LOCAL_KEYS).map(move |back| RemoteKey(((first_region.key.0 >> 8) - back) << 8))
}

#[test]
fn a_request_beyond_what_was_opened_reaches_nothing_and_ends_only_its_own_connection() {
    let (mut world, [a, b, c]) = sides([""; 3]);
    let (bystander, its_far_end) = c.connect(&mut world, &b);
    let secrets = [b.fill(&mut world, 0, 1), b.fill(&mut world, 1, 2)];
    let others = b.open(&mut world, (1, &its_far_end), OPEN_BYTES, Access::all());
    let (ours, bus_address) = (a.fill(&mut world, 0, 3), RemoteAddress(b.buffers[0].address().0));
    let buffer = b.buffers[0].to_vec();

    let mut previous = RemoteMemory::default();
    let operations: [(Operate, Access); 2] =
        [(Operation::Write, Access::WRITE), (Operation::Read, Access::READ)];
    for (operate, access) in operations {
        for case in 0..7 + LOCAL_KEYS as usize {
            let (near, far) = a.connect(&mut world, &b);
            let granted = if case == 0 { access.complement() } else { access };
            let own = b.open(&mut world, (0, &far), OPEN_BYTES, granted);
            let remote = match case {
                0 => own,
                1 => previous,
                2 => RemoteMemory { key: RemoteKey(0xdead_beef), ..own },
                3 => own.offset(OPEN_BYTES - 99),
                4 => own.offset(usize::MAX),
                5 => others,
                6 => {
                    b.contents(&mut world, 0);
                    own
                }
                _ => RemoteMemory {
                    address: bus_address,
                    key: local_keys(own).nth(case - 7).unwrap(),
                },
            };
            previous = own;
            let outcome = a.run(&mut world, &near, operate(remote), 100);
            assert_eq!(outcome, Err(WorkError::RemoteAccess), "{access:?}, case {case}");
            b.closure(&mut world, far);
            a.closure(&mut world, near);
            assert!(b.contents(&mut world, 0) == secrets[0] && a.contents(&mut world, 0) == ours);
        }
    }
    assert_eq!(b.buffers[0][..], buffer);
    assert_eq!(c.run(&mut world, &bystander, Operation::Read(others), OPEN_BYTES), Ok(OPEN_BYTES));
    assert_eq!(c.contents(&mut world, 0)[..OPEN_BYTES], secrets[1][..OPEN_BYTES]);
    assert_eq!(world[b.host].count("failures"), 0);
    world.ping(a.host, b.host, 56);
}

#[test]
fn an_ipoib_connection_takes_no_rdma_whatever_its_key() {
    let (mut world, [a, b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let open = b.open(&mut world, (0, &far), OPEN_BYTES, Access::all());
    let (address, buffer) = (RemoteAddress(b.buffers[0].address().0), b.buffers[0].to_vec());
    world.ping(a.host, b.host, 56);

    let mut peer = Peer::join_for_rdma(&mut world);
    for remote in local_keys(open).map(|key| RemoteMemory { address, key }).chain([open]) {
        let qp = peer.connect(&mut world, b.host);
        let outcome = peer.write(&mut world, qp, remote, &[0xee; 100]);
        assert!(matches!(outcome, Err(WorkError::Remote | WorkError::RemoteAccess)), "{outcome:?}");
    }
    assert_eq!(a.run(&mut world, &near, Operation::Read(open), 100), Ok(100));
    assert_eq!(
        (&a.contents(&mut world, 0)[..100], &b.buffers[0][..]),
        (&[0; 100][..], &buffer[..])
    );
    world.ping(a.host, b.host, 56);
    assert_eq!(world[a.host].count("cm_broken"), 0);
}

#[test]
fn a_request_counts_only_if_its_source_address_leads_back_to_its_sender() {
    const SOURCE: usize = 16;
    let (mut world, [liar, b, trusted]) = sides([DATAGRAM; 3]);
    let trusted_gid = world[trusted.host].link_info().hardware.gid;
    let claims = [
        ([10, 0, 0, 3], None),
        ([10, 0, 0, 3], Some(trusted_gid)),
        ([10, 0, 0, 1], Some(trusted_gid)),
        ([10, 0, 0, 99], None),
        ([10, 9, 9, 9], None),
        ([10, 0, 0, 2], None),
        ([0; 4], None),
    ];
    for (source, gid) in claims {
        world.tap::<()>(move |packet, _| {
            let Some(mad) = management_datagram(packet).filter(|it| it.attribute == cm::REQUEST)
            else {
                return Treatment::Pass;
            };
            let mut request = Request::from_bytes(&mad.data);
            request.private_data[SOURCE..][..4].copy_from_slice(&source);
            request.local_gid = gid.unwrap_or(request.local_gid);
            Treatment::Replace(Mad { data: request.to_bytes(), ..mad }.to_bytes().to_vec())
        });
        let server = b.address(&world);
        let near = liar.ask(&mut world, server);
        let closure = liar.closure(&mut world, near);
        assert_eq!(closure, Closure::Rejected(RejectReason::INVALID_GID), "{source:?}");
        assert_eq!(b.rdma(&mut world).next_request(b.pool), None);
    }
    assert!(world[b.host].count("rdma_false_claims") >= claims.len() as u64);
    world.watch(|_| None::<()>);
    let _ends = trusted.connect(&mut world, &b);
}

#[test]
fn repeats_of_a_request_whose_address_is_being_looked_up_take_no_further_place() {
    let (mut world, [a, b]) = sides([DATAGRAM; 2]);
    let server = b.address(&world);
    let asker = world[b.host].link_info().lid;
    let requests = world.tap(move |packet, note| match management_datagram(packet) {
        Some(mad) if mad.attribute == PATH_RECORD && packet.lrh.source == asker => Treatment::Drop,
        Some(mad) if mad.attribute == cm::REQUEST => {
            note(());
            Treatment::Repeat
        }
        _ => Treatment::Pass,
    });
    let _near = a.ask(&mut world, server);
    world.run_for(2 * crate::SECOND);
    assert!(requests.try_iter().count() > 2);
    assert_eq!(world[b.host].count("rdma_requests_dropped"), 0);
}
