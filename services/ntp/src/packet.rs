//! A client's request and a server's reply (RFC 4330, section 4).

use core::time::Duration;

use bareib_runtime::TimeOfDay;

pub(crate) const BYTES: usize = 48;

const CLIENT_OF_VERSION_4: u8 = 4 << 3 | 3;
const SERVER: u8 = 4;
const UNSYNCHRONISED: u8 = 3;
const ORIGIN: usize = 24;
const RECEIVE: usize = 32;
const TRANSMIT: usize = 40;
const SECONDS_FROM_1900_TO_1970: u64 = 2_208_988_800;

/// In place of our time it has `nonce`, which the reply must repeat.
pub(crate) fn request(nonce: u64) -> [u8; BYTES] {
    let mut packet = [0; BYTES];
    packet[0] = CLIENT_OF_VERSION_4;
    packet[TRANSMIT..].copy_from_slice(&nonce.to_be_bytes());
    packet
}

/// The time at which a reply has arrived, so long after its request, if it can be believed.
pub(crate) fn read_reply(
    packet: &[u8; BYTES],
    nonce: u64,
    round_trip: Duration,
) -> Option<TimeOfDay> {
    let field = |at: usize| u64::from_be_bytes(*packet[at..].first_chunk().expect("it is within"));
    let is_valid = packet[0] & 7 == SERVER
        && packet[0] >> 6 != UNSYNCHRONISED
        && (1..=15).contains(&packet[1])
        && field(ORIGIN) == nonce
        && field(TRANSMIT) != 0;
    let (received, sent) = (since_1970(field(RECEIVE))?, since_1970(field(TRANSMIT))?);
    let on_the_wire = round_trip.saturating_sub(sent.saturating_sub(received));
    is_valid.then_some(TimeOfDay(sent + on_the_wire / 2))
}

/// The seconds wrap in 2036, so those in their lower half are taken to be after that.
fn since_1970(timestamp: u64) -> Option<Duration> {
    let seconds = timestamp >> 32 | u64::from(timestamp >> 63 == 0) << 32;
    let nanos = ((timestamp & u64::from(u32::MAX)) * 1_000_000_000) >> 32;
    Some(Duration::new(seconds.checked_sub(SECONDS_FROM_1900_TO_1970)?, nanos as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(nonce: u64, timestamp: u64) -> [u8; BYTES] {
        let mut packet = [0; BYTES];
        packet[..2].copy_from_slice(&[4 << 3 | SERVER, 2]);
        for (at, value) in [(ORIGIN, nonce), (RECEIVE, timestamp), (TRANSMIT, timestamp)] {
            packet[at..][..8].copy_from_slice(&value.to_be_bytes());
        }
        packet
    }

    #[test]
    fn the_time_is_right_on_both_sides_of_2036() {
        let read = |timestamp| read_reply(&reply(7, timestamp), 7, Duration::from_millis(20));
        let text = |timestamp| read(timestamp).unwrap().to_string();
        assert_eq!(text(u64::from(u32::MAX) << 32 | 1 << 31), "2036-02-07T06:28:15.510Z");
        assert_eq!(text(1 << 32), "2036-02-07T06:28:17.010Z");
    }

    #[test]
    fn only_a_synchronised_servers_answer_to_our_request_is_believed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut packet, at) = (reply(7, random.u64(..)), random.usize(..BYTES));
            packet[at] ^= random.u8(1..);
            let is_refused = read_reply(&packet, 7, Duration::from_secs(1)).is_none();
            let is_bad =
                packet[0] & 7 != 4 || packet[0] >= 0xc0 || packet[1] == 0 || packet[1] > 15;
            assert!(is_refused || !(is_bad || (ORIGIN..RECEIVE).contains(&at)), "{packet:?}");
        }
    }
}
