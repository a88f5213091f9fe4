//! The iSER target in a whole node, facing an initiator that sends any messages and keys.

use std::time::Duration;

use bareib_hosted::MachineConfig;
use bareib_rdma::{Access, RemoteAddress, RemoteKey, RemoteMemory};
use bareib_simulation::iscsi::{Login, Pdu, cdb};
use bareib_simulation::iser::{Initiator, login, message};
use bareib_simulation::rdma::Kit;
use bareib_simulation::{HostId, World};

use crate::Target;
use crate::input::{Input, piece};

pub(super) const TARGET: Target = Target { name: "iser", run, seeds, quick_cases: 20 };

/// The second export is for another peer, and the third for another transport.
const SETTINGS: &str = "name=store allow=10.0.0.2 export.a=ram:512K \
    export.b=ram:4K export.b.allow=10.0.0.3 export.c=ram:4K export.c.via=iscsi";
const MEMORY_BYTES: usize = 320 << 10;
const MOMENT: Duration = Duration::from_millis(1);
/// These bound the cost of one input.
const MAX_MESSAGES: usize = 300;
const MAX_CONNECTIONS: usize = 30;

/// Sends a burst of messages to a target that awaits a login.
const GREET: u8 = 0;
/// The same within a session. Keys, addresses and the CmdSN count from the right ones.
const ASK: u8 = 1;
const HANG_UP: u8 = 2;
const WAIT: u8 = 3;

struct Rig {
    world: World,
    hosts: [HostId; 2],
    /// With its memory, if it has logged in.
    caller: Option<(Initiator, Option<RemoteMemory>)>,
    /// The data of that connection's messages.
    said: Vec<u8>,
    connections: usize,
    is_deep: bool,
}

impl Rig {
    fn say(&mut self, mut bytes: Vec<u8>, needs_session: bool) {
        if self.caller.as_ref().is_none_or(|(_, memory)| needs_session && memory.is_none()) {
            self.call(needs_session);
        }
        let Some((caller, memory)) = &mut self.caller else { return };
        if let (Some(memory), Some(headers)) = (memory, bytes.first_chunk_mut::<76>()) {
            let number = caller.number(Pdu::new(headers[28], 0)).word(24);
            let place = [&memory.key.0.to_be_bytes()[..], &memory.address.0.to_be_bytes()].concat();
            for (at, right) in [(4, &place[..]), (16, &place), (52, &number.to_be_bytes())] {
                headers[at..].iter_mut().zip(right).for_each(|(byte, right)| *byte ^= right);
            }
        }
        self.said.extend(bytes.iter().skip(76));
        caller.wire.unsent.push_back(bytes);
        self.wait(MOMENT);
    }

    fn call(&mut self, needs_session: bool) {
        self.hang_up();
        self.said.clear();
        let (world, [store, host]) = (&mut self.world, self.hosts);
        world.run_until(Duration::from_secs(60), |world| Kit::tidy(&mut world[host]));
        world.run_for(MOMENT);
        let address = world[store].address;
        let mut caller = Initiator::dial(world, host, address).unwrap();
        let mut memory = None;
        if needs_session {
            caller = caller.log_in(world, login("a")).unwrap();
            memory = Some(caller.expose(world, &vec![1; MEMORY_BYTES], Access::all()));
        }
        caller.wait(world, |caller, _| caller.wire.is_established()).unwrap();
        (self.caller, self.connections) = (Some((caller, memory)), self.connections + 1);
    }

