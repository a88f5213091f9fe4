//! Diffie-Hellman in the group ffdhe2048 (RFC 7919, A.1), a little at a time.

use core::task::Poll;

use crypto_bigint::modular::ConstMontyForm;
use crypto_bigint::{Choice, CtSelect, U2048, const_monty_params};

/// The size of a public or a shared value, which is big-endian and padded with zeroes.
pub(super) const VALUE_BYTES: usize = U2048::BYTES;
/// RFC 7919 asks for 225 bits or more.
pub(super) type Exponent = [u8; 32];
/// A whole exponentiation would hold up all I/O for a millisecond.
const STEP_BITS: usize = 16;

const_monty_params!(
    Prime,
    U2048,
    "FFFFFFFFFFFFFFFFADF85458A2BB4A9AAFDC5620273D3CF1D8B9C583CE2D3695\
     A9E13641146433FBCC939DCE249B3EF97D2FE363630C75D8F681B202AEC4617A\
     D3DF1ED5D5FD65612433F51F5F066ED0856365553DED1AF3B557135E7F57C935\
     984F0C70E0E68B77E2A689DAF3EFE8721DF158A136ADE73530ACCA4F483A797A\
     BC0AB182B324FB61D108A94BB2C8E3FBB96ADAB760D7F4681D4F42A3DE394DF4\
     AE56EDE76372BB190B07A7C8EE0A6D709E02FCE1CDF7E2ECC03404CD28342F61\
     9172FE9CE98583FF8E4F1232EEF28183C3FE3B1B4C6FAD733BB5FCBC2EC22005\
     C58EF1837D1683B2C6F34A26C1B2EFFA886B423861285C97FFFFFFFFFFFFFFFF"
);

type Element = ConstMontyForm<Prime, { U2048::LIMBS }>;

/// An exponentiation that is under way. Its time does not depend on the exponent.
pub(super) struct Power {
    base: Element,
    so_far: Element,
    done_bits: usize,
}

impl Power {
    /// For our public value.
    pub(super) fn of_generator() -> Self {
        Self { base: Element::new(&U2048::from_u8(2)), so_far: Element::ONE, done_bits: 0 }
    }

    /// For the shared value. `None` for a public value that would make that known to anyone.
    pub(super) fn of_public(value: &[u8; VALUE_BYTES]) -> Option<Self> {
        let value = U2048::from_be_slice(value);
        let is_safe = value > U2048::ONE && value < Element::ONE.neg().retrieve();
        is_safe.then(|| Self { base: Element::new(&value), ..Self::of_generator() })
    }

    /// Takes the next bits of `exponent`, which must be the same each time.
    pub(super) fn step(&mut self, exponent: &Exponent) -> Poll<[u8; VALUE_BYTES]> {
        for bit in self.done_bits..self.done_bits + STEP_BITS {
            let square = self.so_far.square();
            let is_set = Choice::from_u8_lsb(exponent[bit / 8] >> (7 - bit % 8));
            self.so_far = square.ct_select(&(square * self.base), is_set);
        }
        self.done_bits += STEP_BITS;
        if self.done_bits < 8 * exponent.len() {
            return Poll::Pending;
        }
        Poll::Ready(self.so_far.retrieve().to_be_bytes().into())
    }
}

#[cfg(test)]
mod tests {
    use crypto_bigint::U256;

    use super::*;

    fn finish(mut power: Power, exponent: &Exponent) -> [u8; VALUE_BYTES] {
        loop {
            if let Poll::Ready(value) = power.step(exponent) {
                return value;
            }
        }
    }

    #[test]
    fn both_sides_reach_the_value_that_one_exponentiation_gives() {
        let (mut ours, mut theirs, mut random) = ([0; 32], [0; 32], fastrand::Rng::with_seed(1));
        random.fill(&mut ours);
        random.fill(&mut theirs);
        let shared = |first, second| {
            finish(Power::of_public(&finish(Power::of_generator(), first)).unwrap(), second)
        };
        let [x, y] = [ours, theirs].map(|it| U256::from_be_slice(&it));
        let expected: [u8; VALUE_BYTES] =
            Power::of_generator().base.pow(&x).pow(&y).retrieve().to_be_bytes().into();
        assert_eq!([shared(&ours, &theirs), shared(&theirs, &ours)], [expected; 2]);
    }

    #[test]
    fn the_trivial_public_values_are_refused() {
        let last = Element::ONE.neg().retrieve();
        for value in [U2048::ZERO, U2048::ONE, last, last + U2048::ONE, U2048::MAX] {
            assert!(Power::of_public(&value.to_be_bytes().into()).is_none(), "{value}");
        }
    }
}
