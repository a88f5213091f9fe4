//! The iSCSI target, facing initiators that say anything over sound TCP.

use std::time::Duration;

use bareib_iscsi::{Machine, PORT, Portal, Server};
use bareib_platform::{Instant, earliest};
use bareib_scsi::Scsi;
use bareib_simulation::iscsi::{Digests, Login, Pdu, cdb, chap_response};
use bareib_sockets::{BufferSize, Connection};
use bareib_storage::{
    AllowList, Capacities, Config, Credentials, ExportName, Source, Storage, Usage,
};
use bareib_test_drive::Drive;

use crate::Target;
use crate::input::{Input, piece};
use crate::memory::Memory;
use crate::packets::v4;
use crate::stack::Stack;

pub(super) const TARGET: Target = Target { name: "iscsi", run, seeds, quick_cases: 1000 };

/// The second needs CHAP, and the third is for another peer.
const EXPORTS: [&str; 3] = ["a", "b", "c"];
const SECRET: &str = "sesame";
const MAX_STEPS: usize = 60;
const MAX_PASSES_IN_A_WAIT: usize = 10_000;

/// Sends a PDU with the right lengths and digests. Its CmdSN counts from the expected one.
const PDU: u8 = 0;
/// The same, with the last transfer tag that the target has sent.
const ANSWER: u8 = 1;
/// The same, with up to 256 KiB of zeroes added to its data.
const LONG: u8 = 2;
/// A login with the right answer to the last challenge, and then a piece.
const PROVE: u8 = 3;
const SAY: u8 = 4;
const TOGGLE_READING: u8 = 5;
const ABORT: u8 = 6;
const WAIT: u8 = 7;

#[derive(Default)]
struct Caller {
    connection: Option<Connection>,
    unsent: Vec<u8>,
    received: Vec<u8>,
    is_deaf: bool,
    agreed: Digests,
    digests: Digests,
    next_command: u32,
    transfer_tag: u32,
    challenge: Option<Pdu>,
}

impl Caller {
    /// Takes in the target's PDUs, which must be well formed. Returns whether it has answered a
    /// request in the full feature phase.
    fn listen(&mut self) -> bool {
        let mut is_deep = false;
        while let Some((pdu, bytes)) = Pdu::parse(&self.received, self.digests) {
            self.received.drain(..bytes);
            self.next_command = pdu.word(28);
            match pdu.header[0] {
                0x23 => {
                    let has = |key| pdu.value(key).is_some_and(|value| value == "CRC32C");
                    self.agreed.header |= has("HeaderDigest");
                    self.agreed.data |= has("DataDigest");
                    if pdu.header[1] & 0x83 == 0x83 {
                        self.digests = self.agreed;
                    } else if pdu.value("CHAP_C").is_some_and(|it| it.starts_with("0x")) {
                        self.challenge = Some(pdu);
                    }
                }
                0x20 | 0x24 | 0x31 if pdu.word(20) != u32::MAX => self.transfer_tag = pdu.word(20),
                0x20..=0x26 => is_deep = true,
                other => assert_eq!(other, 0x3f),
            }
        }
        is_deep
    }
}

struct Rig {
    now: Instant,
    own: Stack,
    storage: Storage,
    scsi: Scsi,
    server: Server,
    log: String,
    peer: Stack,
    callers: [Caller; 8],
    has_proved: bool,
    is_deep: bool,
}

