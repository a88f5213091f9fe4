//! Gather lists, immediate data, atomics and datagrams.

use bareib_rdma::QKey;

use super::*;

#[test]
fn a_list_is_one_message_and_its_pieces_come_back_in_order() {
    let (mut world, [a, mut b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let ours = a.fill(&mut world, 0, 1);
    // The first would fit inline, and the second would not.
    for ranges in [[900..910, 5..8, 70..71], [9000..11_000, 5..8, 70..1070]] {
        b.offer(&mut world, &far);
        let pieces = ranges.clone().map(|range| Work::new(Operation::Send, a.regions[0], range));
        a.rdma(&mut world).post_list(&near, pieces).unwrap();
        for range in &ranges {
            let Finished { work, result } = a.finished(&mut world, &near);
            assert_eq!((&work.range, result), (range, Ok(range.len())));
        }
        let Finished { work, result } = b.finished(&mut world, &far);
        let message = &work.memory.into_buffer().unwrap()[..result.unwrap()];
        assert!(message == ranges.map(|range| &ours[range]).concat());
    }
    let too_many = [(); 20].map(|()| Work::new(Operation::Send, a.regions[0], 0..1000));
    assert!(a.rdma(&mut world).post_list(&near, too_many).is_err());
    assert_eq!(a.rdma(&mut world).send_room(&near), DEPTH);
}

#[test]
fn immediate_data_comes_with_a_receive() {
    let (mut world, [a, mut b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let (ours, remote) =
        (a.fill(&mut world, 0, 1), b.open(&mut world, (0, &far), 500, Access::WRITE));
    for (operation, immediate) in [
        (Operation::Send, Some(0x0102_0304)),
        (Operation::Write(remote), Some(7)),
        (Operation::Send, None),
    ] {
        b.offer(&mut world, &far);
        let mut work = Work::new(operation, a.regions[0], 0..500);
        work.immediate = immediate;
        a.rdma(&mut world).post(&near, work).unwrap();
        assert_eq!(b.finished(&mut world, &far).work.immediate, immediate);
    }
    assert!(b.contents(&mut world, 0)[..500] == ours[..500]);
}

#[test]
fn atomics_change_a_number_and_tell_what_it_was_where_that_is_allowed() {
    let (mut world, [a, b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let remote = b.open(&mut world, (0, &far), 64, Access::ATOMIC).offset(8);
    let swap = |expected, new| Operation::CompareSwap {
        address: remote.address,
        key: remote.key,
        expected,
        new,
    };
    for (operation, was) in [
        (Operation::FetchAdd(remote, 5), 0),
        (swap(4, 9), 5),
        (swap(5, 70), 5),
        (Operation::FetchAdd(remote, 1), 70),
    ] {
        assert_eq!(a.run(&mut world, &near, operation, 8), Ok(8));
        assert_eq!(a.contents(&mut world, 0)[..8], u64::to_ne_bytes(was));
    }
    assert_eq!(b.contents(&mut world, 0)[8..16], 71_u64.to_ne_bytes());

    let remote = b.open(&mut world, (0, &far), 64, Access::READ | Access::WRITE);
    assert_eq!(
        a.run(&mut world, &near, Operation::FetchAdd(remote, 1), 8),
        Err(WorkError::RemoteAccess)
    );
    assert_eq!(b.contents(&mut world, 0)[..8], [0; 8]);
}

#[test]
fn a_datagram_names_its_sender_who_can_be_answered() {
    const KEY: QKey = QKey(0x1234);
    let (mut world, [mut a, mut b]) = sides([""; 2]);
    let reserve = |side: &Side, world: &mut World| {
        let connection = side.rdma(world).reserve(side.pool).unwrap();
        let end = side.wait(world, |rdma| rdma.own_end(&connection));
        (connection, end)
    };
    let [(near, near_end), (far, mut far_end)] = [&a, &b].map(|side| reserve(side, &mut world));
    far_end.transport = bareib_rdma::Transport::Datagram(KEY);
    let address = b.address(&world).ip();
    a.rdma(&mut world).join(&near, address, far_end);
    b.rdma(&mut world).open_for_datagrams(&far, KEY);
    a.await_established(&mut world, &near);
    b.await_established(&mut world, &far);
    a.offer(&mut world, &near);
    b.offer(&mut world, &far);

    let ours = a.fill(&mut world, 0, 1);
    assert_eq!(a.run(&mut world, &near, Operation::Send, 1000), Ok(1000));
    let Finished { work, result } = b.finished(&mut world, &far);
    assert_eq!(work.peer.map(|peer| (peer.lid, peer.qpn)), Some((near_end.lid, near_end.qpn)));
    let mut answer = Work::new(Operation::Send, work.memory, 40..result.unwrap());
    answer.peer = work.peer;
    b.rdma(&mut world).post(&far, answer).unwrap();
    let Finished { work, result } = a.finished(&mut world, &near);
    assert!(work.memory.into_buffer().unwrap()[40..result.unwrap()] == ours[..1000]);
}
