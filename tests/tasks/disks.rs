//! Block I/O.

use std::time::Duration;

use bareib_app::tasks::Error;
use bareib_simulation::World;
use bareib_storage::IoError;

use crate::run;

const EXPORT: &str = "allow=10.0.0.0/24 export.data=serial:DATA";

#[test]
fn a_long_range_comes_back_and_a_bad_one_changes_nothing() {
    run(&mut World::default(), EXPORT, |tasks| {
        let disk = tasks.disk("data").unwrap();
        async move {
            let data = Vec::from_iter((0..300 << 10).map(|it: u32| (it % 251) as u8));
            let (info, mut back) = (disk.info().await, vec![0; data.len()]);
            let start = info.blocks * info.block_bytes as u64 - data.len() as u64;
            disk.write(start, &data).await.unwrap();
            disk.flush().await.unwrap();
            assert_eq!(disk.write(start + 4096, &back).await, Err(IoError::OutOfRange.into()));
            assert_eq!(disk.write(start + 1, &back[..4096]).await, Err(Error::Misaligned));
            assert_eq!(disk.read(start, &mut back[..100]).await, Err(Error::Misaligned));
            disk.read(start, &mut back).await.unwrap();
            assert!(back == data);
        }
    });
}

#[test]
fn more_tasks_than_the_queue_holds_are_served_and_dropped_reads_leak_nothing() {
    run(&mut World::default(), EXPORT, |tasks| {
        let (disk, handle) = (tasks.disk("data").unwrap(), tasks.handle());
        for task in 0..200 {
            let write = async move {
                disk.write(u64::from(task) * 4096, &[task; 4096]).await.unwrap();
            };
            tasks.spawn("write", write).unwrap();
        }
        async move {
            let mut block = [0; 4096];
            for _ in 0..1000 {
                _ = embassy_futures::poll_once(disk.read(0, &mut block));
                handle.sleep(Duration::ZERO).await;
            }
            for task in 0..200 {
                disk.read(u64::from(task) * 4096, &mut block).await.unwrap();
                assert!(block == [task; 4096]);
            }
        }
    });
}
