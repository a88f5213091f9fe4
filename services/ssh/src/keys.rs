//! The node's key, and those of its administrators. All are Ed25519.

use core::fmt::{self, Display};

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::{Digest, Sha256};
use zssh::ed25519_dalek::{SigningKey, VerifyingKey};

const KIND: &str = "ssh-ed25519";
/// What a public key starts with on the wire: its kind and its own length (RFC 8709, section 4).
const PREFIX: &[u8; 19] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";
const BLOB_BYTES: usize = PREFIX.len() + 32;
const MAX_KEYS: usize = 32;

fn blob(key: &[u8; 32]) -> [u8; BLOB_BYTES] {
    core::array::from_fn(|at| PREFIX.get(at).copied().unwrap_or_else(|| key[at - PREFIX.len()]))
}

/// As `ssh-keygen -l` prints it.
fn fingerprint(key: &[u8; 32]) -> impl Display + use<> {
    let digest = Sha256::digest(blob(key));
    fmt::from_fn(move |f| write!(f, "SHA256:{}", Base64Display::new(&digest, &STANDARD_NO_PAD)))
}

/// The secret with which the node proves itself. Nothing prints it, not even `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct HostKey(pub(crate) [u8; 32]);

impl HostKey {
    /// Reads the 64 hexadecimal digits of `ssh-host-key=`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut seed = [0; 32];
        hex::decode_to_slice(text, &mut seed).ok().map(|()| Self(seed))
    }

    /// What `ssh` shows when it first meets the node.
    pub fn fingerprint(&self) -> impl Display + use<> {
        fingerprint(&self.public())
    }

    /// Its public half, as in a `known_hosts` file.
    pub fn public_line(&self) -> impl Display + use<> {
        let blob = blob(&self.public());
        fmt::from_fn(move |f| write!(f, "{KIND} {}", Base64Display::new(&blob, &STANDARD)))
    }

    fn public(&self) -> [u8; 32] {
        SigningKey::from_bytes(&self.0).verifying_key().to_bytes()
    }
}

impl fmt::Debug for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostKey").finish_non_exhaustive()
    }
}

/// A key that may log in. It displays as the log names its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UserKey {
    pub(crate) public: [u8; 32],
    /// The start of its comment.
    comment: heapless::String<48>,
}

pub(crate) type UserKeys = heapless::Vec<UserKey, MAX_KEYS>;

impl Display for UserKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.comment.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", fingerprint(&self.public), self.comment)
    }
}

/// Adds one or more lines of `authorized_keys`, parted by commas. A line with options is refused,
/// since they would not be obeyed.
pub(crate) fn add_keys(keys: &mut UserKeys, text: &str) -> Option<()> {
    let is_kind = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|it| word.starts_with(it));
    let is_data = |word: &&str| word.starts_with("AAAA");
    let mut words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
    let before = keys.len();
    while let Some(word) = words.next() {
        let data = if is_kind(word) { words.next_if(is_data) } else { Some(word).filter(is_data) };
        if let Some(data) = data {
            let mut blob = [0; BLOB_BYTES];
            STANDARD.decode_slice(data, &mut blob).ok().filter(|&it| it == BLOB_BYTES)?;
            let public = blob.strip_prefix(PREFIX)?.try_into().ok()?;
            VerifyingKey::from_bytes(&public).ok().filter(|key| !key.is_weak())?;
            keys.push(UserKey { public, comment: heapless::String::new() }).ok()?;
        } else {
            let comment = &mut keys[before..].last_mut()?.comment;
            let space = (!comment.is_empty()).then_some(' ');
            let mut printable = space.into_iter().chain(word.chars().filter(|it| !it.is_control()));
            _ = printable.try_for_each(|character| comment.push(character));
        }
    }
    (keys.len() > before).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Vec<String>> {
        let mut keys = UserKeys::new();
        add_keys(&mut keys, text).map(|()| keys.iter().map(UserKey::to_string).collect())
    }

    #[test]
    fn keys_read_back_with_their_comments_and_a_damaged_one_is_never_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let [a, b] = [(); 2].map(|()| HostKey(core::array::from_fn(|_| random.u8(..))));
            let text = format!("{} ann, at her desk,{}", a.public_line(), b.public_line());
            let expected =
                [format!("{} ann at her desk", a.fingerprint()), b.fingerprint().to_string()];
            assert_eq!(read(&text).unwrap(), expected);

            let mut cut = b.public_line().to_string();
            cut.remove(random.usize(KIND.len() + 1..cut.len()));
            assert_eq!(read(&cut), None, "{cut}");
        }
    }

    #[test]
    fn options_and_other_kinds_of_key_are_refused() {
        let good = HostKey([1; 32]).public_line();
        let rsa = "ssh-rsa AAAAB3NzaC1yc2EAAAADAQABAAAAAQ==";
        for text in [format!("restrict {good}"), format!("{good},{rsa}"), KIND.into(), ",".into()] {
            assert_eq!(read(&text), None, "{text}");
        }
    }
}
