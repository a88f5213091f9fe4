//! What hosts and exports prove themselves with. Nothing prints a secret, not even `Debug`.

use core::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crc::{CRC_32_ISO_HDLC, Crc, NoTable};

/// A CHAP name and its secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    user: heapless::String<128>,
    secret: heapless::String<128>,
}

impl Credentials {
    /// Reads `USER:SECRET`. The user ends at the first colon, so the secret may have more.
    pub fn parse(text: &str) -> Option<Self> {
        let (user, secret) = text.split_once(':')?;
        if user.is_empty() || secret.is_empty() || text.contains(char::is_control) {
            return None;
        }
        Some(Self { user: user.try_into().ok()?, secret: secret.try_into().ok()? })
    }

    /// The name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The secret, for a digest.
    pub fn secret(&self) -> &[u8] {
        self.secret.as_bytes()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A DH-HMAC-CHAP secret.
#[derive(Clone, PartialEq, Eq)]
pub struct DhchapKey {
    transformation: u8,
    secret: heapless::Vec<u8, 64>,
}

impl DhchapKey {
    /// Reads `DHHC-1:00:BASE64:`, as `nvme gen-dhchap-key` prints it. A key that has lost or changed
    /// a character fails its checksum, and is refused.
    pub fn parse(text: &str) -> Option<Self> {
        let (hash, encoded) = text.strip_prefix("DHHC-1:")?.split_once(':')?;
        let transformation = ["00", "01", "02", "03"].iter().position(|&it| it == hash)? as u8;
        let mut room = [0; 72];
        let encoded = encoded.strip_suffix(':').unwrap_or(encoded);
        let bytes = STANDARD.decode_slice(encoded, &mut room).ok()?;
        let (secret, checksum) = room[..bytes].split_last_chunk()?;
        let is_whole = matches!(secret.len(), 32 | 48 | 64)
            && Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC).checksum(secret).to_le_bytes()
                == *checksum;
        is_whole.then_some(Self { transformation, secret: secret.try_into().ok()? })
    }

    /// The hash that binds the secret to its owner's NQN: 1 to 3 for SHA-256, -384 and -512, or 0 if
    /// the secret is used as it is.
    pub fn transformation(&self) -> u8 {
        self.transformation
    }

    /// The secret, for an HMAC.
    pub fn secret(&self) -> &[u8] {
        &self.secret
    }
}

impl fmt::Debug for DhchapKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DhchapKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(hash: u8, secret: &[u8]) -> String {
        let checksum = Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(secret).to_le_bytes();
        let mut room = [0; 128];
        let bytes = STANDARD.encode_slice([secret, &checksum].concat(), &mut room).unwrap();
        format!("DHHC-1:{hash:02}:{}:", str::from_utf8(&room[..bytes]).unwrap())
    }

    #[test]
    fn a_key_reads_back_unless_a_character_of_its_secret_is_changed_or_lost() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (hash, bytes) = (random.u8(..4), 32 + 16 * random.usize(..3));
            let secret = Vec::from_iter((0..bytes).map(|_| random.u8(..)));
            let text = printed(hash, &secret);
            let key = DhchapKey::parse(&text).unwrap();
            assert_eq!((key.transformation(), key.secret()), (hash, &secret[..]));
            assert_eq!(DhchapKey::parse(text.trim_end_matches(':')), Some(key));

            let at = random.usize(10..text.len() - 1);
            let (before, after) = (&text[..at], &text[at + 1..]);
            let other = if text[at..].starts_with('A') { 'B' } else { 'A' };
            assert_eq!(DhchapKey::parse(&format!("{before}{other}{after}")), None);
            assert_eq!(DhchapKey::parse(&format!("{before}{after}")), None);
        }
    }

    #[test]
    fn other_lengths_and_hashes_are_refused() {
        for text in [printed(0, &[1; 16]), printed(0, &[1; 65]), printed(4, &[1; 32])] {
            assert_eq!(DhchapKey::parse(&text), None, "{text}");
        }
    }
}
