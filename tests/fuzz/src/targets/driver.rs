//! The driver in a whole node, facing corrupt data from a card: in its configuration space, its
//! registers, the firmware's replies, its completions and its events.

use std::time::Duration;

use bareib_connectx::{Fault, Profile};

use crate::Target;
use crate::corruption::Corruption;
use crate::input::Input;
use crate::lab::{Channel, Lab};

pub(super) const TARGET: Target = Target { name: "driver", run, seeds, quick_cases: 30 };

const CHANNELS: [Channel; 4] =
    [Channel::Config, Channel::Register, Channel::Mailbox, Channel::Entry];
const FAULTS: [Fault; 5] = [
    Fault::FirmwareError,
    Fault::RegistersAllOnes,
    Fault::StallSending,
    Fault::LatePayloads,
    Fault::DatagramSendError,
];

const CORRUPT: u8 = 0;
const AWAIT_LINKS: u8 = 1;
const PING: u8 = 2;
const FAULT: u8 = 3;
const WAIT: u8 = 4;

fn corruption(lab: &Lab, input: &mut Input) {
    let corruption = Corruption {
        channel: input.pick(&CHANNELS),
        skipped: input.u8(..),
        times: input.pick(&[1, 2, 8, u8::MAX]),
        offset: input.usize(..256),
        bytes: (0..input.u8(1..=8)).map(|_| input.u8(..)).collect(),
    };
    lab.card(0, |card, _| card.bus_mut().corruptions.push(corruption));
}

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    let profiles: Vec<_> = Profile::names().collect();
    let mut lab = Lab::new(Profile::named(input.pick(&profiles)).unwrap());
    let mut step = input.step(WAIT + 1);
    while step == Some(CORRUPT) {
        corruption(&lab, &mut input);
        step = input.step(WAIT + 1);
    }
    if !(lab.boot(0, "") && lab.boot(1, "")) {
        return false;
    }
    let mut was_up = false;
    while let Some(kind) = step.filter(|_| !lab.is_spent()) {
        match kind {
            CORRUPT => corruption(&lab, &mut input),
            AWAIT_LINKS => {
                was_up |= lab.run_until(Duration::from_secs(30), |it| it.is_up() || it.is_spent());
            }
            PING => {
                let (from, bytes) = (input.usize(..2), input.usize(..32) * 256);
                let line = format!("ping -c 3 -i 0.01 -W 0.1 -s {bytes} 10.0.0.{}\r", 2 - from);
                lab.type_bytes(from, line.as_bytes());
            }
            FAULT => lab.card(0, |card, _| card.inject(input.pick(&FAULTS))),
            _ => _ = lab.run_until(input.pause(), Lab::is_spent),
        }
        step = input.step(WAIT + 1);
    }
    lab.check_console();
    was_up
}

fn seeds() -> Vec<Vec<u8>> {
    let traffic = [PING, 0, 20, WAIT, 8, PING, 1, 0, WAIT, 8];
    let zero = |channel, skipped, offset| [CORRUPT, channel, skipped, 0, offset, 0, 0];
    let mut seeds = Vec::new();
    // Corruptions that change nothing or come late, for mutation to move to where they matter.
    for (channel, skipped) in [(0, 255), (1, 255), (2, 0), (2, 1), (2, 2), (2, 3), (3, 0)] {
        seeds.push([&[0][..], &zero(channel, skipped, 0xec), &[AWAIT_LINKS], &traffic].concat());
    }
    for (skipped, offset) in (0..8).zip((0..32).step_by(4)) {
        seeds.push([&[0, AWAIT_LINKS][..], &zero(3, skipped, offset), &traffic].concat());
    }
    for fault in 0..FAULTS.len() as u8 {
        seeds.push([&[fault, AWAIT_LINKS, FAULT, fault][..], &traffic, &[WAIT, 13]].concat());
    }
    seeds
}
