//! Data, and who owns the memory that it moves through.

use bareib_connectx::Fault;
use bareib_fabric::{Impairment, PacketClass};
use bareib_rdma::{ControlError, Memory};

use super::*;
use crate::{CONNECTED, DATAGRAM};

#[test]
fn writes_and_reads_move_exactly_their_range_also_under_loss() {
    for (mode, loss) in [(CONNECTED, 0.0), (DATAGRAM, 0.02)] {
        let (mut world, [a, b]) = sides([mode; 2]);
        let (near, far) = a.connect(&mut world, &b);
        world.subnet.fabric().impair(Impairment::of(PacketClass::Rc).losing(loss, 1)).unwrap();
        let (ours, mut theirs) = (a.fill(&mut world, 0, 1), b.fill(&mut world, 0, 2));
        let mut fetched = a.contents(&mut world, 1);
        let remote = b.open(&mut world, (0, &far), REGION_BYTES, Access::all());

        // More reads than a card has under way at once, each of what the write before has left.
        let mut random = fastrand::Rng::with_seed(3);
        let sizes = [0, 1, 3, 2047, 2048, 2049, 4096, 4097, 30_001, 60_000];
        for (slice, bytes) in (0..DEPTH / 2).zip(sizes.into_iter().cycle()) {
            let [from, to] = [(); 2].map(|()| (slice << 16) + random.usize(..5000));
            let write = Operation::Write(remote.offset(to));
            let read = Operation::Read(remote.offset(to));
            let mut rdma = a.rdma(&mut world);
            rdma.post(&near, Work::new(write, a.regions[0], from..from + bytes)).unwrap();
            let work = Work::new(read, a.regions[1], from..from + bytes + 1);
            rdma.post(&near, work.tagged(slice as u32)).unwrap();
            theirs[to..][..bytes].copy_from_slice(&ours[from..][..bytes]);
            fetched[from..][..=bytes].copy_from_slice(&theirs[to..][..=bytes]);
        }
        assert_eq!(a.rdma(&mut world).send_room(&near), 0);
        for slice in 0..DEPTH as u32 / 2 {
            let [write, read] = [(); 2].map(|()| a.finished(&mut world, &near));
            assert_eq!(write.result, Ok(write.work.range.len()));
            assert_eq!((read.work.tag, read.result), (slice, Ok(read.work.range.len())));
        }
        assert!(b.contents(&mut world, 0) == theirs && a.contents(&mut world, 1) == fetched);
    }
}

#[test]
fn a_message_waits_for_its_receive_and_one_that_is_too_long_ends_the_connection() {
    let (mut world, [a, mut b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let sent = a.fill(&mut world, 0, 1);
    a.rdma(&mut world).post(&near, Work::new(Operation::Send, a.regions[0], 5..105)).unwrap();
    world.run_for(SECOND / 20);
    b.offer(&mut world, &far);
    let Finished { work, result } = b.finished(&mut world, &far);
    assert_eq!((result, &work.memory.into_buffer().unwrap()[..100]), (Ok(100), &sent[5..105]));
    assert_eq!(a.finished(&mut world, &near).result, Ok(100));

    b.offer(&mut world, &far);
    assert_eq!(a.run(&mut world, &near, Operation::Send, BUFFER_BYTES + 1), Err(WorkError::Remote));
    assert_eq!(b.finished(&mut world, &far).result, Err(WorkError::Length));
    b.closure(&mut world, far);
}

#[test]
fn work_that_does_not_fit_is_given_back_with_its_buffer() {
    let (mut world, [mut a, b]) = sides([""; 2]);
    let (near, _far) = a.connect(&mut world, &b);
    let backwards = std::ops::Range { start: 9, end: 3 };
    for (operation, range) in [
        (Operation::Send, 0..BUFFER_BYTES + 1),
        (Operation::Send, backwards),
        (Operation::Send, usize::MAX - 1..usize::MAX),
        (Operation::Receive, 0..0),
    ] {
        let work = Work::new(operation, a.buffers.pop().unwrap(), range);
        let refused = a.rdma(&mut world).post(&near, work).unwrap_err();
        assert!(matches!(refused.memory, Memory::Buffer(_)));
    }
    let unknown = Work::new(Operation::Send, RegionId(9), 0..1);
    assert!(a.rdma(&mut world).post(&near, unknown).is_err());
    (0..DEPTH).for_each(|_| a.offer(&mut world, &near));
    let surplus = Work::new(Operation::Receive, a.regions[0], 0..1);
    assert!(a.rdma(&mut world).post(&near, surplus).is_err());
}

#[test]
fn a_region_is_lent_only_while_the_card_cannot_reach_it() {
    let (mut world, [a, b]) = sides([""; 2]);
    let (near, far) = a.connect(&mut world, &b);
    let mut rdma = b.rdma(&mut world);
    let too_large = rdma.open_region(b.regions[0], &far, REGION_BYTES + 1, Access::WRITE);
    assert_eq!(too_large, Err(ControlError::Invalid));
    rdma.post(&far, Work::new(Operation::Receive, b.regions[1], 0..8)).unwrap();
    assert!(rdma.region_mut(b.regions[1]).is_none());

    let remote = b.open(&mut world, (0, &far), 8, Access::WRITE);
    let written = a.fill(&mut world, 0, 1);
    assert_eq!(a.run(&mut world, &near, Operation::Write(remote), 8), Ok(8));
    let mut rdma = b.rdma(&mut world);
    assert_eq!(rdma.open_region(b.regions[0], &far, 8, Access::READ), Err(ControlError::Busy));
    assert_eq!(rdma.peek_region(b.regions[0], 7), Some(written[7]));
    assert_eq!(rdma.peek_region(b.regions[0], REGION_BYTES), None);

    rdma.close(&far);
    assert!(b.regions.iter().all(|&region| rdma.region_mut(region).is_none()));
    let far = rdma.release(far).unwrap_err();
    assert_eq!(b.finished(&mut world, &far).result, Err(WorkError::Flushed));
    b.closure(&mut world, far);
    assert!(b.regions.iter().all(|&region| b.rdma(&mut world).region_mut(region).is_some()));
}

#[test]
fn a_failed_card_gives_back_all_work_and_regions_and_serves_again() {
    let (mut world, [a, mut b]) = sides([""; 2]);
    for _ in 0..2 {
        let (near, far) = a.connect(&mut world, &b);
        let remote = b.open(&mut world, (0, &far), 8, Access::WRITE);
        assert_eq!(a.run(&mut world, &near, Operation::Write(remote), 8), Ok(8));
        (0..3).for_each(|_| b.offer(&mut world, &far));
        world[b.host].inject(Fault::FirmwareError);
        for _ in 0..3 {
            assert_eq!(b.finished(&mut world, &far).result, Err(WorkError::Flushed));
        }
        assert_eq!(b.closure(&mut world, far), Closure::Broken);
        assert!(b.rdma(&mut world).region_mut(b.regions[0]).is_some());
        assert!(a.run(&mut world, &near, Operation::Write(remote), 8).is_err());
        a.closure(&mut world, near);
        world.await_links();
        world.run_for(20 * SECOND);
    }
}
