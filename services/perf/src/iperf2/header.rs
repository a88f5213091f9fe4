//! The header with which a client may start its data, and the server's reply.
//!
//! Fields are big-endian. The first word is flags, and if it announces no header it is payload.

use core::num::NonZero;
use core::time::Duration;

use super::MAX_SESSIONS;
use crate::options::{Options, WayBack};
use crate::plan::{Direction, Plan};
use crate::udp::word;
use crate::{Error, MAX_SECONDS};

/// The indices of the words. Those from `EXTENDED_FLAGS` on count only with [`EXTENDED`].
const FLAGS: usize = 0;
const STREAMS: usize = 1;
const PORT: usize = 2;
const MESSAGE_BYTES: usize = 3;
const AMOUNT: usize = 5;
const EXTENDED_FLAGS: usize = 8;
const VERSION: usize = 9;
const LOW_RATE: usize = 12;
const HIGH_RATE: usize = 13;
/// Nothing after the rate matters here.
pub(super) const MAX_BYTES: usize = 4 * (HIGH_RATE + 1);

/// The length of the header that our client sends, which is that of the stock one's.
pub(super) const SENT_BYTES: usize = 64;

/// The server is to connect back, unless this is only there for [`HAS_TRANSFER_ID`].
pub(super) const VERSION_1: u32 = 0x8000_0000;
const EXTENDED: u32 = 0x4000_0000;
const VERSION_2: u32 = 0x0400_0000;
const ASKS_FOR_VERSION: u32 = 0x0200_0000;
pub(super) const BOUNCEBACK: u32 = 0x0080_0000;
/// Twice the header's length is in the low bits.
const HAS_LENGTH: u32 = 0x0001_0000;
const AT_ONCE: u32 = 1;

/// In the number of streams.
const HAS_TRANSFER_ID: u32 = 0x8000_0000;
const STREAMS_MASK: u32 = 0x000f_ffff;

/// In the extended flags.
const TRIP_TIMES: u32 = 0x0010_0000;
const REVERSE: u32 = 0x0400_0000;
const FULL_DUPLEX: u32 = 0x0800_0000;
/// `--isochronous` and `--burst-period`.
const BURSTS: u32 = 0x2001_0000;
/// Those, `--fq-rate` and `--txstart-time`.
const SCHEDULES: u32 = BURSTS | 0x1200_0000;

/// Type 2, 28 bytes long, no flags, speaking the protocol of release 2.2.1.
const ACKNOWLEDGEMENT: [[u8; 4]; 7] =
    [[0, 0, 0, 2], [0, 0, 0, 28], [0; 4], [0, 2, 0, 2], [0, 1, 0, 1], [0; 4], [0; 4]];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It takes this many bytes to tell.
    Incomplete(usize),
    Accept(Request),
    /// It is the start of a request that wants a reply.
    Bounceback,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Request {
    /// What the client expects to be told, which may be nothing.
    pub(super) reply: &'static [u8],
    /// How many streams its test has. Zero if it does not say.
    pub(super) streams: usize,
    pub(super) order: Option<Order>,
}

