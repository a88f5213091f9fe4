//! What `dtestcm` and DAPL's socket connection manager say. Numbers are big-endian.

use core::fmt::Write;
use core::net::IpAddr;

use bareib_app::rdma::{Endpoint, Lid, Mtu, Psn, Qpn};

pub const GREETING_BYTES: usize = 128;
/// A header, and the private data that `dtestcm` always sends.
pub const MESSAGE_BYTES: usize = PRIVATE_DATA + PRIVATE_DATA_BYTES as usize;
const PRIVATE_DATA_BYTES: u16 = 48;
/// The client checks that its server has the same one.
const PROVIDER: &str = "ofa-v2-mlx4_0-1";

/// Where the fields are.
const VERSION: usize = 0;
const OPERATION: usize = 2;
const PRIVATE_DATA_LENGTH: usize = 16;
const MTU: usize = 32;
const LID: usize = 38;
const QPN: usize = 40;
const GID: usize = 44;
const TRANSPORT: usize = 63;
const PRIVATE_DATA: usize = 148;

const OUR_VERSION: u16 = 9;
const REQUEST: u16 = 1;
const REPLY: u16 = 2;
const RELIABLE: u8 = 2;

/// The server's address, as the hexadecimal of a little-endian word.
pub fn greeting(own: IpAddr) -> [u8; GREETING_BYTES] {
    let address = if let IpAddr::V4(address) = own { address.to_bits().swap_bytes() } else { 0 };
    let mut text = heapless::Vec::<u8, GREETING_BYTES>::new();
    _ = write!(text, "0000:00000000:00000000:{address:08x}:{PROVIDER}");
    core::array::from_fn(|at| text.get(at).copied().unwrap_or(0))
}

/// The client's end, if the message asks for what we offer.
pub fn read_request(message: &[u8; MESSAGE_BYTES]) -> Option<Endpoint> {
    let half = |at: usize| u16::from_be_bytes([message[at], message[at + 1]]);
    let mut theirs = Endpoint::default();
    theirs.lid = Lid(half(LID));
    theirs.qpn = Qpn(u32::from(half(QPN)) << 16 | u32::from(half(QPN + 2)));
    (theirs.psn, theirs.mtu) = (Psn(1), agreed_mtu(message));
    let asked = [VERSION, OPERATION, PRIVATE_DATA_LENGTH].map(half);
    (asked == [OUR_VERSION, REQUEST, PRIVATE_DATA_BYTES] && message[TRANSPORT] == RELIABLE)
        .then_some(theirs)
}

/// The client wants each byte of its private data back, with one added.
pub fn reply(request: &[u8; MESSAGE_BYTES], own: &Endpoint) -> [u8; MESSAGE_BYTES] {
    let mut reply = request.map(|byte| byte.wrapping_add(1));
    reply[..PRIVATE_DATA].fill(0);
    let mut put = |at: usize, bytes: &[u8]| reply[at..][..bytes.len()].copy_from_slice(bytes);
    put(VERSION, &OUR_VERSION.to_be_bytes());
    put(OPERATION, &REPLY.to_be_bytes());
    put(PRIVATE_DATA_LENGTH, &PRIVATE_DATA_BYTES.to_be_bytes());
    put(MTU, &[agreed_mtu(request).0]);
    put(LID, &own.lid.0.to_be_bytes());
    put(QPN, &own.qpn.0.to_be_bytes());
    put(GID, &own.gid.0);
    put(TRANSPORT, &[RELIABLE]);
    reply
}

/// Every card can take 2048 bytes.
fn agreed_mtu(request: &[u8; MESSAGE_BYTES]) -> Mtu {
    Mtu(request[MTU].clamp(1, Mtu::BYTES_2048.0))
}