impl Rig {
    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..MAX_PASSES_IN_A_WAIT {
            let Self { now, own, peer, storage, scsi, server, log, .. } = self;
            peer.wire.0.drain(..).for_each(|packet| own.receive(*now, &packet));
            storage.collect(*now, &mut [] as &mut [Drive]);
            scsi.poll(*now, storage);
            let (sockets, entropy) = (&mut own.sockets, || Some(4));
            let mut is_busy =
                server.poll(*now, Machine { sockets, rdma: None, storage, scsi, entropy, log });
            is_busy |= storage.dispatch(*now, &mut [] as &mut [Drive]);
            let clients = |index: usize| storage.exports()[index].clients();
            assert!(clients(2) == 0 && (clients(1) == 0 || self.has_proved), "a stranger is in");
            own.transmit(*now);
            own.wire.0.drain(..).for_each(|packet| peer.receive(*now, &packet));
            for caller in &mut self.callers {
                let Some(connection) = &caller.connection else { continue };
                let sent = peer.sockets.send_slice(connection, &caller.unsent);
                caller.unsent.drain(..sent.unwrap_or(0));
                let mut keep = |bytes: &[u8]| {
                    caller.received.extend(bytes);
                    bytes.len()
                };
                while !caller.is_deaf
                    && matches!(peer.sockets.receive_with(connection, &mut keep), Ok(1..))
                {
                }
                self.is_deep |= caller.listen();
            }
            peer.transmit(*now);
            let at_once = (is_busy || !peer.wire.0.is_empty()).then_some(*now);
            let timers = [own.sockets.poll_at(), peer.sockets.poll_at(), server.poll_at()];
            match earliest(timers.into_iter().chain([at_once])).filter(|&next| next <= end) {
                Some(next) => *now = next.max(*now),
                None => return *now = end,
            }
        }
        panic!("something spins at {}:\n{}", self.now, self.log);
    }

    fn play(&mut self, bytes: &[u8]) {
        let mut input = Input::new(bytes);
        for _ in 0..MAX_STEPS {
            match input.step(WAIT + 1) {
                Some(WAIT) => self.run_for(input.pause()),
                Some(step) => self.act(step, &mut input),
                None => break,
            }
            self.run_for(Duration::from_millis(1));
        }
    }

    fn act(&mut self, step: u8, input: &mut Input) {
        let (caller, sockets) = (&mut self.callers[input.usize(..8)], &mut self.peer.sockets);
        if caller.connection.is_none() {
            let server = (v4(1), PORT).into();
            caller.connection = sockets.connect(self.now, server, BufferSize::Bulk).ok();
        }
        let mut pdu = match (step, &caller.challenge) {
            (SAY, _) => return caller.unsent.extend(input.piece()),
            (TOGGLE_READING, _) => return caller.is_deaf ^= true,
            (ABORT, _) => {
                return std::mem::take(caller)
                    .connection
                    .into_iter()
                    .for_each(|it| sockets.abort(it));
            }
            (PROVE, Some(challenge)) => {
                self.has_proved = true;
                Pdu::login(0x83, &format!("CHAP_N=u CHAP_R={}", chap_response(challenge, SECRET)))
            }
            _ => Pdu::new(0, 0).with(0, &[(); 48].map(|()| input.u8(..))),
        };
        pdu.data.extend(input.piece());
        pdu.additional.resize(usize::from(pdu.header[4]) * 4, 0);
        match step {
            ANSWER => pdu = pdu.with_word(20, caller.transfer_tag),
            LONG => pdu.data.resize(pdu.data.len() + (input.usize(..256) << 10), 0),
            _ => {}
        }
        let number = pdu.word(24).wrapping_add(caller.next_command);
        caller.next_command = caller.next_command.wrapping_add((pdu.header[0] < 5).into());
        caller.unsent.extend(pdu.with_word(24, number).to_bytes(caller.digests));
    }
}

