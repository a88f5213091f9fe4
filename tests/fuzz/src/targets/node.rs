//! A whole node, facing forged and damaged packets, and anything on its console.

use std::time::Duration;

use bareib_connectx::Profile;
use bareib_fabric::{Adapter, Sender};
use bareib_infiniband::wire::mad::Method;
use bareib_infiniband::wire::packet::Packet;
use bareib_infiniband::{Lid, QKey, Qpn};
use bareib_ipoib::LinkState;

use crate::Target;
use crate::datagrams::{arp_request, datagram, discoveries, management, rdma_request, requests};
use crate::input::{Input, one_edit, piece};
use crate::lab::{Lab, PORT};
use crate::packets::{echo_request, mend_checksums, mend_lengths, v4, v6};

pub(super) const TARGET: Target = Target { name: "node", run, seeds, quick_cases: 30 };

const SETTINGS: [&str; 2] =
    ["join=224.0.0.9 rdma-bench=on allow=10.0.0.0/24", "mode=datagram name=fuzzed"];
/// The key of the built-in manager's broadcast group.
const QKEY: QKey = QKey(0x0b1b);
const BRING_UP_LIMIT: Duration = Duration::from_secs(10);

const AWAIT_LINKS: u8 = 0;
const MAD: u8 = 1;
const FRAME: u8 = 2;
const TYPE: u8 = 3;
const INTERCEPT: u8 = 4;
const RESTART_MANAGER: u8 = 5;
const WAIT: u8 = 6;

fn mended(mut frame: Vec<u8>) -> Vec<u8> {
    frame.truncate(4096);
    if let [8, 0, _, _, packet @ ..] | [0x86, 0xdd, _, _, packet @ ..] = &mut frame[..] {
        mend_lengths(packet);
        mend_checksums(packet);
    }
    frame
}

fn run(bytes: &[u8]) -> bool {
    let (mut input, mut lab) = (Input::new(bytes), Lab::new(Profile::default()));
    assert!(lab.boot(0, input.pick(&SETTINGS)) && lab.boot(1, ""));
    // Management is believed, so a forged datagram may rightly keep a link down.
    let (mut was_up, mut was_misled) = (false, false);
    while let Some(step) = input.step(WAIT + 1).filter(|_| !lab.is_spent()) {
        let lid = |index| lab.card(index, |card, _| card.port_info(PORT).unwrap().lid);
        let lids = [lid(0), lid(1)];
        let mut arrivals = Vec::new();
        match step {
            AWAIT_LINKS => _ = lab.run_until(BRING_UP_LIMIT, |lab| lab.is_up() || lab.is_spent()),
            MAD => {
                let from = input.pick(&[Lid(1), lids[1]]);
                arrivals
                    .extend(input.burst().into_iter().map(|it| (0, management(from, lids[0], it))));
            }
            FRAME => {
                let (frames, LinkState::Up(link)) = (input.burst(), lab.link(0)) else { continue };
                let wrap =
                    |frame| datagram(lids[1], lids[0], link.hardware.qpn, QKEY, &mended(frame));
                arrivals.extend(frames.into_iter().map(|frame| (0, wrap(frame))));
            }
            TYPE => lab.type_bytes(input.usize(..2), &input.piece()),
            INTERCEPT => {
                lab.interceptor.arm(input.u8(..));
                lab.run_until(BRING_UP_LIMIT, |lab| lab.interceptor.has_packet() || lab.is_spent());
                arrivals.extend(lab.interceptor.take().map(|(sender, mut packet)| {
                    let index = match sender {
                        Sender::Adapter(id, _) => 1 - id.index(),
                        _ => {
                            usize::from(Packet::parse(&packet).unwrap().lrh.destination == lids[1])
                        }
                    };
                    input.damage(&mut packet);
                    (index, packet)
                }));
            }
            RESTART_MANAGER => lab.restart_manager(),
            _ => _ = lab.run_until(input.pause(), Lab::is_spent),
        }
        for (index, packet) in arrivals {
            was_misled |= Packet::parse(&packet)
                .is_ok_and(|packet| packet.bth.destination <= Qpn::GENERAL_SERVICES);
            lab.card(index, |card, now| card.receive(now, PORT, &packet));
            lab.run_until(Duration::from_micros(400), |_| false);
        }
        was_up |= lab.is_up();
    }
    lab.check_console();
    if !was_misled {
        let answers = |_| {
            lab.command("ping -c 1 -W 1 10.0.0.2", " 1 received") || {
                lab.run_until(Duration::from_secs(10), |_| false)
            }
        };
        assert!((0..30).any(answers), "traffic does not resume:\n{}", lab.transcript());
    }
    for index in 0..2 {
        assert_eq!(lab.card(index, |card, _| card.take_violations()), []);
    }
    was_up
}

fn seeds() -> Vec<Vec<u8>> {
    let up = |steps: Vec<u8>| [vec![0, AWAIT_LINKS], steps].concat();
    let typed = |line: &str| piece(&[TYPE, 0], line.as_bytes());
    let frame =
        |kind: [u8; 2], packet: &[u8]| piece(&[FRAME, 100, 0], &[&kind, &[0, 0], packet].concat());
    let spoil = |skipped| [&[INTERCEPT, skipped][..], &one_edit(283, 1), &[WAIT, 12]].concat();

    let mads = [Method::GET, Method::SET, Method(3)].map(requests).concat();
    let request = |version| up(piece(&[MAD, 1, 20, 0], &rdma_request(version)));
    let forge =
        |mads: &Vec<Vec<u8>>| mads.iter().flat_map(|mad| piece(&[MAD, 0, 20, 0], mad)).collect();
    let mut seeds: Vec<_> = mads.iter().map(forge).map(up).collect();
    seeds.extend([4, 6].map(request));
    let ipv6 = discoveries().into_iter().chain([echo_request(v6(1).into(), b"ping")]);
    seeds.extend(
        ipv6.map(|packet| {
            up([vec![WAIT, 12], frame([0x86, 0xdd], &packet), vec![WAIT, 15]].concat())
        }),
    );
    seeds.push(up(frame([8, 6], &arp_request())));
    seeds.push(up(frame([8, 0], &echo_request(v4(1).into(), b"ping"))));
    let lines = [
        "ping -c 2 -s 5000 -i 0.2 -W 1 -M do -q 10.0.0.2\r",
        "ping -c1 fd00::2\r",
        "stat\x7f\x1b[A\x15help\r\nneighbours\n",
        "iperf3 -c 10.0.0.9 -t 1 -R\riperf -c 10.0.0.9\r",
    ];
    seeds.extend(lines.map(|line| up([typed(line), vec![WAIT, 12]].concat())));
    // Each packet of a first ping: ARP, path queries and the connection's handshake.
    let ping = typed("ping -c 2 -i 0.1 10.0.0.2\r");
    seeds
        .extend((0..12).map(|skipped| up([vec![WAIT, 13], ping.clone(), spoil(skipped)].concat())));
    // Packets of a bring-up: the manager's, and the joins.
    let during_bring_up = |skipped| [vec![1], spoil(skipped), vec![AWAIT_LINKS]].concat();
    seeds.extend((0..100).step_by(10).map(during_bring_up));
    seeds
}