/// What the server is to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Order {
    pub(super) way: Way,
    pub(super) amount: Amount,
    pub(super) message_bytes: usize,
    /// Zero for no limit.
    pub(super) bits_per_second: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// `-R`: on the client's connection, in its stead.
    Reverse,
    /// `--full-duplex`: on that connection, beside it.
    FullDuplex,
    /// On a connection to this port of the client: at once for `-d`, and afterwards for `-r`.
    Back { port: u16, is_at_once: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Amount {
    Bytes(u32),
    Time(Duration),
}

impl Amount {
    pub(super) const LONGEST: Duration = Duration::from_secs(MAX_SECONDS as u64);

    /// Bytes, or if negative hundredths of a second. Zero is for a test without end.
    fn read(word: u32) -> Result<Self, Error> {
        let time = Duration::from_millis(10) * word.wrapping_neg();
        match word.cast_signed() {
            1.. => Ok(Self::Bytes(word)),
            0 => Ok(Self::Time(Self::LONGEST)),
            _ if time <= Self::LONGEST => Ok(Self::Time(time)),
            _ => Err(Error::TooLong),
        }
    }
}

/// Judges the first bytes of a connection.
pub(super) fn examine(start: &[u8]) -> Result<Verdict, Error> {
    let Some(flags) = word(start, FLAGS) else { return Ok(Verdict::Incomplete(size_of::<u32>())) };
    let has = |bits: u32| flags & bits != 0;
    if has(BOUNCEBACK) {
        return Ok(Verdict::Bounceback);
    } else if !has(VERSION_1 | EXTENDED) {
        return Ok(Verdict::Accept(Request::default()));
    } else if start.len() < MAX_BYTES {
        return Ok(Verdict::Incomplete(MAX_BYTES));
    }
    let field = |at: usize| word(start, at).unwrap_or(0);
    let extension = |at: usize| if has(EXTENDED) { field(at) } else { 0 };
    let asks = |bits: u32| extension(EXTENDED_FLAGS) & bits != 0;
    let connects_back = has(VERSION_1)
        && !has(VERSION_2)
        && (has(AT_ONCE) || field(STREAMS) & HAS_TRANSFER_ID == 0);
    let way = match () {
        () if asks(FULL_DUPLEX) => Some(Way::FullDuplex),
        () if asks(REVERSE) => Some(Way::Reverse),
        () => {
            connects_back.then(|| Way::Back { port: field(PORT) as u16, is_at_once: has(AT_ONCE) })
        }
    };
    let streams = (field(STREAMS) & STREAMS_MASK) as usize;
    if streams > MAX_SESSIONS {
        return Err(Error::Crowded);
    } else if asks(TRIP_TIMES) && has(ASKS_FOR_VERSION) {
        // That client waits for a longer reply, which holds the time of day.
        return Err(Error::Unsupported("--trip-times with -X"));
    } else if way.is_some() && asks(TRIP_TIMES | SCHEDULES) {
        return Err(Error::Unsupported("sending with --trip-times, --fq-rate or on a schedule"));
    }
    let order = |way| {
        Ok::<_, Error>(Order {
            way,
            amount: Amount::read(field(AMOUNT))?,
            message_bytes: NonZero::new(field(MESSAGE_BYTES) as usize)
                .map_or(usize::MAX, NonZero::get),
            bits_per_second: u64::from(extension(HIGH_RATE) >> 8) << 32
                | u64::from(extension(LOW_RATE)),
        })
    };
    let wants_reply = has(ASKS_FOR_VERSION) || (has(EXTENDED) && !has(VERSION_2));
    let reply = if wants_reply { ACKNOWLEDGEMENT.as_flattened() } else { &[] };
    Ok(Verdict::Accept(Request { reply, streams, order: way.map(order).transpose()? }))
}

/// The header with which our client asks the server to send, if it is to.
pub(super) fn order(options: &Options) -> Option<[u8; SENT_BYTES]> {
    let Plan { direction, parallel, message_bytes, bits_per_second, .. } = options.plan;
    let mut words = [0; SENT_BYTES / 4];
    let extended = EXTENDED | VERSION_2 | HAS_LENGTH | (SENT_BYTES as u32) << 1;
    (words[FLAGS], words[EXTENDED_FLAGS]) = match (direction, options.way_back) {
        (Direction::FromClient, _) => return None,
        (_, None) => (extended, REVERSE),
        (_, Some(WayBack::Same)) => (extended, FULL_DUPLEX),
        (_, Some(WayBack::Own { port, is_at_once })) => {
            words[PORT] = port.into();
            (extended & !VERSION_2 | VERSION_1 | u32::from(is_at_once), 0)
        }
    };
    (words[STREAMS], words[MESSAGE_BYTES]) = (parallel as u32, message_bytes as u32);
    words[AMOUNT] = match options.plan.total_bytes() {
        Some(bytes) => (bytes / parallel as u64) as u32,
        None => (options.duration.as_secs() as u32 * 100).wrapping_neg(),
    };
    (words[LOW_RATE], words[HIGH_RATE]) =
        (bits_per_second as u32, ((bits_per_second >> 32) as u32) << 8);
    words[VERSION..][..2].copy_from_slice(&[0x0002_0002, 0x0001_0001]);
    Some(crate::udp::to_bytes(&words))
}

/// Whether the client writes in bursts. The stock one then hangs if a write fails.
pub(super) fn writes_bursts(start: &[u8]) -> bool {
    let has = |at: usize, bits: u32| word(start, at).is_some_and(|word| word & bits != 0);
    has(FLAGS, EXTENDED)
        && has(EXTENDED_FLAGS, TRIP_TIMES | BURSTS)
        && !has(EXTENDED_FLAGS, REVERSE)
}

/// Judges what follows the number and the time in a flow's first datagram.
pub(super) fn examine_datagram(rest: &[u8]) -> Result<(), Error> {
    // Small datagrams cut the header short.
    let mut header = [0; MAX_BYTES];
    header.iter_mut().zip(rest).for_each(|(place, byte)| *place = *byte);
    match examine(&header)? {
        // Nothing proves the source address, to which the server would send.
        Verdict::Accept(Request { order: Some(_), .. }) => {
            Err(Error::Unsupported("-u with -R, -d, -r or --full-duplex"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// For 2 streams, port 7000, writes of 1000 bytes, 1.5 s and 5 Gbit/s.
    fn header(flags: u32, extended: u32) -> Vec<u8> {
        let words =
            [flags, 2, 7000, 1000, 0, -150_i32 as u32, 0, 0, extended, 0, 0, 0, 705_032_704, 0x100];
        words.map(u32::to_be_bytes).concat()
    }

    fn request(start: &[u8]) -> Result<Request, Error> {
        let Verdict::Accept(request) = examine(start)? else { panic!("{start:x?}") };
        Ok(request)
    }

    #[test]
    fn only_a_client_that_expects_a_reply_gets_one() {
        assert_eq!(request(&[0; 4]), Ok(Request::default()));
        assert_eq!(request(b"0123"), Ok(Request::default()), "the pattern of iperf -C");
        for (flags, extended) in [(0x4001_0080, 0), (0x4601_0080, 0), (0x4001_00a0, TRIP_TIMES)] {
            assert_eq!(request(&header(flags, extended)).unwrap().reply.len(), 28);
        }
    }

    #[test]
    fn the_server_sends_over_tcp_alone_and_to_no_schedule() {
        for (flags, extended, way) in [
            (0xc001_0081, 0, Way::Back { port: 7000, is_at_once: true }),
            (0xc001_0080, 0, Way::Back { port: 7000, is_at_once: false }),
            (0x4401_0080, 0x0400_0000, Way::Reverse),
            (0x4401_0080, 0x0800_0000, Way::FullDuplex),
        ] {
            let amount = Amount::Time(Duration::from_millis(1500));
            let order = Order { way, amount, message_bytes: 1000, bits_per_second: 5_000_000_000 };
            assert_eq!(request(&header(flags, extended)).unwrap().order, Some(order));
            assert!(examine_datagram(&header(flags, extended)).is_err());
            assert!(request(&header(flags, extended | TRIP_TIMES)).is_err());
        }
        assert!(request(&header(0x4601_00a0, TRIP_TIMES)).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn more_is_asked_for_only_if_it_fits(start in prop::collection::vec(any::<u8>(), 0..70)) {
            if let Ok(Verdict::Incomplete(wanted)) = examine(&start) {
                prop_assert!(start.len() < wanted && wanted <= MAX_BYTES);
            }
        }
    }
}
