//! The header with which a client may start its data, and the server's reply.
//!
//! Fields are big-endian. The first word is flags, and if it announces no header it is payload.

use crate::Error;

const FLAGS_BYTES: usize = 4;
/// Up to the end of the extended flags, after which nothing matters to a plain receiver.
pub(super) const MAX_BYTES: usize = 34;

/// The server is to connect back, unless the next word starts with [`HAS_TRANSFER_ID`].
pub(super) const VERSION_1: u32 = 0x8000_0000;
const EXTENDED: u32 = 0x4000_0000;
const VERSION_2: u32 = 0x0400_0000;
const ASKS_FOR_VERSION: u32 = 0x0200_0000;
pub(super) const BOUNCEBACK: u32 = 0x0080_0000;
const HAS_TRANSFER_ID: u8 = 0x80;

/// In the extended flags.
const TRIP_TIMES: u16 = 0x0010;
const REVERSE_OR_FULL_DUPLEX: u16 = 0x0c00;

/// Type 2, 28 bytes long, no flags, speaking the protocol of release 2.2.1.
const ACKNOWLEDGEMENT: [[u8; 4]; 7] =
    [[0, 0, 0, 2], [0, 0, 0, 28], [0; 4], [0, 2, 0, 2], [0, 1, 0, 1], [0; 4], [0; 4]];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It takes this many bytes to tell.
    Incomplete(usize),
    /// Send this reply, which may be empty, and receive.
    Accept(&'static [u8]),
    /// It is the start of a request that wants a reply.
    Bounceback,
}

/// Judges the first bytes of a connection.
pub(super) fn examine(start: &[u8]) -> Result<Verdict, Error> {
    let Some(&flags) = start.first_chunk::<FLAGS_BYTES>() else {
        return Ok(Verdict::Incomplete(FLAGS_BYTES));
    };
    let has = |bits: u32| u32::from_be_bytes(flags) & bits != 0;
    if has(BOUNCEBACK) {
        return Ok(Verdict::Bounceback);
    }
    if !has(VERSION_1 | EXTENDED) {
        return Ok(Verdict::Accept(&[]));
    }
    let Some(header) = start.first_chunk::<MAX_BYTES>() else {
        return Ok(Verdict::Incomplete(MAX_BYTES));
    };
    let extended = if has(EXTENDED) { u16::from_be_bytes([header[32], header[33]]) } else { 0 };
    if has(VERSION_1) && !has(VERSION_2) && header[FLAGS_BYTES] & HAS_TRANSFER_ID == 0 {
        Err(Error::Unsupported("connecting back (-d, -r)"))
    } else if extended & REVERSE_OR_FULL_DUPLEX != 0 {
        Err(Error::Unsupported("sending (-R, --full-duplex)"))
    } else if extended & TRIP_TIMES != 0 && has(ASKS_FOR_VERSION) {
        // That client waits for a longer reply, which holds the time of day.
        Err(Error::Unsupported("--trip-times with -X"))
    } else if has(ASKS_FOR_VERSION) || (has(EXTENDED) && !has(VERSION_2)) {
        Ok(Verdict::Accept(ACKNOWLEDGEMENT.as_flattened()))
    } else {
        Ok(Verdict::Accept(&[]))
    }
}

/// Judges what follows the number and the time in a flow's first datagram.
pub(super) fn examine_datagram(rest: &[u8]) -> Result<(), Error> {
    // Small datagrams cut the header short.
    let mut header = [0; MAX_BYTES];
    header.iter_mut().zip(rest).for_each(|(place, byte)| *place = *byte);
    examine(&header).map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn header(flags: u32, extended: u16) -> Vec<u8> {
        [&flags.to_be_bytes()[..], &[0; 28], &extended.to_be_bytes()].concat()
    }

    #[test]
    fn only_a_client_that_expects_a_reply_gets_one() {
        assert_eq!(examine(&[0; 4]), Ok(Verdict::Accept(&[])));
        assert_eq!(examine(b"0123"), Ok(Verdict::Accept(&[])), "the pattern of iperf -C");
        for (flags, extended) in [(0x4001_0080, 0), (0x4601_0080, 0), (0x4001_00a0, 0x0010)] {
            let reply = examine(&header(flags, extended));
            assert!(matches!(reply, Ok(Verdict::Accept(reply)) if reply.len() == 28));
        }
    }

    #[test]
    fn tests_that_need_more_than_a_receiver_are_refused() {
        for (flags, extended) in
            [(0xc001_0081, 0), (0x4401_0080, 0x0400), (0x4401_0080, 0x0800), (0x4601_00a0, 0x0010)]
        {
            assert!(matches!(examine(&header(flags, extended)), Err(Error::Unsupported(_))));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn more_is_asked_for_only_if_it_fits(start in prop::collection::vec(any::<u8>(), 0..40)) {
            if let Ok(Verdict::Incomplete(wanted)) = examine(&start) {
                prop_assert!(start.len() < wanted && wanted <= MAX_BYTES);
            }
        }
    }
}
