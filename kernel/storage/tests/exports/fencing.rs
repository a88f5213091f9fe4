//! What a reservation and write protection forbid to other transports and exports.

use bareib_platform::Report;
use bareib_storage::{Fence, IoError, Operation, Reservation};

use crate::rig::{Rig, config, drive, extent, write};

fn fence(is_exclusive: Option<bool>, is_write_protected: bool) -> Fence {
    let mut fence = Fence::default();
    let description = Report::new("by a test");
    fence.reservation = is_exclusive.map(|is_exclusive| Reservation { is_exclusive, description });
    fence.is_write_protected = is_write_protected;
    fence
}

#[test]
fn a_fence_binds_nbd_and_a_twin_but_no_other_disk() {
    let mut rig = Rig::new(&config(&["serial:S/1", "nvme0,ro", "serial:S/3"]), [drive("S")]);
    let (nbd, twin, other) = (rig.attach_nbd(2), rig.attach(1).unwrap(), rig.attach(2).unwrap());
    let (id, read) = (nbd.export(), Operation::Read(extent(0, 1)));
    for (fence, on_read, on_write) in [
        (fence(Some(true), false), Err(IoError::Reserved), Err(IoError::Reserved)),
        (fence(Some(false), false), Ok(()), Err(IoError::Reserved)),
        (fence(None, true), Ok(()), Err(IoError::Protected)),
        (fence(None, false), Ok(()), Ok(())),
    ] {
        rig.storage.set_fence(id, &fence);
        let mut run = |client, operation| rig.run(client, operation, &[]).map(drop);
        assert_eq!([run(&nbd, read), run(&twin, read)], [on_read; 2]);
        assert_eq!(run(&nbd, write(0, 1)), on_write);
        assert_eq!(run(&nbd, Operation::Deallocate(extent(0, 1))), on_write);
        assert_eq!([run(&nbd, Operation::Flush), run(&other, write(0, 1))], [Ok(()); 2]);
    }
}

#[test]
fn a_write_that_was_waiting_when_the_fence_went_up_is_stopped() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach_nbd(2);
    rig.submit(&client, write(0, 1), &[]);
    rig.storage.set_fence(client.export(), &fence(Some(false), false));
    assert_eq!((rig.finish(&client), rig.drives[0].seen.len()), (Err(IoError::Reserved), 0));
}

#[test]
fn the_log_has_the_last_state_however_fast_it_changes() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let (id, mut lines) = (rig.storage.exports()[0].id(), Vec::new());
    for round in 0..101 {
        rig.storage.set_fence(id, &fence((round % 2 == 0).then_some(true), round == 100));
        lines.extend(rig.log());
    }
    assert_eq!(lines, ["0: reserved: by a test", "0: not reserved"].repeat(4));
    rig.now = rig.storage.poll_at().unwrap();
    assert_eq!(rig.log(), ["0: write-protected, reserved: by a test"]);
    assert_eq!(rig.storage.poll_at(), None);
}
