//! The protocol's numbers and fixed headers. Everything is big-endian.

use heapless::VecView;

/// `NBDMAGIC`, `IHAVEOPT`, and the flags for fixed newstyle and for leaving out the padding.
pub(crate) const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\x00\x03";
pub(crate) const CLIENT_FIXED_NEWSTYLE: u32 = 1 << 0;
pub(crate) const CLIENT_NO_ZEROES: u32 = 1 << 1;

const OPTION_MAGIC: u64 = u64::from_be_bytes(*b"IHAVEOPT");
const OPTION_REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const SIMPLE_REPLY_MAGIC: u32 = 0x6744_6698;
const CHUNK_MAGIC: u32 = 0x668e_33ef;
const CHUNK_IS_LAST: u16 = 1 << 0;

/// The longest read or write: what a client may assume of a server that it has not asked.
pub(crate) const MAX_PAYLOAD_BYTES: u32 = 32 << 20;

/// What a client asks for during the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OptionCode(u32);

impl OptionCode {
    pub(crate) const EXPORT_NAME: Self = Self(1);
    pub(crate) const ABORT: Self = Self(2);
    pub(crate) const LIST: Self = Self(3);
    pub(crate) const START_TLS: Self = Self(5);
    pub(crate) const INFO: Self = Self(6);
    pub(crate) const GO: Self = Self(7);
    pub(crate) const STRUCTURED_REPLY: Self = Self(8);
    pub(crate) const LIST_META_CONTEXT: Self = Self(9);
    pub(crate) const SET_META_CONTEXT: Self = Self(10);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OptionHeader {
    pub(crate) code: OptionCode,
    pub(crate) data_bytes: usize,
}

impl OptionHeader {
    pub(crate) const BYTES: usize = 16;

    /// `None` if the magic number is wrong.
    pub(crate) fn parse(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        (u64::from_be_bytes(field(bytes, 0)) == OPTION_MAGIC).then(|| Self {
            code: OptionCode(u32::from_be_bytes(field(bytes, 8))),
            data_bytes: u32::from_be_bytes(field(bytes, 12)) as usize,
        })
    }
}

/// The kinds of reply to an option. Errors have the top bit set.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(crate) enum OptionReply {
    Ack = 1,
    Server = 2,
    Info = 3,
    MetaContext = 4,
    Unsupported = 0x8000_0001,
    Policy = 0x8000_0002,
    Invalid = 0x8000_0003,
    Unknown = 0x8000_0006,
    TooBig = 0x8000_0009,
}

/// What an [`OptionReply::Info`] tells.
pub(crate) mod info {
    pub(crate) const EXPORT: [u8; 2] = [0, 0];
    pub(crate) const NAME: [u8; 2] = [0, 1];
    pub(crate) const DESCRIPTION: [u8; 2] = [0, 2];
    pub(crate) const BLOCK_SIZE: [u8; 2] = [0, 3];
}

/// The transmission flags.
pub(crate) mod feature {
    pub(crate) const HAS_FLAGS: u16 = 1 << 0;
    pub(crate) const READ_ONLY: u16 = 1 << 1;
    pub(crate) const FLUSH: u16 = 1 << 2;
    pub(crate) const FUA: u16 = 1 << 3;
    pub(crate) const TRIM: u16 = 1 << 5;
    pub(crate) const WRITE_ZEROES: u16 = 1 << 6;
    pub(crate) const MULTI_CONN: u16 = 1 << 8;
    pub(crate) const FAST_ZERO: u16 = 1 << 11;
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Command(u16);

impl Command {
    pub(crate) const READ: Self = Self(0);
    pub(crate) const WRITE: Self = Self(1);
    pub(crate) const DISCONNECT: Self = Self(2);
    pub(crate) const FLUSH: Self = Self(3);
    pub(crate) const TRIM: Self = Self(4);
    pub(crate) const WRITE_ZEROES: Self = Self(6);
    pub(crate) const BLOCK_STATUS: Self = Self(7);
}

/// The only metadata context, and the number by which replies name it.
pub(crate) const ALLOCATION_CONTEXT: &[u8] = b"base:allocation";
pub(crate) const ALLOCATION_CONTEXT_ID: [u8; 4] = 1_u32.to_be_bytes();
/// NBD_STATE_HOLE and NBD_STATE_ZERO.
const STATE_ZEROED_HOLE: u32 = 0b11;

pub(crate) const FLAG_FUA: u16 = 1 << 0;
pub(crate) const FLAG_NO_HOLE: u16 = 1 << 1;
pub(crate) const FLAG_ONE_EXTENT: u16 = 1 << 3;
pub(crate) const FLAG_FAST_ZERO: u16 = 1 << 4;

/// The client's name for a request, which its reply repeats.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cookie([u8; 8]);

#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestHeader {
    pub(crate) flags: u16,
    pub(crate) command: Command,
    pub(crate) cookie: Cookie,
    pub(crate) offset: u64,
    pub(crate) bytes: u32,
}