fn run(bytes: &[u8]) -> bool {
    let mut config = Config::default();
    for (name, source) in EXPORTS.into_iter().zip(["ram:512K", "ram:4K", "ram:4K"]) {
        let export = config.export(ExportName::parse(name).unwrap()).unwrap();
        export.source = Source::parse(source);
        export.access.allow = AllowList::parse(if name == "c" { "10.0.0.3" } else { "10.0.0.2" });
        if name == "b" {
            export.access.chap = Credentials::parse(&format!("u:{SECRET}"));
            export.access.chap_mutual = Credentials::parse(&format!("t:{SECRET}-2"));
        }
    }
    // SAFETY: all that uses the arena is declared later, and so is dropped sooner.
    let (_memory, mut arena) = unsafe { Memory::new() };
    let [mut own, peer] = [1, 2].map(|host| Stack::new(&mut arena, host));
    let mut storage = Storage::new(&mut arena, &config, Capacities::new(2, 4, 4)).unwrap();
    storage.set_node_name("store");
    let server: Result<_, Box<dyn std::error::Error>> =
        Server::new(&mut own.sockets, &storage, Portal::default(), &mut arena);
    let mut rig = Rig {
        now: Instant::ZERO,
        own,
        scsi: Scsi::new(&mut arena, &storage).unwrap(),
        storage,
        server: server.unwrap(),
        log: String::new(),
        peer,
        callers: Default::default(),
        has_proved: false,
        is_deep: false,
    };
    rig.play(bytes);

    // Callers that fall silent answer no ping, so the target must let go of them all by itself.
    rig.callers.iter_mut().for_each(|caller| (caller.is_deaf, caller.unsent) = (true, Vec::new()));
    rig.run_for(Duration::from_secs(130));
    assert_eq!((rig.server.connections(), rig.storage.usage()), (0, Usage::default()));
    assert!(!rig.log.contains(|it: char| it.is_control() && it != '\n'), "{:?}", rig.log);
    rig.is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let step =
        |step, caller, pdu: Pdu| piece(&[&[step, caller][..], &pdu.header].concat(), &pdu.data);
    let send = |pdu| step(PDU, 0, pdu);
    let names = |export| Login { export, ..Login::to("") }.names();
    let login = |keys: &str| Pdu::login(0x87, &format!("{} {keys}", names(Some("a"))));
    let open = |keys| [send(login(keys)), send(Pdu::command(0x80, &[0], 0))].concat();
    let write = |flags, blocks| Pdu::command(flags, &cdb(0x8a, 1, blocks), blocks * 512);
    let data = |flags, number, offset| Pdu::data_out(flags, [0, u32::MAX], number, offset, &[]);
    let read = || Pdu::command(0xc0, &cdb(0x88, 0, 600), 600 * 512).with_word(16, 1);
    let keys = "HeaderDigest=CRC32C DataDigest=CRC32C,None InitialR2T=No ImmediateData=Yes \
        MaxBurstLength=1024 FirstBurstLength=0x400 MaxOutstandingR2T=2 MaxRecvDataSegmentLength=512";
    let dialogues = [
        vec![
            open(keys),
            send(write(0x20, 4).with_data(&[1; 512])),
            send(data(0x80, 0, 512).with_data(&[2; 512])),
            [step(ANSWER, 0, data(0x80, 0, 1024).with_data(&[3; 1024])), send(Pdu::ping(b"?"))]
                .concat(),
            send(Pdu::new(0x46, 0x80)),
        ],
        vec![
            open("InitialR2T=No FirstBurstLength=262144"),
            [step(LONG, 0, write(0x20, 600)), vec![64], step(LONG, 0, data(0x80, 0, 65536))]
                .concat(),
            [vec![64], send(read()), send(Pdu::management(1, 0).with_word(16, 2))].concat(),
        ],
        vec![
            [open(""), vec![TOGGLE_READING, 0], send(read())].concat(),
            step(PDU, 1, login("").with(13, &[1])),
            [step(PDU, 1, Pdu::management(5, 0)), vec![WAIT, 15, ABORT, 0]].concat(),
            [step(PDU, 2, login("").with(13, &[1])), step(PDU, 2, Pdu::management(7, 0))].concat(),
        ],
        vec![
            send(Pdu::login(0x40, &names(None))),
            send(Pdu::login(0x83, "AuthMethod=None,CHAP")),
            send(Pdu::text(0x40, "InitiatorAlias=a")),
            step(ANSWER, 0, Pdu::text(0x80, "SendTargets=All")),
        ],
        vec![
            send(Pdu::login(0x81, &format!("{} AuthMethod=CHAP", names(Some("b"))))),
            send(Pdu::login(0, "CHAP_A=7,6,5")),
            piece(&[PROVE, 0], b"CHAP_I=1\0CHAP_C=0bAQIDBA==\0"),
            send(Pdu::command(0xc0, &[0x12, 0, 0, 0, 36], 36)),
        ],
    ];
    dialogues.map(|steps| steps.concat()).into()
}
