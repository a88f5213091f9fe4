//! Data on its way to and from a healthy drive.

use std::time::Duration;

use bareib_drive::{Namespace, Profile};
use bareib_platform::{BlockDevice, BlockError, BlockOperation, DriveState};

use crate::lab::{Lab, SECOND, extent, profile, read, write};

#[test]
fn every_kind_of_drive_keeps_what_it_is_given_at_any_offset_and_length() {
    const DISK_BYTES: usize = 512 << 10;
    const BUFFER_BYTES: usize = 136 << 10;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lab = Lab::new(Profile::random(&mut random, DISK_BYTES as u64), seed);
        lab.await_state(DriveState::Ready);
        let disk = lab.driver.disks()[0].clone();
        let (mut expected, mut buffer) = (vec![0; DISK_BYTES], lab.buffer(BUFFER_BYTES, 0));
        for _ in 0..60 {
            let (kind, fua, may_deallocate) = (random.usize(..6), random.bool(), random.bool());
            let limit = [disk.max_zero_blocks, disk.max_deallocate_blocks].get(kind).copied();
            let limit = limit.unwrap_or(disk.max_transfer_blocks).min(disk.blocks);
            if limit == 0 {
                continue;
            }
            let blocks =
                [limit, random.u64(1..=limit), random.u64(1..=limit.min(17))][random.usize(..3)];
            let extent = extent(random.u64(..=disk.blocks - blocks), blocks);
            let (bytes, offset) = (blocks as usize * disk.block_bytes, 512 * random.usize(..16));
            let part = &mut expected[extent.start.0 as usize * disk.block_bytes..][..bytes];
            random.fill(buffer.as_mut().unwrap());
            let mut image = buffer.as_ref().unwrap().to_vec();
            let operation = match kind {
                0 => BlockOperation::WriteZeroes { extent, fua, may_deallocate },
                1 => BlockOperation::Deallocate(extent),
                2 | 3 => BlockOperation::Write { extent, fua },
                _ => BlockOperation::Read(extent),
            };
            match kind {
                0 | 1 => part.fill(0),
                2 | 3 => part.copy_from_slice(&image[offset..][..bytes]),
                _ => image[offset..][..bytes].copy_from_slice(part),
            }
            lab.submit_at(7, operation, buffer, offset);
            let start = lab.now();
            let completion = lab.finish();
            assert!(lab.now() - start < SECOND / 100, "seed {seed}: an interrupt is missing");
            buffer = completion.buffer;
            assert_eq!((completion.tag, completion.result), (7, Ok(())), "seed {seed}");
            assert!(**buffer.as_ref().unwrap() == image, "seed {seed}: {operation:?}");
        }
        assert!(lab.drive().contents(disk.namespace.0, 0, DISK_BYTES) == expected, "seed {seed}");
    }
}

#[test]
fn blocks_beyond_32_bits_are_not_taken_for_others() {
    let mut lab = Lab::started(profile(|it| it.namespaces = vec![Namespace::new(1, 8 << 40, 512)]));
    let last = lab.driver.disks()[0].blocks - 1;
    assert_eq!(lab.run(write(last - 1, 2)), Ok(()));
    assert_eq!(lab.run(BlockOperation::Deallocate(extent(last - 1, 1))), Ok(()));
    assert_eq!(lab.drive().contents(1, (last - 1) * 512, 1024), [[0; 512], [1; 512]].concat());
}

#[test]
fn a_queue_is_filled_to_the_drives_limit_and_never_past_it() {
    for (entries, depth) in [(2, 1), (5, 4), (64, 63), (257, 256), (65536, 256)] {
        let mut lab = Lab::started(profile(|it| it.max_queue_entries = entries));
        let mut buffers: Vec<_> = (0..depth + 1).map(|_| lab.buffer(512, 0)).collect();
        let mut order = Vec::new();
        for tag in 0..3000 {
            lab.run_until(|lab| lab.driver.has_room());
            order.extend(lab.completions.iter().map(|done| (done.tag, done.result)));
            buffers.extend(lab.completions.drain(..).map(|done| done.buffer));
            lab.submit_at(tag, read(tag.into(), 1), buffers.pop().unwrap(), 0);
        }
        lab.run_for(SECOND);
        order.extend(lab.completions.iter().map(|done| (done.tag, done.result)));
        assert_eq!(order.is_sorted_by_key(|&(tag, _)| tag), depth == 1);
        order.sort_by_key(|&(tag, _)| tag);
        assert!(order.into_iter().eq((0..3000).map(|tag| (tag, Ok(())))));
        let counters = lab.drive().counters().clone();
        assert_eq!((counters.deepest_queue, counters.full_completion_queues), (depth, 0));
    }
}

#[test]
fn a_batch_costs_one_register_write_and_a_busy_driver_seldom_writes_the_head() {
    let mut lab = Lab::started(profile(|it| it.latency = Duration::ZERO..=Duration::ZERO));
    let before = lab.drive().counters().clone();
    for _ in 0..100 {
        (0..32).for_each(|tag| lab.submit_at(tag, BlockOperation::Flush, None, 0));
        lab.driver.ring();
        lab.machine.poll_drives();
        lab.machine.subnet().advance_to(lab.now() + SECOND / 10);
        lab.driver.poll(lab.now());
        assert_eq!(std::iter::from_fn(|| lab.driver.next_completion()).count(), 32);
        lab.driver.ring();
    }
    let after = lab.drive().counters().clone();
    assert_eq!(after.register_reads, before.register_reads);
    assert_eq!(after.register_writes - before.register_writes, 100 + 6);
    assert_eq!((after.flushes, after.full_completion_queues), (3200, 0));
}

#[test]
fn a_flush_and_a_fua_write_outlast_a_power_cut_and_a_plain_write_need_not() {
    let mut lab = Lab::started(Profile::default());
    let zeroes =
        BlockOperation::WriteZeroes { extent: extent(0, 8), fua: true, may_deallocate: true };
    let fua_write = BlockOperation::Write { extent: extent(16, 8), fua: true };
    for operation in
        [write(0, 8), write(8, 8), BlockOperation::Flush, zeroes, fua_write, write(24, 8)]
    {
        assert_eq!(lab.run(operation), Ok(()));
    }
    lab.drive().cut_power();
    let contents = lab.drive().contents(1, 0, 4 * 4096);
    assert_eq!(contents[..3 * 4096], [[0; 4096], [1; 4096], [1; 4096]].concat());
    assert_ne!(contents[3 * 4096..], [1; 4096]);
    assert_eq!(lab.drive().counters().deallocations, 1);
}

#[test]
fn a_request_beyond_a_limit_never_reaches_the_drive() {
    let mut lab = Lab::started(profile(|it| it.has_deallocate = false));
    let zeroes =
        BlockOperation::WriteZeroes { extent: extent(0, 65537), fua: false, may_deallocate: false };
    let deallocate = BlockOperation::Deallocate(extent(0, 1));
    for operation in
        [write(0, 0), write(0, 257), write(1 << 21, 1), read(u64::MAX, 2), zeroes, deallocate]
    {
        assert_eq!(lab.run(operation), Err(BlockError::Device));
    }
    assert_eq!(lab.driver.counters().nvme_commands, 0);
}
