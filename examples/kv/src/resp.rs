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
