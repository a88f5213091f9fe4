//! The SSH server in a whole node, facing a client that says anything: in the clear, under the
//! session's keys, and once it has logged in.

use std::time::Duration;

use bareib_simulation::World;
use bareib_simulation::ssh::{Client, KEY, SETTINGS, VERSION, key_exchange_init, strings};

use crate::Target;
use crate::input::{Input, piece};

pub(super) const TARGET: Target = Target { name: "ssh", run, seeds, quick_cases: 150 };

const MAX_STEPS: usize = 24;

const IN_THE_CLEAR: u8 = 0;
const ENCRYPTED: u8 = 1;
const LOGGED_IN: u8 = 2;

const SEND: u8 = 0;
const SEND_BYTES: u8 = 1;
const RECEIVE: u8 = 2;
/// A request to log in as the administrator, damaged, and signed with a stranger's key.
const PRETEND: u8 = 3;
const STEP_KINDS: u8 = 4;

fn run(bytes: &[u8]) -> bool {
    let (mut world, [server, host]) = World::of([SETTINGS, ""]);
    let (world, mut input) = (&mut world, Input::new(bytes));
    world.await_links();
    let stage = input.step(3).unwrap_or(IN_THE_CLEAR);
    let mut client = Client::dial(world, host, server);
    if stage == IN_THE_CLEAR {
        client.send_bytes(&input.piece());
        client.receive_version(world);
    } else {
        client.exchange_keys(world).unwrap();
        assert!(stage == ENCRYPTED || client.log_in(world, "admin", [KEY; 2]).unwrap());
    }
    let mut is_deep = false;
    for _ in 0..MAX_STEPS {
        match input.step(STEP_KINDS) {
            Some(SEND) => client.send(&input.piece()),
            Some(SEND_BYTES) => client.send_bytes(&input.piece()),
            Some(PRETEND) => {
                let mut request = client.login_request("admin", [KEY, [9; 32]]);
                input.damage(&mut request);
                client.send(&request);
            }
            // What follows new keys in the clear is beyond this client.
            Some(_) if stage == IN_THE_CLEAR && is_deep => {}
            Some(_) => is_deep |= client.receive(world).is_some(),
            None => break,
        }
    }
    if stage != IN_THE_CLEAR {
        client.receive(world);
    }
    client.send_bytes(b"\n");
    client.receive_version(world);
    client.abort(world);
    world.run_for(Duration::from_secs(1));
    if world[server].is_up() {
        assert!(world[server].count("ssh_logins") <= u64::from(stage == LOGGED_IN));
        let mut next = Client::connect(world, host, server).expect("SSH no longer answers");
        assert_eq!(next.run(world, "fingerprint").unwrap().0, 0);
    }
    is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let ask = |parts: &[&[u8]]| [piece(&[SEND], &parts.concat()), vec![RECEIVE]].concat();
    let open = ask(&[&[90], &strings(&[b"session"]), &[0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0]]);
    let request =
        |name: &[u8], rest: &[u8]| ask(&[&[98, 0, 0, 0, 0], &strings(&[name]), &[1], rest]);
    let widen = ask(&[&[93, 0, 0, 0, 0, 0, 1, 0, 0]]);
    let login = |method: &[u8], rest: &[u8]| {
        ask(&[&[50], &strings(&[b"admin", b"ssh-connection", method]), rest])
    };
    vec![
        [
            piece(&[IN_THE_CLEAR], format!("{VERSION}\r\n").as_bytes()),
            ask(&[&key_exchange_init()]),
            ask(&[&[30], &strings(&[&[9; 32]])]),
            ask(&[&[21]]),
        ]
        .concat(),
        [
            vec![ENCRYPTED],
            login(b"none", b""),
            login(b"password", &[0; 5]),
            vec![PRETEND, 0, RECEIVE],
            open.clone(),
        ]
        .concat(),
        [
            vec![LOGGED_IN],
            open.clone(),
            request(b"exec", &strings(&[b"help"])),
            widen.clone(),
            ask(&[&[97, 0, 0, 0, 0]]),
        ]
        .concat(),
        [
            [vec![LOGGED_IN], open, request(b"pty-req", &[0; 24]), request(b"shell", b""), widen]
                .concat(),
            ask(&[&[94, 0, 0, 0, 0], &strings(&[b"\n"])]),
            ask(&[&[80], &strings(&[b"keepalive@openssh.com"]), &[1]]),
            ask(&[&[96, 0, 0, 0, 0]]),
            ask(&[&key_exchange_init()]),
        ]
        .concat(),
    ]
}
