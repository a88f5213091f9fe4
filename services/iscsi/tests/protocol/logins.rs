//! Negotiation, CHAP and refusals.

use std::time::Duration;

use bareib_initiator::{Error, Login, Pdu, chap_response};
use bareib_sockets::StreamError;
use bareib_storage::Usage;

use crate::rig::{CHAP, CLIENTS, Client, MUTUAL_SECRET, Rig};

const DISCOVERY: Login<'_> =
    Login { export: None, isid: 0, expected_status: 0, chap: None, keys: "" };

fn names(export: &str) -> String {
    Login::to(export).names()
}

/// Sends `request`, which must end the login with nothing but the status that is returned.
#[track_caller]
fn refusal(rig: &mut Rig, mut client: Client, request: Pdu) -> u16 {
    let reply = client.ask(rig, request);
    assert_eq!((reply.kind(), &reply.data[..]), ([0x23, 0, 0], &[][..]));
    assert_eq!(client.receive(rig), Err(StreamError::Finished));
    assert_eq!(rig.storage.usage(), Usage::default());
    client.abort(rig);
    reply.login_status()
}

fn challenged(rig: &mut Rig, names: &str, algorithms: &str) -> (Client, Pdu) {
    let mut client = rig.dial();
    let reply = client.ask(rig, Pdu::login(0x81, &format!("{names} AuthMethod=SRP,CHAP")));
    assert_eq!((reply.header[1], &*reply.value("AuthMethod").unwrap()), (0, "CHAP"));
    let challenge = client.ask(rig, Pdu::login(0x81, &format!("CHAP_A={algorithms}")));
    assert_eq!(challenge.header[1], 0);
    (client, challenge)
}

#[test]
fn every_standard_key_gets_its_answer() {
    let dialogue = [
        ("HeaderDigest=X-a,CRC32C,None", "HeaderDigest=CRC32C"),
        ("DataDigest=MD5", "DataDigest=Reject"),
        ("MaxConnections=8", "MaxConnections=1"),
        ("InitialR2T=No ImmediateData=No", "InitialR2T=No ImmediateData=No"),
        ("FirstBurstLength=65536", "FirstBurstLength=4096"),
        ("MaxBurstLength=0x1000", "MaxBurstLength=4096"),
        ("MaxOutstandingR2T=16", "MaxOutstandingR2T=4"),
        (
            "DataPDUInOrder=No DataSequenceInOrder=no",
            "DataPDUInOrder=Yes DataSequenceInOrder=Reject",
        ),
        ("DefaultTime2Wait=2 DefaultTime2Retain=20", "DefaultTime2Wait=2 DefaultTime2Retain=0"),
        ("ErrorRecoveryLevel=2 InitiatorAlias=me", "ErrorRecoveryLevel=0"),
        ("IFMarker=Yes OFMarkInt=1~2", "IFMarker=No OFMarkInt=Reject"),
        ("TaskReporting=FastAbort,RFC3720", "TaskReporting=RFC3720"),
        ("iSCSIProtocolLevel=2 RDMAExtensions=Yes", "iSCSIProtocolLevel=1 RDMAExtensions=No"),
        ("X-a.b=1 SendTargets=All", "X-a.b=NotUnderstood SendTargets=Reject"),
        ("MaxRecvDataSegmentLength=512", "MaxRecvDataSegmentLength=262144"),
    ];
    let (offers, answers): (Vec<_>, Vec<_>) = dialogue.into_iter().unzip();
    let mut rig = Rig::new();
    let request = Pdu::login(0x87, &format!("{} {}", names("MY_RAM"), offers.join(" ")));
    let reply = rig.dial().ask(&mut rig, request.with(8, b"sixsix"));
    assert_eq!(reply.keys(), format!("TargetPortalGroupTag=1 {}", answers.join(" ")));
    assert_eq!((reply.kind(), reply.login_status()), ([0x23, 0x87, 0], 0));
    assert_eq!(&reply.header[8..14], b"sixsix");
    assert_eq!(reply.word(32).wrapping_sub(reply.word(28)), 126);

    let request = format!("{} MaxBurstLength=512 HeaderDigest=None", DISCOVERY.names());
    let reply = rig.dial().ask(&mut rig, Pdu::login(0x87, &request));
    let right = "TargetPortalGroupTag=1 MaxBurstLength=Irrelevant HeaderDigest=None \
        MaxRecvDataSegmentLength=262144";
    assert_eq!(reply.keys(), right);
}

