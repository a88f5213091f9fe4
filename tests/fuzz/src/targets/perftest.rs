//! perftest and `rping`: their parsers alone, and a whole node facing any client.

use std::time::Duration;

use bareib_fabric::Adapter;
use bareib_infiniband::wire::packet::Packet;
use bareib_perftest::{Command, PROGRAMS, check_message};
use bareib_sockets::BufferSize;

use crate::Target;
use crate::input::{Input, one_edit, piece};
use crate::lab::{Lab, PORT};
use crate::packets::v4;

pub(super) const TARGET: Target = Target { name: "perftest", run, seeds, quick_cases: 200 };

const SETTINGS: &str = "rdma-bench=on allow=10.0.0.0/24";
const MOMENT: Duration = Duration::from_millis(20);
/// What the server has said once it has connected: its opening, its keys twice, and those again
/// once it has given up its probe, which a raw client has no queue pair to answer.
const ANSWERS_BYTES: usize = 26 + 3 * 59;

/// The first byte. Few values start nodes, which takes as long as thousands of parses.
const NODES: u8 = 0;
const OPTIONS: u8 = 1;
const MESSAGE: u8 = 2;

const SEND: u8 = 0;
const TYPE: u8 = 1;
const INTERCEPT: u8 = 2;
const WAIT: u8 = 3;

fn run(bytes: &[u8]) -> bool {
    match bytes {
        [NODES, NODES, steps @ ..] => run_nodes(Input::new(steps)),
        [OPTIONS, line @ ..] => {
            let line = String::from_utf8_lossy(line);
            let parse = |name: &&str| {
                Command::parse(name, &mut line.split_whitespace())
                    .map_err(|it| it.to_string())
                    .is_ok()
            };
            PROGRAMS.into_iter().chain(["rping"]).filter(parse).count() > 0
        }
        [_, message @ ..] => check_message(message),
        [] => false,
    }
}

/// The second node is the server. The first runs clients, and has a connection for raw bytes.
fn run_nodes(mut input: Input) -> bool {
    let mut lab = Lab::new(Default::default());
    assert!(lab.boot(0, SETTINGS) && lab.boot(1, SETTINGS));
    assert!(lab.run_until(Duration::from_secs(10), Lab::is_up));
    let mut raw = None;
    while let Some(step) = input.step(WAIT + 1).filter(|_| !lab.is_spent()) {
        match step {
            SEND => {
                if raw.is_none() {
                    let server = (v4(2), 18515).into();
                    raw = lab.sockets(0, |it, now| it.connect(now, server, BufferSize::Small)).ok();
                    lab.run_until(MOMENT, Lab::is_spent);
                }
                let bytes = input.piece();
                raw.iter().for_each(|raw| _ = lab.sockets(0, |it, _| it.send_slice(raw, &bytes)));
                lab.run_until(MOMENT, Lab::is_spent);
            }
            TYPE => lab.type_bytes(input.usize(..2), &input.piece()),
            INTERCEPT => {
                lab.interceptor.arm(input.u8(..));
                lab.run_until(MOMENT, |lab| lab.interceptor.has_packet() || lab.is_spent());
                let Some((_, mut packet)) = lab.interceptor.take() else { continue };
                let to = Packet::parse(&packet).unwrap().lrh.destination;
                input.damage(&mut packet);
                let is_to = |lab: &Lab, index| {
                    lab.card(index, |card, _| card.port_info(PORT).unwrap().lid) == to
                };
                let index = usize::from(is_to(&lab, 1));
                lab.card(index, |card, now| card.receive(now, PORT, &packet));
            }
            _ => _ = lab.run_until(input.pause(), Lab::is_spent),
        }
    }
    let answered = raw.map(|raw| lab.sockets(0, |it, _| it.receive_slice(&raw, &mut [0; 512])));
    let is_deep = matches!(answered, Some(Ok(ANSWERS_BYTES..)))
        || ["#bytes", " pings of "].iter().any(|end| lab.transcript().contains(end));
    lab.check_console();
    for index in 0..2 {
        assert_eq!(lab.card(index, |card, _| card.take_violations()), []);
    }
    is_deep
}

fn seeds() -> Vec<Vec<u8>> {
    let version = |rest: &[u8]| [b"6.24\0", rest, &[0; 11][rest.len()..]].concat();
    let mut plan = [version(&[0x40]), b"ib_write_bw -s 4096 -n 9 -b".to_vec()].concat();
    plan.resize(16 + 128, 0);
    let keys = b"0002:0001:000219:a1b2c3:08010100:00007f1122334000:00000000\0";
    let report = [64, 5, 31_f64.to_bits(), 30.52_f64.to_bits(), 0.5_f64.to_bits()];
    let report = report.map(u64::to_be_bytes).concat();
    let lines = ["-s 64K -n 9 -t 4 -p 7 -bF ::1", "--duration=2", "-cvV -a 10.0.0.2 -C 3 -S 99"];

    let mut seeds = Vec::from(lines.map(|line| [&[OPTIONS], line.as_bytes()].concat()));
    seeds.extend(
        [&version(&[])[..], &plan[..16], keys].map(|message| [&[MESSAGE], message].concat()),
    );
    let on_nodes = |steps: &[&[u8]]| [&[NODES, NODES][..], &steps.concat()].concat();
    for version in [version(&[]), plan] {
        let opening = [&version[..], &[0, 0, 16, 0, 0, 0, 0, 64], b"4\0"].concat();
        let messages = [opening, keys.repeat(4), report.clone(), keys.to_vec()];
        let sent = messages.map(|bytes| piece(&[SEND], &bytes)).concat();
        seeds.push(on_nodes(&[&sent, &[WAIT, 12]]));
    }
    for line in ["rping -c -a 10.0.0.2 -C 9 -Vv\r", "ib_send_bw -b -s 99 -n 9 10.0.0.2\r"] {
        let (typed, edit) = (piece(&[TYPE, 0], line.as_bytes()), one_edit(34, 1));
        seeds.push(on_nodes(&[&typed, &[INTERCEPT, 30], &edit, &[WAIT, 10]]));
    }
    seeds
}
