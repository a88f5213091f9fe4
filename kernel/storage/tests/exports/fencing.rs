//! What a reservation and write protection forbid to other transports and exports.

use bareib_storage::ReservationType::{ExclusiveAccess, WriteExclusive};
use bareib_storage::{
    Client, IoError, Operation, Registrant, ReservationNotice, ReservationType, Transports,
};

use crate::rig::{Rig, config, drive, extent, write};

/// A client of the first export that is registered with `key`.
fn registered(rig: &mut Rig, transport: Transports, key: u8) -> Client {
    let (id, address) = (rig.storage.exports()[0].id(), [10, 0, 0, key].into());
    let client = rig.storage.attach(id, transport, address).unwrap();
    let registrant = match transport {
        Transports::ISCSI => Registrant::iscsi("iqn.a,i,0x1".try_into().unwrap()),
        _ => Registrant::nvme([key; 16]),
    };
    rig.storage.set_registrant(&client, registrant);
    let outcome = rig.storage.change_reservations(&client, |it| it.register(key.into(), false));
    assert_eq!(outcome, Some(Ok(())));
    client
}

/// Makes `kind` the reservation of a client whose key is 1.
fn hold(rig: &mut Rig, client: &Client, kind: Option<ReservationType>) {
    rig.storage.change_reservations(client, |change| {
        change.release(1, change.table().kind()).unwrap();
        kind.into_iter().for_each(|kind| change.acquire(1, kind).unwrap());
    });
}

#[test]
fn a_fence_binds_nbd_and_a_twin_but_not_its_holder_or_another_disk() {
    let mut rig = Rig::new(&config(&["serial:S/1", "nvme0,ro", "serial:S/3"]), [drive("S")]);
    let holder = registered(&mut rig, Transports::NVME_TCP, 1);
    let (nbd, twin, other) = (rig.attach_nbd(2), rig.attach(1).unwrap(), rig.attach(2).unwrap());
    let (id, read) = (nbd.export(), Operation::Read(extent(0, 1)));
    for (kind, is_protected, on_read, on_write) in [
        (Some(ExclusiveAccess), false, Err(IoError::Reserved), Err(IoError::Reserved)),
        (Some(WriteExclusive), false, Ok(()), Err(IoError::Reserved)),
        (None, true, Ok(()), Err(IoError::Protected)),
        (None, false, Ok(()), Ok(())),
    ] {
        hold(&mut rig, &holder, kind);
        rig.storage.set_write_protection(id, is_protected);
        let mut run = |client, operation| rig.run(client, operation, &[]).map(drop);
        assert_eq!([run(&nbd, read), run(&twin, read)], [on_read; 2]);
        assert_eq!(run(&nbd, write(0, 1)), on_write);
        assert_eq!(run(&nbd, Operation::Deallocate(extent(0, 1))), on_write);
        assert_eq!([run(&nbd, Operation::Flush), run(&other, write(0, 1))], [Ok(()); 2]);
        assert_eq!(run(&holder, write(0, 1)).is_err(), is_protected);
    }
    rig.storage.set_registrant(&twin, Registrant::nvme([1; 16]));
    assert_eq!(rig.storage.change_reservations(&twin, |it| it.clear(1)), None);
}

#[test]
fn a_write_that_was_waiting_when_the_fence_went_up_is_stopped() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let holder = registered(&mut rig, Transports::NVME_TCP, 1);
    let strangers = [rig.attach_nbd(2), registered(&mut rig, Transports::ISCSI, 3)];
    strangers.iter().for_each(|client| rig.submit(client, write(0, 1), &[]));
    hold(&mut rig, &holder, Some(WriteExclusive));
    assert_eq!(strangers.map(|client| rig.finish(&client).map(drop)), [Err(IoError::Reserved); 2]);
    assert_eq!(rig.drives[0].seen, []);
}

#[test]
fn a_drain_after_a_preemption_waits_for_what_the_victim_has_on_the_drive() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let victim = registered(&mut rig, Transports::ISCSI, 1);
    let winner = registered(&mut rig, Transports::NVME_RDMA, 2);
    hold(&mut rig, &victim, Some(WriteExclusive));
    rig.drives[0].is_paused = true;
    rig.submit(&victim, write(0, 1), &[]);
    rig.storage.dispatch(rig.now, &mut rig.drives);

    let outcome =
        rig.storage.change_reservations(&winner, |it| it.preempt(2, 1, Some(WriteExclusive), true));
    assert_eq!(outcome, Some(Ok(())));
    let notices = std::iter::from_fn(|| rig.storage.next_reservation_notice(Transports::SCSI));
    let expected = [ReservationNotice::RegistrationPreempted, ReservationNotice::Abort];
    assert_eq!(Vec::from_iter(notices.map(|(.., notice)| notice)), expected);
    rig.storage.submit(rig.now, &winner, 0, Operation::Drain, None);
    rig.storage.dispatch(rig.now, &mut rig.drives);
    assert!(rig.storage.next_completion(&winner).is_none());

    rig.drives[0].is_paused = false;
    assert_eq!((rig.finish(&winner).map(drop), rig.drives[0].held.len()), (Ok(()), 0));
}

#[test]
fn the_log_has_the_last_state_however_fast_it_changes() {
    const RESERVED: &str =
        "reserved: exclusive access, key 0x1 of NVMe host 01010101010101010101010101010101";
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let (holder, mut lines) = (registered(&mut rig, Transports::NVME_TCP, 1), Vec::new());
    for round in 0..101 {
        hold(&mut rig, &holder, (round % 2 == 0).then_some(ExclusiveAccess));
        rig.storage.set_write_protection(holder.export(), round == 100);
        lines.extend(rig.log());
    }
    assert_eq!(lines, [&*format!("0: {RESERVED}"), "0: not reserved"].repeat(4));
    rig.now = rig.storage.poll_at().unwrap();
    assert_eq!(rig.log(), [format!("0: write-protected, {RESERVED}")]);
    assert_eq!(rig.storage.poll_at(), rig.next_health_reading());
}
