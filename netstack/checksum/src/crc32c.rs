//! CRC32C, for the header and data digests of iSCSI and NVMe over TCP.

use crc::{CRC_32_ISCSI, Crc, Table};

/// The small table: only CPUs from before 2009 need it.
static TABLE: Crc<u32, Table<1>> = Crc::<u32, Table<1>>::new(&CRC_32_ISCSI);

/// The digest of the bytes so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Crc32c(u32);

impl Crc32c {
    /// Its size on the wire.
    pub const BYTES: usize = 4;

    /// That of `bytes` alone, as it goes on the wire.
    pub fn of(bytes: &[u8]) -> [u8; Self::BYTES] {
        let mut digest = Self::default();
        digest.add(bytes);
        digest.to_bytes()
    }

    /// Takes in the next bytes.
    pub fn add(&mut self, bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        {
            cpufeatures::new!(has_instruction, "sse4.2");
            if has_instruction::get() {
                // SAFETY: CPUID has just said that this CPU has SSE4.2.
                self.0 = unsafe { by_instruction(self.0, bytes) };
                return;
            }
        }
        self.0 = by_table(self.0, bytes);
    }

    /// As it goes on the wire.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0.to_le_bytes()
    }
}

fn by_table(so_far: u32, bytes: &[u8]) -> u32 {
    let mut digest = TABLE.digest_with_initial((!so_far).reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn by_instruction(so_far: u32, bytes: &[u8]) -> u32 {
    use core::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u64};

    let (words, rest) = bytes.as_chunks();
    let add_word = |sum, word: &[u8; 8]| _mm_crc32_u64(sum, u64::from_le_bytes(*word));
    let sum = words.iter().fold(u64::from(!so_far), add_word);
    !rest.iter().fold(sum as u32, |sum, &byte| _mm_crc32_u8(sum, byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_the_standard_match() {
        assert_eq!(Crc32c::of(&[0; 32]), [0xaa, 0x36, 0x91, 0x8a]);
        assert_eq!(Crc32c::of(&[0xff; 32]), [0x43, 0xab, 0xa8, 0x62]);
        assert_eq!(Crc32c::of(&Vec::from_iter(0..32)), [0x4e, 0x79, 0xdd, 0x46]);
    }

    #[test]
    fn both_ways_agree_however_the_bytes_are_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..)).collect();
            let (first, second) = bytes.split_at(random.usize(..=bytes.len()));
            let mut digest = Crc32c::default();
            digest.add(first);
            digest.add(second);
            assert_eq!(digest.0, TABLE.checksum(&bytes));
            assert_eq!(by_table(by_table(0, first), second), digest.0);
        }
    }
}
