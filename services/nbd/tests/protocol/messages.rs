//! The client's side of the wire, from the protocol's document and not from the server's code.

use std::collections::HashMap;

pub(crate) const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\0\x03";
/// Fixed newstyle, and no padding.
pub(crate) const FLAGS: &[u8] = &[0, 0, 0, 3];
pub(crate) const STRUCTURED: &[u8] = b"IHAVEOPT\0\0\0\x08\0\0\0\0";

pub(crate) const READ: u16 = 0;
pub(crate) const WRITE: u16 = 1;
pub(crate) const DISC: u16 = 2;
pub(crate) const FLUSH: u16 = 3;
pub(crate) const TRIM: u16 = 4;
pub(crate) const ZEROES: u16 = 6;
pub(crate) const FUA: u16 = 1;
pub(crate) const NO_HOLE: u16 = 2;

pub(crate) const EPERM: u32 = 1;
pub(crate) const EIO: u32 = 5;
pub(crate) const EINVAL: u32 = 22;
pub(crate) const ENOSPC: u32 = 28;

/// Pairs of hex digits, and text in single quotes.
pub(crate) fn bytes(text: &str) -> Vec<u8> {
    let hex = |part: &str| {
        let digits: Vec<_> = part.chars().filter_map(|digit| digit.to_digit(16)).collect();
        digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect::<Vec<_>>()
    };
    let parts = text.split('\'').enumerate();
    parts.flat_map(|(index, part)| if index % 2 == 0 { hex(part) } else { part.into() }).collect()
}

pub(crate) fn option(code: u32, data: &[u8]) -> Vec<u8> {
    [b"IHAVEOPT", &code.to_be_bytes()[..], &(data.len() as u32).to_be_bytes(), data].concat()
}

/// The data of `INFO` or `GO`, with no wishes.
pub(crate) fn named(export: &str) -> Vec<u8> {
    [&(export.len() as u32).to_be_bytes(), export.as_bytes(), &[0, 0]].concat()
}

pub(crate) fn go(export: &str) -> Vec<u8> {
    option(7, &named(export))
}

/// The type and the data of each reply to an option.
pub(crate) fn option_replies(mut wire: &[u8]) -> Vec<(u32, String)> {
    let mut replies = Vec::new();
    while !wire.is_empty() {
        assert_eq!(take(&mut wire, 8), 0x3_e889_0455_65a9);
        let [_, kind, length] = [4; 3].map(|bytes| take(&mut wire, bytes));
        let data = wire.split_off(..length as usize).unwrap();
        replies.push((kind as u32, String::from_utf8_lossy(data).into()));
    }
    replies
}

pub(crate) fn request(command: u16, flags: u16, cookie: u64, offset: u64, bytes: usize) -> Vec<u8> {
    let [flags, command] = [flags, command].map(u16::to_be_bytes);
    let [cookie, offset] = [cookie, offset].map(u64::to_be_bytes);
    let [magic, bytes] = [0x2560_9513, bytes as u32].map(u32::to_be_bytes);
    [&magic[..], &flags, &command, &cookie, &offset, &bytes].concat()
}

pub(crate) fn write(flags: u16, cookie: u64, offset: u64, data: &[u8]) -> Vec<u8> {
    [&request(WRITE, flags, cookie, offset, data.len()), data].concat()
}

/// The cookie of a reply, and its data or error number.
pub(crate) type Reply = (u64, Result<Vec<u8>, u32>);

/// Whole replies, in the order in which they end. `read_of` gives the offset and length of a read.
pub(crate) fn replies(mut wire: &[u8], read_of: impl Fn(u64) -> (u64, usize)) -> Vec<Reply> {
    let (mut replies, mut partial) = (Vec::new(), HashMap::<u64, Vec<u8>>::new());
    while !wire.is_empty() {
        let [magic, word, cookie] = [4, 4, 8].map(|bytes| take(&mut wire, bytes));
        let (offset, length) = read_of(cookie);
        let (mut data, mut errno) = (partial.remove(&cookie).unwrap_or_default(), 0);
        if magic == 0x6744_6698 {
            errno = word as u32;
            data.extend(wire.split_off(..if errno == 0 { length } else { 0 }).unwrap());
        } else {
            assert_eq!(magic, 0x668e_33ef);
            let body_bytes = take(&mut wire, 4) as usize;
            let mut body = wire.split_off(..body_bytes).unwrap();
            match word & 0xffff {
                0 => assert_eq!((word, body_bytes), (0x1_0000, 0)),
                1 => {
                    assert_eq!(take(&mut body, 8), offset + data.len() as u64);
                    assert!(!body.is_empty());
                    data.extend(body);
                }
                _ => {
                    errno = take(&mut body, 4) as u32;
                    assert_eq!((word, take(&mut body, 2)), (0x1_8001, body_bytes as u64 - 6));
                }
            }
            if word >> 16 == 0 {
                partial.insert(cookie, data);
                continue;
            }
        }
        assert!(errno != 0 || data.len() == length);
        replies.push((cookie, if errno == 0 { Ok(data) } else { Err(errno) }));
    }
    assert!(partial.is_empty());
    replies
}

/// The same, where no request is a read that succeeds.
pub(crate) fn verdicts(wire: &[u8]) -> Vec<(u64, u32)> {
    let replies = replies(wire, |_| (0, 0)).into_iter();
    replies.map(|(cookie, result)| (cookie, result.err().unwrap_or(0))).collect()
}

fn take(wire: &mut &[u8], bytes: usize) -> u64 {
    wire.split_off(..bytes).unwrap().iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