#[test]
fn a_request_may_be_continued_at_any_byte() {
    let mut rig = Rig::new();
    let text = Pdu::login(0, &format!("{} MaxConnections=2", names("disk"))).data;
    for (first, second) in (0..=text.len()).map(|at| text.split_at(at)) {
        let mut client = rig.dial();
        let reply = client.ask(&mut rig, Pdu::login(0x44, "").with_data(first));
        assert_eq!((reply.kind(), reply.login_status(), reply.data.len()), ([0x23, 4, 0], 0, 0));
        let reply = client.ask(&mut rig, Pdu::login(0x87, "").with_data(second));
        assert_eq!((reply.header[1], &*reply.value("MaxConnections").unwrap()), (0x87, "1"));
        client.abort(&mut rig);
    }
}

#[test]
fn each_bad_login_gets_its_status() {
    let with = |flags, more: &str| Pdu::login(flags, &format!("{} {more}", names("disk")));
    let to = |export, flags| Pdu::login(flags, &names(export));
    let cases = [
        (to("none", 0x87), 0x0203),
        (to("private", 0x87), 0x0203),
        (to("nbd", 0x87), 0x0203),
        (to("absent", 0x87), 0x0301),
        (to("locked", 0x87), 0x0201),
        (to("locked", 0x04), 0x0201),
        (to("locked", 0x81), 0x0201),
        (to("locked", 0x83), 0x0201),
        (Pdu::login(0x83, &format!("{} AuthMethod=None", names("locked"))), 0x0201),
        (with(0x81, "AuthMethod=CHAP"), 0x0201),
        (Pdu::login(0x87, "SessionType=Discovery"), 0x0207),
        (Pdu::login(0x87, "InitiatorName=iqn.a"), 0x0207),
        (Pdu::login(0x87, "InitiatorName=iqn.\x1b[2J SessionType=Discovery"), 0x0200),
        (with(0x87, "SessionType=Other"), 0x0209),
        (with(0x87, "").with(3, &[1]), 0x0205),
        (with(0x87, "").with(15, &[1]), 0x020a),
        (with(0x8f, ""), 0x0200),
        (with(0x85, ""), 0x0200),
        (with(0x82, ""), 0x0200),
        (with(0xc7, ""), 0x0200),
        (with(0x87, "InitialR2T=No InitialR2T=Yes"), 0x0200),
        (with(0x87, "MaxRecvDataSegmentLength=511"), 0x0200),
        (with(0x87, "bare"), 0x0200),
        (with(0x87, "InitiatorName=iqn.a"), 0x0200),
        (with(0x87, "AuthMethod=None"), 0x0200),
        (with(0x81, "AuthMethod=None AuthMethod=CHAP"), 0x0200),
        (with(0x81, "AuthMethod=None CHAP_A=5"), 0x0200),
        (with(0x87, &"a=b ".repeat(1000)), 0x0200),
        (with(0x87, &format!("InitiatorAlias={}", "a".repeat(8192))), 0x0200),
    ];
    let (mut rig, count) = (Rig::new(), cases.len() as u64);
    for (request, status) in cases {
        let (client, keys) = (rig.dial(), request.keys());
        assert_eq!(refusal(&mut rig, client, request), status, "{keys}");
    }
    let counters = rig.counters();
    assert_eq!(counters.iscsi_logins_refused + counters.iscsi_authentication_failures, count);
    assert_eq!(rig.log.lines().count() as u64 + counters.iscsi_log_withheld, count);
    assert!(counters.iscsi_log_withheld > 0);
    let line = "iscsi: 10.0.0.2 (iqn.2026-12.local.test:client), export private: login refused: \
        the client's address is not allowed";
    assert_eq!(rig.log.lines().nth(1), Some(line));
}

