//! Lists of `key=value` (RFC 7143, 6.1).

use core::fmt::{self, Write};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

/// The most text in one request or reply, over all its PDUs. Also the longest data segment that
/// either side may send until the other has declared its own limit.
pub(crate) const TEXT_BYTES: usize = 8192;
const MAX_KEY_BYTES: usize = 63;

/// A well-formed list.
#[derive(Clone, Copy)]
pub(crate) struct Pairs<'a>(&'a str);

impl<'a> Pairs<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let is_key = |key: &str| {
            (1..=MAX_KEY_BYTES).contains(&key.len()) && key.bytes().all(|it| it.is_ascii_graphic())
        };
        let is_pair = |item: &str| item.split_once('=').is_some_and(|(key, _)| is_key(key));
        let is_whole = text.is_empty() || text.ends_with('\0');
        // Some initiators count their padding as text.
        let mut items = text.split('\0').filter(|item| !item.is_empty());
        (is_whole && items.all(is_pair)).then_some(Self(text))
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split('\0').filter_map(|item| item.split_once('='))
    }

    pub(crate) fn get(self, wanted: &str) -> Option<&'a str> {
        self.iter().find(|&(key, _)| key == wanted).map(|(_, value)| value)
    }
}

/// The data of a PDU that is no SCSI data: text, a ping or a rejected header.
pub(crate) struct Text {
    buffer: &'static mut [u8],
    length: usize,
    has_overflowed: bool,
}

impl Text {
    pub(crate) fn new(buffer: &'static mut [u8]) -> Self {
        Self { buffer, length: 0, has_overflowed: false }
    }

    pub(crate) fn clear(&mut self) {
        (self.length, self.has_overflowed) = (0, false);
    }

    /// What has fitted.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        let room = &mut self.buffer[self.length..];
        let count = bytes.len().min(room.len());
        room[..count].copy_from_slice(&bytes[..count]);
        self.length += count;
        self.has_overflowed |= count < bytes.len();
    }

    pub(crate) fn add(&mut self, key: &str, value: impl fmt::Display) {
        // An overflow is remembered, and is no error here.
        _ = write!(self, "{key}={value}\0");
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.extend(text.as_bytes());
        Ok(())
    }
}

/// A number in decimal, or in hexadecimal after `0x`.
pub(crate) fn number(value: &str) -> Option<u32> {
    let (digits, radix) = after_prefix(value, "0x").map_or((value, 10), |digits| (digits, 16));
    u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// Decodes hexadecimal after `0x`, or base64 after `0b`, into the start of `out`.
pub(crate) fn binary<'a>(value: &str, out: &'a mut [u8]) -> Option<&'a [u8]> {
    const BASE64: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let length = if let Some(digits) = after_prefix(value, "0x") {
        let length = digits.len().div_ceil(2);
        // An odd count of digits stands for a leading zero.
        for (byte, pair) in
            out.get_mut(..length)?.iter_mut().zip(digits.as_bytes().rchunks(2).rev())
        {
            let add = |sum: u8, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u8);
            *byte = pair.iter().try_fold(0, add)?;
        }
        length
    } else {
        BASE64.decode_slice(after_prefix(value, "0b")?, out).ok()?
    };
    (length > 0).then(|| &out[..length])
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_str("0x")?;
        bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    })
}

fn after_prefix<'a>(value: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = value.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_needs_keys_and_its_last_zero() {
        let pairs = Pairs::parse(b"A=1=2\0B=\0\0\0").unwrap();
        assert_eq!(Vec::from_iter(pairs.iter()), [("A", "1=2"), ("B", "")]);
        for bad in [&b"A=1"[..], b"A\0", b"=1\0", b"A B=1\0", b"A=\xff\0"] {
            assert!(Pairs::parse(bad).is_none(), "{bad:?}");
        }
    }

    #[test]
    fn numbers_are_decimal_or_hexadecimal() {
        assert_eq!(["512", "0X2f"].map(number), [Some(512), Some(47)]);
        assert_eq!(["", "0x", "+1", "-1", "4294967296", "1k"].map(number), [None; 6]);
    }

    #[test]
    fn binary_values_come_back_from_both_encodings() {
        let mut random = fastrand::Rng::with_seed(3);
        for length in 1..=32 {
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let mut digits = [0; 44];
            let count = base64::prelude::BASE64_STANDARD.encode_slice(&bytes, &mut digits).unwrap();
            let base64 = format!("0B{}", str::from_utf8(&digits[..count]).unwrap());
            for value in [hexadecimal(&bytes).to_string(), base64] {
                assert_eq!(binary(&value, &mut [0; 32][..length]), Some(&bytes[..]));
                assert_eq!(binary(&value, &mut [0; 32][..length - 1]), None);
            }
        }
        assert_eq!(binary("0xaBc", &mut [0; 4]), Some(&[0x0a, 0xbc][..]));
        for bad in ["0x", "0b", "0xg0", "0xé", "12", "0b*"] {
            assert_eq!(binary(bad, &mut [0; 4]), None, "{bad}");
        }
    }
}
