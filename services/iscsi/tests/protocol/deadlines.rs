//! Initiators that are slow, stalled or idle.

use std::time::Duration;

use crate::rig::{Client, Rig};
use bareib_initiator::{Login, Net, Pdu, cdb};

/// Calls `act` every second, and returns the seconds until the target lets go and its reason.
fn lifetime(
    mut rig: Rig,
    mut client: Client,
    mut act: impl FnMut(&mut Rig, &mut Client),
) -> (u64, String) {
    let start = rig.now;
    while rig.counters().iscsi_timeouts == 0 {
        assert!(rig.now - start < Duration::from_secs(100), "it is never dropped");
        act(&mut rig, &mut client);
        client.push(&mut rig).unwrap();
        rig.run_for(Duration::from_secs(1));
    }
    rig.assert_empty();
    ((rig.now - start).as_secs(), rig.log.trim_end().rsplit(" to ").next().unwrap().into())
}

#[test]
fn an_endless_login_is_dropped() {
    let mut rig = Rig::new();
    let client = rig.dial();
    let more = |_: &mut Rig, client: &mut Client| _ = client.send(Pdu::login(0x44, ""));
    assert_eq!(lifetime(rig, client, more), (16, "log in".into()));
}

#[test]
fn an_idle_discovery_is_dropped() {
    let mut rig = Rig::new();
    let client = rig.log_in(Login { export: None, ..Login::to("") }).unwrap();
    assert_eq!(lifetime(rig, client, |_, _| {}), (31, "finish its discovery".into()));
}

#[test]
fn a_trickle_does_not_finish_a_pdu() {
    let mut rig = Rig::new();
    let client = rig.open("");
    let trickle = |_: &mut Rig, client: &mut Client| client.unsent.push_back(0);
    assert_eq!(lifetime(rig, client, trickle), (31, "finish a PDU".into()));
}

#[test]
fn pings_and_empty_pdus_do_not_stand_for_data() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let r2t = client.ask(&mut rig, Pdu::command(0xa0, &cdb(0x8a, 0, 1), 512));
    let mut number = 0..;
    let stall = |_: &mut Rig, client: &mut Client| {
        client.send(Pdu::ping(&[]));
        let tags = [r2t.word(16), r2t.word(20)];
        client.send_raw(&Pdu::data_out(0, tags, number.next().unwrap(), 0, &[]));
    };
    assert_eq!(lifetime(rig, client, stall), (31, "send a command's data".into()));
}

#[test]
fn an_initiator_that_does_not_read_is_dropped() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    client.submit(&cdb(0x88, 0, 8192), &[], 4 << 20);
    let ping = |_: &mut Rig, client: &mut Client| _ = client.send(Pdu::ping(&[]));
    assert_eq!(lifetime(rig, client, ping), (31, "take a PDU".into()));
}

#[test]
fn an_idle_session_stays_for_as_long_as_it_answers_pings() {
    let mut rig = Rig::new();
    let mut client = rig.open("");
    let (hour, end) = (Duration::from_secs(3600), rig.now + Duration::from_secs(3600));
    rig.run_until(hour, |rig| client.pump(rig).is_err() || rig.now == end);
    client.read(&mut rig, 0, 512).good();
    assert_eq!(lifetime(rig, client, |_, _| {}), (61, "answer a ping".into()));
}

#[test]
fn a_slow_drive_is_not_held_against_the_initiator() {
    let mut rig = Rig::with(256 << 10, 0);
    let mut client = rig.open("");
    rig.drive.is_paused = true;
    for lba in 0..8 {
        client.submit(&cdb(0x8a, lba * 128, 128), &[1; 64 << 10], 0);
    }
    let end = rig.now + Duration::from_secs(200);
    rig.run_until(end - rig.now, |rig| client.pump(rig).is_err() || rig.now == end);
    rig.drive.is_paused = false;
    client.wait(&mut rig, |client| client.in_flight() == 0).unwrap();
    assert!(client.outcomes.iter().all(|outcome| outcome.status == 0));
}
