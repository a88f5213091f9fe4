//! An iSER initiator on a simulated host's own RDMA. It shares no code or constant with the target.

mod initiator;

use bareib_rdma::RemoteMemory;

pub use self::initiator::Initiator;
use crate::iscsi::{Digests, Login, Pdu};

/// A login with the keys that open-iscsi offers.
pub fn login(export: &str) -> Login<'_> {
    let keys = "InitialR2T=No ImmediateData=Yes MaxBurstLength=16776192 FirstBurstLength=262144 \
        InitiatorRecvDataSegmentLength=262144 TargetRecvDataSegmentLength=262144 RDMAExtensions=Yes";
    Login { keys, ..Login::to(export) }
}

/// A PDU as a message, by the byte offsets of RFC 7145. A command names the memory of its data.
pub fn message(pdu: &Pdu, memory: Option<RemoteMemory>) -> Vec<u8> {
    let mut bytes = vec![0; 28];
    bytes[0] = 0x10;
    if let Some(RemoteMemory { address, key }) = memory {
        let (flag, at) = if pdu.header[1] & 0x20 != 0 { (0x08, 4) } else { (0x04, 16) };
        bytes[0] |= flag;
        bytes[at..][..4].copy_from_slice(&key.0.to_be_bytes());
        bytes[at + 4..][..8].copy_from_slice(&address.0.to_be_bytes());
    }
    bytes.extend(pdu.to_bytes(Digests::default()));
    bytes.truncate(28 + 48 + pdu.additional.len() + pdu.data.len());
    bytes
}

/// It carries no PDU, and accepts or rejects version 10.
fn is_hello_reply(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30 | 0x31, 0xaa, _, _, rest @ ..] if rest == [0; 24])
}

/// The PDU in a message from the target, which must be well formed.
fn read_message(bytes: &[u8]) -> Pdu {
    let (prefix, rest) = bytes.split_at(28);
    assert!(prefix[0] == 0x10 && prefix[1..] == [0; 27], "a wrong iSER header: {prefix:x?}");
    let pdu = Pdu::new(0, 0).with(0, &rest[..48]).with_data(&rest[48..]);
    assert_eq!(pdu.word(4) as usize, pdu.data.len());
    assert!(matches!(pdu.header[0], 0x20..=0x24 | 0x26 | 0x3f), "no PDU of iSER: {pdu:x?}");
    pdu
}
