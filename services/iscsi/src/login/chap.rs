//! CHAP (RFC 1994, and RFC 7143, 12.1.3).

use bareib_storage::Export;
use md5::{Digest, Md5};
use sha1::Sha1;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Failure;
use crate::Entropy;
use crate::text::{self, Pairs, Text};

const MAX_HASH_BYTES: usize = 32;
/// RFC 7143, 12.1.3.
const MAX_CHALLENGE_BYTES: usize = 1024;

type Hash = heapless::Vec<u8, MAX_HASH_BYTES>;

/// With its number in the registry of PPP authentication algorithms.
#[derive(Clone, Copy)]
enum Algorithm {
    Md5 = 5,
    Sha1 = 6,
    Sha256 = 7,
}

impl Algorithm {
    fn parse(value: &str) -> Option<Self> {
        let number = text::number(value)?;
        [Self::Md5, Self::Sha1, Self::Sha256].into_iter().find(|&it| it as u32 == number)
    }

    fn hash(self, parts: &[&[u8]]) -> Hash {
        fn with<D: Digest>(parts: &[&[u8]]) -> Hash {
            let hash = parts.iter().fold(D::new(), D::chain_update).finalize();
            Hash::from_slice(&hash).expect("no hash is longer")
        }
        match self {
            Self::Md5 => with::<Md5>(parts),
            Self::Sha1 => with::<Sha1>(parts),
            Self::Sha256 => with::<Sha256>(parts),
        }
    }
}

/// What we have asked an initiator to hash with its secret.
pub(super) struct Challenge {
    algorithm: Algorithm,
    identifier: u8,
    bytes: Hash,
}

impl Challenge {
    /// Answers the initiator's list of algorithms.
    pub(super) fn issue(offer: &str, entropy: Entropy, reply: &mut Text) -> Result<Self, Failure> {
        let algorithm = offer.split(',').find_map(Algorithm::parse).ok_or(Failure::NoAlgorithm)?;
        let mut random = [[0; 8]; MAX_HASH_BYTES / 8 + 1];
        for word in &mut random {
            *word = entropy().ok_or(Failure::NoEntropy)?.to_le_bytes();
        }
        let [identifier, seed @ ..] = &random;
        // This gives the length that suits the algorithm, and hides the generator's raw output.
        let bytes = algorithm.hash(&[seed.as_flattened()]);
        reply.add("CHAP_A", algorithm as u8);
        reply.add("CHAP_I", identifier[0]);
        reply.add("CHAP_C", text::hexadecimal(&bytes));
        Ok(Self { algorithm, identifier: identifier[0], bytes })
    }

    /// Checks that the initiator knows the secret of one of `exports`. Only then does it answer
    /// the initiator's own challenge, if there is one.
    pub(super) fn verify<'a>(
        &self,
        pairs: Pairs<'_>,
        exports: impl Iterator<Item = &'a Export>,
        reply: &mut Text,
    ) -> Result<(), Failure> {
        let value = |key| pairs.get(key).ok_or(Failure::Missing(key));
        let (user, mut room) = (value("CHAP_N")?, [0; MAX_CHALLENGE_BYTES]);
        let response = text::binary(value("CHAP_R")?, &mut room).ok_or(Failure::WrongSecret)?;
        let proven = exports.filter(|export| {
            export.chap().is_some_and(|chap| {
                let right = self.algorithm.hash(&[&[self.identifier], chap.secret(), &self.bytes]);
                (right.ct_eq(response) & chap.user().as_bytes().ct_eq(user.as_bytes())).into()
            })
        });
        let export = proven.min_by_key(|it| it.chap_mutual().is_none());
        let export = export.ok_or(Failure::WrongSecret)?;

        if pairs.get("CHAP_I").or(pairs.get("CHAP_C")).is_none() {
            return Ok(());
        }
        let identifier = pairs.get("CHAP_I").and_then(|it| u8::try_from(text::number(it)?).ok());
        let identifier = identifier.ok_or(Failure::BadValue("CHAP_I"))?;
        let challenge = pairs.get("CHAP_C").and_then(|value| text::binary(value, &mut room));
        let challenge = challenge.ok_or(Failure::BadValue("CHAP_C"))?;
        if challenge == self.bytes {
            return Err(Failure::Reflected);
        }
        let ours = export.chap_mutual().ok_or(Failure::NoMutualSecret)?;
        let proof = self.algorithm.hash(&[&[identifier], ours.secret(), challenge]);
        reply.add("CHAP_N", ours.user());
        reply.add("CHAP_R", text::hexadecimal(&proof));
        Ok(())
    }
}