impl RequestHeader {
    pub(crate) const BYTES: usize = 28;

    /// `None` if the magic number is wrong.
    pub(crate) fn parse(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        (u32::from_be_bytes(field(bytes, 0)) == REQUEST_MAGIC).then(|| Self {
            flags: u16::from_be_bytes(field(bytes, 4)),
            command: Command(u16::from_be_bytes(field(bytes, 6))),
            cookie: Cookie(field(bytes, 8)),
            offset: u64::from_be_bytes(field(bytes, 16)),
            bytes: u32::from_be_bytes(field(bytes, 24)),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Errno {
    NotPermitted = 1,
    Io = 5,
    Invalid = 22,
    NoSpace = 28,
    NotSupported = 95,
}

#[derive(Clone, Copy)]
enum ChunkType {
    None = 0,
    Data = 1,
    BlockStatus = 5,
    Error = 0x8001,
}

pub(crate) fn option_reply(
    out: &mut VecView<u8>,
    code: OptionCode,
    reply: OptionReply,
    data: &[&[u8]],
) {
    let data_bytes = data.iter().map(|part| part.len() as u32).sum::<u32>();
    append(out, &[&OPTION_REPLY_MAGIC.to_be_bytes(), &code.0.to_be_bytes()]);
    append(out, &[&(reply as u32).to_be_bytes(), &data_bytes.to_be_bytes()]);
    append(out, data);
}

#[inline]
pub(crate) fn simple_reply(out: &mut VecView<u8>, cookie: Cookie, error: Option<Errno>) {
    let error = error.map_or(0, |errno| errno as u32);
    append(out, &[&SIMPLE_REPLY_MAGIC.to_be_bytes(), &error.to_be_bytes(), &cookie.0]);
}

/// All of a chunk but the `bytes` of data that end it.
#[inline]
pub(crate) fn data_chunk(
    out: &mut VecView<u8>,
    cookie: Cookie,
    offset: u64,
    bytes: usize,
    is_last: bool,
) {
    chunk(out, cookie, ChunkType::Data, size_of_val(&offset) + bytes, is_last);
    append(out, &[&offset.to_be_bytes()]);
}

pub(crate) fn empty_chunk(out: &mut VecView<u8>, cookie: Cookie) {
    chunk(out, cookie, ChunkType::None, 0, true);
}

/// Each extent is its length, and whether it is a hole.
pub(crate) fn status_chunk(out: &mut VecView<u8>, cookie: Cookie, extents: &[(u32, bool)]) {
    chunk(out, cookie, ChunkType::BlockStatus, 4 + 8 * extents.len(), true);
    append(out, &[&ALLOCATION_CONTEXT_ID]);
    for &(bytes, is_hole) in extents {
        let state = if is_hole { STATE_ZEROED_HOLE } else { 0 };
        append(out, &[&bytes.to_be_bytes(), &state.to_be_bytes()]);
    }
}

pub(crate) fn error_chunk(out: &mut VecView<u8>, cookie: Cookie, errno: Errno, message: &str) {
    let (errno, length) = ((errno as u32).to_be_bytes(), (message.len() as u16).to_be_bytes());
    chunk(out, cookie, ChunkType::Error, errno.len() + length.len() + message.len(), true);
    append(out, &[&errno, &length, message.as_bytes()]);
}

#[inline]
fn chunk(out: &mut VecView<u8>, cookie: Cookie, kind: ChunkType, bytes: usize, is_last: bool) {
    let flags = if is_last { CHUNK_IS_LAST } else { 0 };
    append(out, &[&CHUNK_MAGIC.to_be_bytes(), &flags.to_be_bytes(), &(kind as u16).to_be_bytes()]);
    append(out, &[&cookie.0, &(bytes as u32).to_be_bytes()]);
}

#[inline(always)]
pub(crate) fn append(out: &mut VecView<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part).expect("the buffer has room for the longest reply");
    }
}

/// As much of `message` as fits.
pub(crate) fn text<const BYTES: usize>(
    message: impl core::fmt::Display,
) -> heapless::String<BYTES> {
    let mut text = heapless::String::new();
    // Only a full string fails, and its start is still worth having.
    _ = core::fmt::write(&mut text, format_args!("{message}"));
    text
}

#[inline]
fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field lies within its header")
}
