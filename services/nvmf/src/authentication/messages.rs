//! Reading the messages that a host sends.

use super::Failure;
use super::group::VALUE_BYTES;
use super::proof::{Challenge, Hash, Value};
use crate::wire::{u16_at, u32_at};

/// A message starts with its type and its ID, and has its transaction at byte 4.
pub(super) const NEGOTIATE: [u8; 2] = [0, 0x00];
pub(super) const CHALLENGE: [u8; 2] = [1, 0x01];
pub(super) const REPLY: [u8; 2] = [1, 0x02];
pub(super) const SUCCESS1: [u8; 2] = [1, 0x03];
pub(super) const SUCCESS2: [u8; 2] = [1, 0x04];
pub(super) const FAILURE2: [u8; 2] = [0, 0xf0];
pub(super) const FAILURE1: [u8; 2] = [0, 0xf1];
/// The challenges and answers follow this many bytes.
pub(super) const HEADER_BYTES: usize = 16;
pub(super) const FFDHE2048: u8 = 1;

/// A message's kind and transaction.
pub(super) fn read_header(message: &[u8]) -> Result<([u8; 2], u16), Failure> {
    let header: &[u8; 8] = message.first_chunk().ok_or(Failure::Malformed)?;
    Ok(([header[0], header[1]], u16_at(header, 4)))
}

/// The hash to use, if the host offers one and our group.
pub(super) fn read_negotiate(message: &[u8]) -> Result<Hash, Failure> {
    const DH_HMAC_CHAP: u8 = 1;
    const LIST_BYTES: usize = 30;
    let (&[.., secure_channel, count], rest) =
        message.split_first_chunk::<8>().ok_or(Failure::Malformed)?;
    let offers = rest.as_chunks::<64>().0.get(..count.into()).ok_or(Failure::Malformed)?;
    if secure_channel != 0 {
        return Err(Failure::SecureChannel);
    }
    let [_, _, hashes, groups, lists @ ..] =
        offers.iter().find(|it| it[0] == DH_HMAC_CHAP).ok_or(Failure::NoProtocol)?;
    let list = |start: usize, count: &u8| {
        lists[start..][..LIST_BYTES].get(..(*count).into()).ok_or(Failure::Malformed)
    };
    let (hashes, groups) = (list(0, hashes)?, list(LIST_BYTES, groups)?);
    let hash = hashes.iter().find_map(|&number| Hash::numbered(number)).ok_or(Failure::NoHash)?;
    groups.contains(&FFDHE2048).then_some(hash).ok_or(Failure::NoGroup)
}

/// A host's answer to our challenge.
#[derive(Clone, Default)]
pub(super) struct Reply {
    pub(super) proof: Value,
    /// Its own, if it wants our proof.
    pub(super) challenge: Option<Challenge>,
}

/// Also returns the host's public value.
pub(super) fn read_reply(
    message: &[u8],
    hash: Hash,
) -> Result<(Reply, &[u8; VALUE_BYTES]), Failure> {
    let (header, rest) = message.split_first_chunk::<HEADER_BYTES>().ok_or(Failure::Malformed)?;
    let (values, rest) = rest.split_at_checked(2 * hash.bytes()).ok_or(Failure::Malformed)?;
    let lengths = (usize::from(header[6]), usize::from(u16_at(header, 10)));
    let public = rest
        .first_chunk()
        .filter(|_| lengths == (hash.bytes(), VALUE_BYTES))
        .ok_or(Failure::Malformed)?;
    let (proof, value) = values.split_at(hash.bytes());
    let [proof, value] = [proof, value].map(|it| it.iter().copied().collect());
    let challenge = (header[8] != 0).then_some(Challenge { value, sequence: u32_at(header, 12) });
    Ok((Reply { proof, challenge }, public))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn negotiate(hashes: &[u8], groups: &[u8]) -> Vec<u8> {
        let mut message =
            vec![0, 0, 0, 0, 7, 0, 0, 1, 1, 0, hashes.len() as u8, groups.len() as u8];
        for list in [hashes, groups] {
            message.extend(list.iter().chain(&[0; 30]).take(30));
        }
        message
    }

    #[test]
    fn the_hosts_first_known_hash_is_taken_and_no_exchange_goes_without_a_group() {
        assert_eq!(read_negotiate(&negotiate(&[9, 3, 1], &[0, 1, 5])), Ok(Hash::Sha512));
        assert_eq!(read_negotiate(&negotiate(&[9], &[1])), Err(Failure::NoHash));
        assert_eq!(read_negotiate(&negotiate(&[1], &[0, 2])), Err(Failure::NoGroup));
    }

    #[test]
    fn a_damaged_message_is_refused_or_read_within_its_bounds() {
        let (mut random, mut passed) = (fastrand::Rng::with_seed(1), [0; 2]);
        let mut reply = vec![1, 2, 0, 0, 7, 0, 32, 0, 1, 0, 0, 1];
        reply.resize(HEADER_BYTES + 64 + VALUE_BYTES, 5);
        for _ in 0..20_000 {
            let mut messages = [negotiate(&[1, 2, 3], &[0, 1]), reply.clone()];
            for message in &mut messages {
                message[random.usize(..16)] = random.u8(..);
                message.truncate(random.usize(..4 * message.len()));
            }
            passed[0] += usize::from(read_negotiate(&messages[0]).is_ok());
            if let Ok((reply, _)) = read_reply(&messages[1], Hash::Sha256) {
                assert_eq!((reply.proof.len(), messages[1].len()), (32, 336));
                passed[1] += 1;
            }
        }
        assert!(passed.iter().all(|count| (5000..15_000).contains(count)), "{passed:?}");
    }
}
