//! What is left to a link that can finish packets.

use bareib_sockets::Offload;
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use crate::rig::{FAMILIES, Pair, noise};

/// The packets that a card would make of a TCP `packet`.
pub(crate) fn apply(packet: &[u8], offload: Offload) -> Vec<Vec<u8>> {
    let Offload::Segments { header_bytes, segment_bytes } = offload else {
        return vec![seal(packet.to_vec(), 0, true)];
    };
    let (headers, data) = packet.split_at(header_bytes.into());
    let (size, count) = (usize::from(segment_bytes), data.len().div_ceil(segment_bytes.into()));
    let pieces = data.chunks(size).enumerate();
    pieces.map(|(at, piece)| seal([headers, piece].concat(), at * size, at + 1 == count)).collect()
}

fn seal(mut packet: Vec<u8>, offset: usize, is_last: bool) -> Vec<u8> {
    let bytes = packet.len() as u16;
    let mut ip = Ipv4Packet::new_unchecked(&mut packet);
    assert_eq!((ip.version(), ip.checksum()), (4, 0));
    ip.set_total_len(bytes);
    ip.fill_checksum();
    let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    assert_eq!(tcp.checksum(), 0);
    tcp.set_seq_number(tcp.seq_number() + offset);
    tcp.set_fin(tcp.fin() && is_last);
    tcp.set_psh(tcp.psh() && is_last);
    tcp.fill_checksum(&source, &destination);
    packet
}

#[test]
fn ipv4_leaves_in_large_sends_of_whole_segments_and_ipv6_finished() {
    for [_, target] in FAMILIES {
        let (mut pair, near, far) = Pair::connected_to(target, 1);
        pair.near.wire.offload();
        let data = noise(1, 120_000);
        for _ in 0..2 {
            (pair.near.wire.sent, pair.near.wire.large_sends) = (0, 0);
            pair.near.write(&near, &data);
            pair.run_for(0.005);
            assert!(pair.far.read(&far) == (data.clone(), None));
            pair.run_for(0.005);
        }
        let wire = &pair.near.wire;
        assert_eq!(wire.largest_bytes, 2044);
        match target.is_ipv4() {
            true => {
                assert!((2..=4).contains(&wire.large_sends) && wire.sent <= 62, "{}", wire.sent)
            }
            false => assert_eq!(wire.large_sends, 0),
        }
        assert_eq!(pair.far.drops(), []);
    }
}
