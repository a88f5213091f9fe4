//! The wire formats against bytes that were written out without them, and against random ones.

mod layouts;
mod packets;
mod properties;

/// The bytes that `text` spells in hexadecimal. Spaces are for the reader.
fn hex(text: &str) -> Vec<u8> {
    let digits = String::from_iter(text.split_whitespace());
    let pairs = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]);
    pairs.map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect()
}