#[test]
fn chap_works_both_ways_with_each_algorithm() {
    let mut rig = Rig::new();
    for (offer, chosen, bytes) in [("5,7", "5", 16), ("9,6", "6", 20), ("8,7,6,5", "7", 32)] {
        let (mut client, challenge) = challenged(&mut rig, &names("mutual"), offer);
        assert_eq!(challenge.value("CHAP_A").unwrap(), chosen);
        assert_eq!(challenge.value("CHAP_C").unwrap().len(), 2 + 2 * bytes);
        let proof = chap_response(&challenge, CHAP.1);
        let keys = format!("CHAP_N=other CHAP_R={proof} CHAP_I=0x11 CHAP_C=0bAQIDBA==");
        let reply = client.ask(&mut rig, Pdu::login(0x83, &keys));
        let ours = Pdu::login(0, &format!("CHAP_A={chosen} CHAP_I=17 CHAP_C=0x01020304"));
        let right = format!("CHAP_N=store CHAP_R={}", chap_response(&ours, MUTUAL_SECRET));
        assert_eq!((reply.header[1], reply.keys()), (0x83, right));
        client.log_out(&mut rig);
    }
}

#[test]
fn nothing_but_the_right_proof_passes_a_challenge() {
    type Answer = fn(&str, &Pdu) -> Pdu;
    fn proof(keys: String) -> Pdu {
        Pdu::login(0x83, &format!("CHAP_N=other CHAP_R={keys}"))
    }
    let cases: [(Answer, u16); 12] = [
        (|_, challenge| proof(chap_response(challenge, MUTUAL_SECRET)), 0x0201),
        (|right, _| proof(right[..right.len() - 2].into()), 0x0201),
        (|right, _| Pdu::login(0x83, &format!("CHAP_N=user CHAP_R={right}")), 0x0201),
        (|right, it| proof(format!("{right} {}", it.keys().split_once(' ').unwrap().1)), 0x0201),
        (|right, _| proof(format!("{right} CHAP_I=1")), 0x0200),
        (|right, _| proof(format!("{right} CHAP_R={right}")), 0x0200),
        (|right, _| proof(format!("{right} CHAP_A=5")), 0x0200),
        (|_, _| Pdu::login(0x83, "CHAP_N=other CHAP_I=1 CHAP_C=0x12"), 0x0207),
        (|_, _| Pdu::login(0x83, ""), 0x0207),
        (|_, _| Pdu::login(0x83, "AuthMethod=None"), 0x0200),
        (|_, _| Pdu::login(0x87, ""), 0x0200),
        (|_, _| Pdu::command(0x80, &[0], 0), 0x020b),
    ];
    let (mut rig, mut challenges) = (Rig::new(), Vec::new());
    for (index, (answer, status)) in cases.into_iter().enumerate() {
        let (client, challenge) = challenged(&mut rig, &names("mutual"), "5");
        let request = answer(&chap_response(&challenge, CHAP.1), &challenge);
        assert_eq!(refusal(&mut rig, client, request), status, "case {index}");
        assert!(!challenges.contains(&challenge.keys()));
        challenges.push(challenge.keys());
    }
    assert!(rig.log.contains("challenge back") && !rig.log.contains("sesame"), "{}", rig.log);

    let (client, challenge) = challenged(&mut rig, &names("locked"), "5");
    let keys =
        format!("CHAP_N=user CHAP_R={} CHAP_I=1 CHAP_C=0x12", chap_response(&challenge, CHAP.1));
    assert_eq!(refusal(&mut rig, client, Pdu::login(0x83, &keys)), 0x0201);
}

#[test]
fn a_login_cannot_turn_to_another_target() {
    let mut rig = Rig::new();
    for first in [names("disk"), DISCOVERY.names()] {
        let mut client = rig.dial();
        client.ask(&mut rig, Pdu::login(0x81, &format!("{first} AuthMethod=None")));
        let request = Pdu::login(0x87, &format!("SessionType=Normal {}", names("locked")));
        assert_eq!(refusal(&mut rig, client, request), 0x0200);
    }
}

#[test]
fn without_a_random_source_chap_is_refused() {
    let mut rig = Rig::new();
    rig.entropy = || None;
    let login = Login { chap: Some(CHAP), ..Login::to("locked") };
    assert_eq!(rig.log_in(login).err(), Some(Error::Refused(0x0300)));
    assert!(rig.log.contains("no working random source"), "{}", rig.log);
}

