//! The Redis protocol, RESP2: requests as arrays or as plain lines, and replies.

use alloc::vec::Vec;
use alloc::{format, string::ToString};

/// A request that breaks the protocol.
pub struct Malformed;

/// A request's words, and how many bytes it takes.
pub type Request<'a> = (Vec<&'a [u8]>, usize);

/// The first request in `input`, unless more of it is still to come.
pub fn parse(input: &[u8]) -> Result<Option<Request<'_>>, Malformed> {
    let mut rest = input;
    let Some(first) = line(&mut rest) else { return Ok(None) };
    let mut words = Vec::new();
    if first.starts_with(b"*") {
        for _ in 0..length(b"*", first)? {
            let Some(header) = line(&mut rest) else { return Ok(None) };
            let Some(word) = rest.split_off(..length(b"$", header)?) else { return Ok(None) };
            match line(&mut rest) {
                None => return Ok(None),
                Some([]) => words.push(word),
                Some(_) => return Err(Malformed),
            }
        }
    } else {
        words.extend(first.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    }
    Ok(Some((words, input.len() - rest.len())))
}

fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    let line = &rest.split_off(..=end)?[..end];
    Some(line.strip_suffix(b"\r").unwrap_or(line))
}

fn length(prefix: &[u8], line: &[u8]) -> Result<usize, Malformed> {
    line.strip_prefix(prefix).and_then(number).ok_or(Malformed)
}

pub fn number<T: core::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

pub enum Reply {
    Status(&'static str),
    Error(&'static str),
    Integer(i64),
    Value(Option<Vec<u8>>),
}

impl Reply {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Status(text) => format!("+{text}\r\n").into(),
            Self::Error(text) => format!("-ERR {text}\r\n").into(),
            Self::Integer(number) => format!(":{number}\r\n").into(),
            Self::Value(None) => b"$-1\r\n".into(),
            Self::Value(Some(value)) => {
                [b"$", value.len().to_string().as_bytes(), b"\r\n", value, b"\r\n"].concat()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Mostly of the bytes that mean something in the protocol.
    fn noise(rng: &mut Rng) -> Vec<u8> {
        (0..rng.usize(..12)).map(|_| *rng.choice(b"*$-0129 \r\n\r\n\0\xff").unwrap()).collect()
    }

    #[test]
    fn a_request_is_read_whole_and_not_before_its_last_byte() {
        let rng = &mut Rng::with_seed(1);
        for _ in 0..1000 {
            let words = Vec::from_iter((0..rng.usize(..5)).map(|_| noise(rng)));
            let mut input = format!("*{}\r\n", words.len()).into_bytes();
            input.extend(words.iter().flat_map(|it| Reply::Value(Some(it.clone())).to_bytes()));
            let bytes = input.len();
            input.extend(noise(rng));

            assert!((0..bytes).all(|end| matches!(parse(&input[..end]), Ok(None))), "{input:?}");
            let expected = (words.iter().map(Vec::as_slice).collect(), bytes);
            assert_eq!(parse(&input).ok(), Some(Some(expected)));
        }
    }

    #[test]
    fn more_input_never_changes_a_verdict() {
        let rng = &mut Rng::with_seed(2);
        for _ in 0..20_000 {
            let input = [b"*1\n$".split_at(rng.usize(..=4)).0, &noise(rng)].concat();
            let longer = [&input[..], &noise(rng)].concat();
            if !matches!(parse(&input), Ok(None)) {
                assert_eq!(parse(&input).ok(), parse(&longer).ok(), "{input:?}");
            }
        }
    }
}
