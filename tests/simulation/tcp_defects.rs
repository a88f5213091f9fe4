//! The situations in which smoltcp 0.14 on its own stalls or panics.

use bareib_connectx::Fault;
use bareib_simulation::{Flow, HostId, Treatment, World, tcp_frame, tcp_segment};
use bareib_sockets::BufferSize;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND, send_depth};

const SEGMENT_BYTES: usize = 2000;
/// What a node's first connections have.
const BUFFER_BYTES: usize = 2 << 20;
/// So many forged datagrams fit the receive queue.
const BURST: usize = 1000;
const PORT: u16 = 9000;

/// Stops the card of `host`, and fills its send ring.
fn block_link(world: &mut World, host: HostId, peer: HostId) {
    let waited = world[host].count("tx_waited");
    world[host].inject(Fault::StallSending);
    world.forge_pings(peer, host, send_depth(DATAGRAM) + 1);
    world.run_for(MOMENT);
    assert!(world[host].count("tx_waited") > waited);
}

#[test]
fn n8_a_fast_retransmit_that_is_due_while_the_link_is_full_leaves_once_there_is_room() {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    let (near, far) = world.connect(a, b);
    world.transfer(&near, &far, 1 << 20, SECOND);
    world.run_for(MOMENT);
    let mut hole = None;
    let duplicates = world.tap(move |packet, note| {
        let Some((.., segment)) = tcp_segment(packet) else { return Treatment::Pass };
        if hole.is_none() && !segment.payload.is_empty() {
            hole = Some(segment.seq_number);
            return Treatment::Drop;
        }
        if segment.ack_number == hole {
            note(());
        }
        Treatment::Pass
    });
    world[b].is_frozen = true;
    let mut flow = Flow::new(&near, &far, 10 * SEGMENT_BYTES);
    flow.pump(&mut world);
    world.run_for(MOMENT);
    block_link(&mut world, a, b);
    world[b].is_frozen = false;
    world.run_for(10 * MOMENT);
    assert!(duplicates.try_iter().count() > 0);
    assert!(!flow.pump(&mut world) && flow.received() == 0);

    world[a].inject(Fault::ResumeSending);
    // Less than any timeout.
    world.run_until(5 * MOMENT, |world| flow.pump(world));
}

/// Plays a peer that sends the segments at `offsets` before the node can acknowledge anything, and
/// then the stream from its start. Returns how much of it the node's service could read.
fn overrun_first_window(is_accepting: bool, offsets: &[usize]) -> usize {
    let (mut world, [a, b]) = World::of([DATAGRAM; 2]);
    world.ping(a, b, 56);
    let (own, peer) = (world[a].address, world[b].address);
    let sent = world.tap(|packet, note| {
        let Some((.., segment)) = tcp_segment(packet) else { return Treatment::Pass };
        note((segment.src_port, segment.seq_number, segment.window_scale));
        Treatment::Drop
    });
    let forge =
        |world: &World, segment: TcpRepr<'_>| world.forge(b, a, &tcp_frame(peer, own, &segment));
    let mut syn = TcpRepr {
        src_port: PORT,
        dst_port: PORT,
        control: TcpControl::Syn,
        seq_number: TcpSeqNumber(1000),
        ack_number: None,
        window_len: u16::MAX,
        window_scale: Some(7),
        max_seg_size: Some(SEGMENT_BYTES as u16),
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    };
    let (now, sockets) = (world.now(), world[a].sockets());
    let listener = sockets.listen(PORT, BufferSize::Bulk, 1).unwrap();
    let connection = (!is_accepting)
        .then(|| sockets.connect(now, (peer, PORT).into(), BufferSize::Bulk).unwrap());
    if is_accepting {
        forge(&world, syn);
    }
    world[a].wake();
    world.run_for(MOMENT);
    let (port, first, scale) = sent.try_recv().unwrap();
    assert!(scale > Some(0), "the defect needs a scaled window");
    (syn.dst_port, syn.ack_number) = (port, Some(first + 1));

    block_link(&mut world, a, b);
    if !is_accepting {
        forge(&world, syn);
    }
    let stream: Vec<_> = (0..3 * BUFFER_BYTES).map(|offset| (offset % 251) as u8).collect();
    let received = world[a].count("rx_datagrams");
    let offsets: Vec<_> =
        offsets.iter().copied().chain((0..2 * BUFFER_BYTES).step_by(SEGMENT_BYTES)).collect();
    for (index, &offset) in offsets.iter().enumerate() {
        if index % BURST == BURST - 1 {
            world.run_for(MOMENT);
        }
        let (seq_number, payload) =
            (syn.seq_number + 1 + offset, &stream[offset..][..SEGMENT_BYTES]);
        let plain =
            TcpRepr { control: TcpControl::None, window_scale: None, max_seg_size: None, ..syn };
        forge(&world, TcpRepr { seq_number, payload, ..plain });
    }
    world.run_for(MOMENT);
    assert!(world[a].count("rx_datagrams") - received >= offsets.len() as u64);
    assert_eq!(sent.try_iter().count(), 0, "nothing was acknowledged");

    let sockets = world[a].sockets();
    let connection = connection.or_else(|| sockets.accept(&listener)).unwrap();
    let mut read = vec![0; stream.len()];
    let bytes = sockets.receive_slice(&connection, &mut read).unwrap();
    assert!(read[..bytes] == stream[..bytes]);
    world[a].inject(Fault::ResumeSending);
    world.ping(a, b, 56);
    bytes
}

#[test]
fn n8_a_peer_that_overruns_the_first_window_fills_the_buffer_and_no_more() {
    for is_accepting in [true, false] {
        let bytes = overrun_first_window(is_accepting, &[]);
        assert!((BUFFER_BYTES - SEGMENT_BYTES..=BUFFER_BYTES).contains(&bytes), "{bytes}");
    }
}

#[test]
fn n8_so_does_one_that_overruns_it_out_of_order() {
    for is_accepting in [true, false] {
        for offset in [BUFFER_BYTES - SEGMENT_BYTES / 2, BUFFER_BYTES, BUFFER_BYTES * 3 / 2] {
            let bytes = overrun_first_window(is_accepting, &[offset]);
            assert!((BUFFER_BYTES - SEGMENT_BYTES..=BUFFER_BYTES).contains(&bytes), "{bytes}");
        }
    }
}

#[test]
fn n8_no_segment_exceeds_the_size_that_the_peer_offered() {
    for (mode, offer, largest) in
        [(CONNECTED, Some(1000), 1000), (DATAGRAM, None, 536), (DATAGRAM, Some(65480), 2004)]
    {
        let (mut world, [a, b]) = World::of([mode; 2]);
        let sizes = world.tap(move |packet, note| match tcp_segment(packet) {
            Some((from, to, syn)) if syn.control == TcpControl::Syn => {
                Treatment::Replace(tcp_frame(from, to, &TcpRepr { max_seg_size: offer, ..syn }))
            }
            Some((.., segment)) => {
                note(segment.payload.len());
                Treatment::Pass
            }
            None => Treatment::Pass,
        });
        let (near, far) = world.connect(a, b);
        for (from, to) in [(&near, &far), (&far, &near)] {
            world.transfer(from, to, 300_000, 100 * MOMENT);
            let sizes: Vec<_> = sizes.try_iter().collect();
            // A frame of several packets would be missing from the sum.
            assert_eq!((sizes.iter().max(), sizes.iter().sum()), (Some(&largest), 300_000));
        }
    }
}
