//! The HMACs by which each side shows that it has its key.

use bareib_storage::DhchapKey;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha384, Sha512};

/// A digest, or a challenge of that size.
pub(super) type Value = heapless::Vec<u8, 64>;

/// Each has its number in the protocol, and in a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Hash {
    #[default]
    Sha256 = 1,
    Sha384 = 2,
    Sha512 = 3,
}

impl Hash {
    pub(super) fn numbered(number: u8) -> Option<Self> {
        [Self::Sha256, Self::Sha384, Self::Sha512].into_iter().find(|&it| it as u8 == number)
    }

    pub(super) fn bytes(self) -> usize {
        16 + 16 * self as usize
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Value {
        match self {
            Self::Sha256 => Sha256::digest(bytes).into_iter().collect(),
            Self::Sha384 => Sha384::digest(bytes).into_iter().collect(),
            Self::Sha512 => Sha512::digest(bytes).into_iter().collect(),
        }
    }

    fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Value {
        fn of<M: Mac + KeyInit>(key: &[u8], parts: &[&[u8]]) -> Value {
            let mut mac = M::new_from_slice(key).expect("an HMAC takes a key of any length");
            parts.iter().for_each(|part| mac.update(part));
            mac.finalize().into_bytes().into_iter().collect()
        }
        match self {
            Self::Sha256 => of::<Hmac<Sha256>>(key, parts),
            Self::Sha384 => of::<Hmac<Sha384>>(key, parts),
            Self::Sha512 => of::<Hmac<Sha512>>(key, parts),
        }
    }
}

/// What one side has asked the other to answer.
#[derive(Clone, Default)]
pub(super) struct Challenge {
    pub(super) value: Value,
    pub(super) sequence: u32,
}

/// What both proofs of one exchange rest on.
pub(super) struct Exchange<'a> {
    pub(super) hash: Hash,
    pub(super) transaction: u16,
    /// The digest of the Diffie-Hellman value. With it, a recorded exchange is no help in guessing a key.
    pub(super) session_key: &'a [u8],
}

impl Exchange<'_> {
    /// The answer of the side with this role, key and NQN, to the side called `other`.
    pub(super) fn proof(
        &self,
        challenge: &Challenge,
        role: &str,
        key: &DhchapKey,
        [own, other]: [&str; 2],
    ) -> Value {
        let key = match Hash::numbered(key.transformation()) {
            Some(hash) => hash.hmac(key.secret(), &[own.as_bytes(), b"NVMe-over-Fabrics"]),
            None => key.secret().iter().copied().collect(),
        };
        let augmented = self.hash.hmac(self.session_key, &[&challenge.value]);
        let (sequence, transaction) =
            (challenge.sequence.to_le_bytes(), self.transaction.to_le_bytes());
        let [role, own, other] = [role, own, other].map(str::as_bytes);
        self.hash.hmac(&key, &[&augmented, &sequence, &transaction, &[0], role, own, &[0], other])
    }
}