    fn wait(&mut self, time: Duration) {
        let Some((caller, _)) = &mut self.caller else { return self.world.run_for(time) };
        let (end, mut is_alive) = (self.world.now() + time, true);
        self.world.run_until(time, |world| {
            is_alive = caller.pump(world).is_ok();
            !is_alive || world.now() >= end
        });
        // A login that has got this key may have the export that it named, unless it is a discovery.
        let is_admitted =
            |pdu: &Pdu| pdu.kind()[0] == 0x23 && pdu.value("TargetPortalGroupTag").is_some();
        let has_said =
            |text: &[u8]| self.said.windows(text.len()).any(|it| it.eq_ignore_ascii_case(text));
        let is_stranger = !has_said(b"store.a\0") && !has_said(b"SessionType=Discovery\0");
        assert!(!is_stranger || !caller.inbox.iter().any(is_admitted), "a stranger is in");
        let is_last = |pdu: &Pdu| pdu.kind()[0] == 0x23 && pdu.login_status() != 0;
        is_alive &= !caller.inbox.iter().any(is_last);
        self.is_deep |= caller.inbox.drain(..).any(|pdu| matches!(pdu.kind()[0], 0x21 | 0x24));
        if !is_alive {
            self.hang_up();
        }
    }

    fn hang_up(&mut self) {
        self.caller.take().into_iter().for_each(|(caller, _)| caller.wire.close(&mut self.world));
    }
}

fn run(bytes: &[u8]) -> bool {
    let (mut world, mut machine) = (World::default(), MachineConfig::default());
    machine.profile.firmware_pages = 1;
    let store = world.add_machine(SETTINGS, machine.clone());
    let host = world.add_initiator("", machine, (2, MEMORY_BYTES));
    world.await_links();
    let mut rig = Rig {
        world,
        hosts: [store, host],
        caller: None,
        said: Vec::new(),
        connections: 0,
        is_deep: false,
    };
    let (mut input, mut messages) = (Input::new(bytes), 0..MAX_MESSAGES);
    while let Some(step) = input.step(WAIT + 1).filter(|_| messages.next().is_some()) {
        match step {
            HANG_UP => rig.hang_up(),
            WAIT => rig.wait(input.pause()),
            _ => {
                for (bytes, _) in input.burst().into_iter().zip(&mut messages) {
                    if rig.connections < MAX_CONNECTIONS {
                        rig.say(bytes, step == ASK);
                    }
                }
            }
        }
    }

    // A caller that falls silent answers no ping, so the target must let go of it by itself.
    rig.world.run_for(Duration::from_secs(130));
    let held = ["storage_clients", "storage_buffers", "storage_operations", "rdma_in_use"];
    assert_eq!(held.map(|gauge| rig.world[store].count(gauge)), [0; 4]);
    rig.is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let right = RemoteMemory { address: RemoteAddress(0), key: RemoteKey(0) };
    let say = |step, variants, pdu: Pdu| piece(&[step, variants, 1], &message(&pdu, Some(right)));
    let io = |flags, opcode, blocks| Pdu::command(flags, &cdb(opcode, 1, blocks), blocks * 512);
    let greeting =
        |login: Login<'_>| Pdu::login(0x87, &format!("{} {}", login.names(), login.keys));
    let dialogues = [
        vec![say(ASK, 0, io(0xa0, 0x8a, 600)), say(ASK, 0, io(0xc0, 0x88, 600)), vec![WAIT, 4]],
        vec![say(ASK, 20, io(0xa0, 0x8a, 2)), say(ASK, 20, io(0xc0, 0x88, 2))],
        vec![
            say(ASK, 5, Pdu::command(0xc0, &[0x12, 0, 0, 0, 96], 96)),
            say(ASK, 5, Pdu::ping(&[7; 300]).with_word(16, 1)),
            say(ASK, 5, Pdu::management(5, 0)),
            say(ASK, 0, Pdu::new(0x46, 0x80)),
        ],
        vec![
            say(GREET, 0, greeting(Login { export: None, ..login("") })),
            [vec![WAIT, 7], say(GREET, 0, Pdu::text(0x80, "SendTargets=All")), vec![WAIT, 7]]
                .concat(),
            [vec![HANG_UP], say(GREET, 0, greeting(login("b")))].concat(),
            say(GREET, 10, greeting(login("a"))),
        ],
        vec![
            say(GREET, 0, greeting(login("a"))),
            piece(&[GREET, 0, 1], &[&[0x20, 0xaa, 0, 1][..], &[0; 24]].concat()),
            say(GREET, 0, Pdu::text(0x80, "SendTargets=")),
        ],
    ];
    dialogues.map(|steps| steps.concat()).into()
}
