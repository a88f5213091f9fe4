//! The datagram with which a server answers the end of a UDP test: 32 big-endian words.

use core::time::Duration;

use super::header::VERSION_1;
use crate::figures::{Datagrams, Reception, Transfer};
use crate::udp::{Layout, to_bytes, word};

pub(super) const BYTES: usize = 128;

/// Where a stamp would be, there are zeros. So no server takes a report for a test.
const FLAGS: usize = 4;
/// The indices of a count's high and low words.
const TOTAL_BYTES: [usize; 2] = [5, 6];
const LOST: [usize; 2] = [29, 9];
const OUT_OF_ORDER: [usize; 2] = [30, 10];
const EXPECTED: [usize; 2] = [31, 11];
/// The indices of seconds and microseconds.
const TIME: [usize; 2] = [7, 8];
const JITTER: [usize; 2] = [12, 13];

pub(super) fn write(transfer: Transfer) -> [u8; BYTES] {
    let reception = match transfer.datagrams {
        Datagrams::Received(reception) => reception,
        Datagrams::None | Datagrams::Sent(_) => Reception::default(),
    };
    let count = |count: u64| [(count >> 32) as u32, count as u32];
    let time = |time: Duration| [time.as_secs() as u32, time.subsec_micros()];
    let mut words = [0; BYTES / 4];
    words[FLAGS] = VERSION_1 | Layout::WIDE;
    for ([first, second], values) in [
        (TOTAL_BYTES, count(transfer.bytes)),
        (LOST, count(reception.lost)),
        (OUT_OF_ORDER, count(reception.out_of_order.unwrap_or(0))),
        (EXPECTED, count(reception.expected)),
        (TIME, time(transfer.time())),
        (JITTER, time(reception.jitter)),
    ] {
        [words[first], words[second]] = values;
    }
    to_bytes(&words)
}

/// Reads the report on a stream of `sent` datagrams.
pub(super) fn read(data: &[u8], sent: u64) -> Option<Transfer> {
    let flags = word(data, FLAGS).filter(|flags| flags & VERSION_1 != 0)?;
    let long = |[high, low]: [usize; 2]| {
        Some(u64::from(word(data, high)?) << 32 | u64::from(word(data, low)?))
    };
    let count = |at: [usize; 2]| match flags & Layout::WIDE {
        0 => word(data, at[1]).map(u64::from),
        _ => long(at),
    };
    let time = |[seconds, micros]: [usize; 2]| {
        let whole = Duration::from_secs(word(data, seconds)?.into());
        Some(whole + Duration::from_micros(word(data, micros)?.into()))
    };
    let datagrams = Datagrams::Received(Reception {
        // The stock server counts the datagram that ends the test, too.
        expected: count(EXPECTED)?.min(sent),
        lost: count(LOST)?.min(sent),
        out_of_order: Some(count(OUT_OF_ORDER)?),
        jitter: time(JITTER)?,
    });
    Some(Transfer { datagrams, ..Transfer::new(time(TIME)?, long(TOTAL_BYTES)?) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reports_survive_the_wire_unless_cut(
            [bytes, expected, lost, late] in any::<[u64; 4]>(),
            [time, jitter] in [0..1_u64 << 50, 0..1_u64 << 50],
            cut in 0..BYTES,
        ) {
            let [time, jitter] = [time, jitter].map(Duration::from_micros);
            let reception = Reception { expected, lost, out_of_order: Some(late), jitter };
            let sent = Transfer { datagrams: Datagrams::Received(reception), ..Transfer::new(time, bytes) };
            prop_assert_eq!(read(&write(sent), u64::MAX), Some(sent));
            prop_assert_eq!(read(&write(sent)[..cut], u64::MAX), None);
        }

        #[test]
        fn any_report_prints(data in prop::collection::vec(any::<u8>(), 0..=BYTES), sent: u64) {
            if let Some(report) = read(&data, sent) {
                prop_assert!(Transfer::sum([report; 16].into_iter()).to_string().ends_with(" pps"));
            }
        }
    }
}