#[test]
fn discovery_needs_no_secret_but_takes_one() {
    let mut rig = Rig::new();
    // One export can prove itself, and an initiator that puts CHAP first may want that.
    for (offer, choice) in [("None", "None"), ("None,CHAP", "None"), ("CHAP,None", "CHAP")] {
        let (mut client, keys) = (rig.dial(), format!("{} AuthMethod={offer}", DISCOVERY.names()));
        let reply = client.ask(&mut rig, Pdu::login(0x81, &keys));
        assert_eq!(reply.value("AuthMethod").unwrap(), choice);
        client.abort(&mut rig);
    }
    let (mut client, challenge) = challenged(&mut rig, &DISCOVERY.names(), "5");
    let keys = format!("CHAP_N=user CHAP_R={}", chap_response(&challenge, CHAP.1));
    assert_eq!(client.ask(&mut rig, Pdu::login(0x83, &keys)).header[1], 0x83);
    assert_eq!(client.ask(&mut rig, Pdu::command(0xc0, &[0x12], 36)).kind(), [0x3f, 0x80, 4]);
}

#[test]
fn an_open_export_asks_for_no_secret_and_takes_a_repeated_alias() {
    let mut rig = Rig::new();
    let (mut client, keys) = (rig.dial(), format!("{} InitiatorAlias=one", names("disk")));
    let reply = client.ask(&mut rig, Pdu::login(0x81, &format!("{keys} AuthMethod=CHAP,None")));
    assert_eq!(reply.value("AuthMethod").unwrap(), "None");
    assert_eq!(client.ask(&mut rig, Pdu::login(0x87, &keys)).kind(), [0x23, 0x87, 0]);
}

#[test]
fn a_new_login_replaces_its_port_s_session_only_once_it_is_proved() {
    let mut rig = Rig::new();
    let login = |isid, secret| Login { isid, chap: Some(("user", secret)), ..Login::to("locked") };
    let mut clients: Vec<_> =
        (0..CLIENTS as u16).map(|isid| rig.log_in(login(isid, CHAP.1)).unwrap()).collect();
    assert_eq!(rig.log_in(login(9, CHAP.1)).err(), Some(Error::Refused(0x0302)));
    assert_eq!(rig.log_in(login(0, "guess")).err(), Some(Error::Refused(0x0201)));
    clients[0].read(&mut rig, 0, 512).good();

    let mut successor = rig.log_in(login(0, CHAP.1)).unwrap();
    assert_eq!(clients[0].receive(&mut rig), Err(StreamError::Reset));
    successor.read(&mut rig, 0, 512).good();
    clients[1].read(&mut rig, 0, 512).good();
    assert_eq!(rig.counters().iscsi_sessions_replaced, 1);
}

#[test]
fn silent_connections_make_way_for_a_login() {
    let mut rig = Rig::new();
    let mut session = rig.open("");
    let _silent: Vec<_> = (0..CLIENTS + 3).map(|_| rig.dial()).collect();
    rig.run_for(Duration::from_secs(1));
    rig.log_in(Login::to("my-ram")).unwrap().read(&mut rig, 0, 512).good();
    session.read(&mut rig, 0, 512).good();
    assert_eq!(rig.counters().iscsi_evictions, 1);
}

#[test]
fn a_discovery_replaces_only_one_of_the_same_port() {
    let mut rig = Rig::new();
    let mut session = rig.open("");
    let [mut first, other, second] =
        [0, 1, 0].map(|isid| rig.log_in(Login { isid, ..DISCOVERY }).unwrap());
    assert_eq!(first.receive(&mut rig), Err(StreamError::Reset));
    other.log_out(&mut rig);
    second.log_out(&mut rig);
    session.read(&mut rig, 0, 512).good();
}

#[test]
fn the_first_request_names_the_connection() {
    let mut rig = Rig::new();
    let mut client = rig.dial();
    client.ask(&mut rig, Pdu::login(0x81, &names("disk")).with(21, &[5]));
    client.ask(&mut rig, Pdu::login(0x87, "").with(21, &[6]));
    assert_eq!(client.ask(&mut rig, Pdu::new(0x46, 0x81).with(21, &[5])).kind(), [0x26, 0x80, 0]);
}
