//! Who is refused, and what a peer cannot reach.

use bareib_simulation::World;

use super::{ON, RPING, assert_all_is_let_go, assert_fails, edit_set_up, measure, pair};

/// What a client's messages are made of.
const FILLING: [u8; 64] = [0xa5; 64];

#[test]
fn both_are_off_by_default() {
    let (mut world, [on, off]) = World::of([ON, "allow=10.0.0.0/24"]);
    assert_fails(&mut world, on, "ib_write_bw 10.0.0.2", "connection refused");
    assert_fails(&mut world, on, RPING, "the peer refused the connection");
    assert_fails(&mut world, off, "ib_write_bw 10.0.0.1", "rdma-bench=on");
    assert_fails(&mut world, off, "rping -s", "rdma-bench=on");
}

#[test]
fn a_peer_outside_allow_gets_no_connection() {
    for (settings, cause, refusals) in [
        ("rdma-bench=on", "turned us away", 2),
        ("rdma-bench=on allow=10.0.0.7", "connection refused", 1),
    ] {
        let (mut world, [client, server]) = World::of(["rdma-bench=on", settings]);
        assert_fails(&mut world, client, "ib_read_bw 10.0.0.2", cause);
        assert_fails(&mut world, client, RPING, "the peer refused the connection");
        assert_fails(&mut world, client, "ib_read_bw", "until allow= is set");
        assert_eq!(world[server].count("rdma_bench_refusals"), refusals);
        assert_eq!(world[server].count("rdma_connections"), 0);
        assert!(world[server].transcript().contains("10.0.0.1: the address is outside allow="));
    }
    let (mut world, [client, _]) = World::of(["rdma-bench=on allow=10.0.0.7", ON]);
    assert_fails(&mut world, client, RPING, "outside allow=");
}

#[test]
fn an_allowed_client_cannot_pass_its_connection_to_another_port() {
    let (mut world, [client, server, other]) = World::of([ON, "rdma-bench=on allow=10.0.0.1", ON]);
    let lid = format!("{:04x}", world[other].link_info().lid.0);
    edit_set_up(&mut world, true, 59, move |keys| keys[..4].copy_from_slice(lid.as_bytes()));
    assert_fails(&mut world, client, "ib_read_bw 10.0.0.2", "reset by peer");
    assert!(world[server].transcript().contains("LID does not belong to its IP address"));
    assert_eq!(world[server].count("rdma_connections"), 0);
}

#[test]
fn a_wrong_key_and_a_range_out_of_bounds_reach_no_memory() {
    let (mut world, client, server) = pair();
    let change = |range: std::ops::Range<usize>, by: u64| {
        move |keys: &mut [u8]| {
            let value = u64::from_str_radix(str::from_utf8(&keys[range.clone()]).unwrap(), 16);
            let text = format!("{:016x}", value.unwrap().wrapping_add(by));
            keys[range.clone()].copy_from_slice(&text.as_bytes()[16 - range.len()..]);
        }
    };
    let (key, address) = (24..32, 33..49);
    for (range, by) in [(&key, 1), (&key, 1 << 24), (&address, 1), (&address, u64::MAX)] {
        for program in ["ib_read_bw", "ib_write_bw"] {
            let payloads = edit_set_up(&mut world, false, 59, change(range.clone(), by));
            let line = format!("{program} -s 4096 -n 5 10.0.0.2");
            assert_fails(&mut world, client, &line, "refused access to its memory");
            assert!(payloads.try_iter().all(|payload| payload != [0; 2048]), "memory was read");
        }
    }
    assert_eq!(world[client].count("rdma_rx_bytes") + world[client].count("rdma_tx_bytes"), 0);
    // Only those connections failed.
    world.watch(|_| None::<()>);
    measure(&mut world, client, "ib_read_bw -s 4096 -n 5");
    assert_all_is_let_go(&mut world, [client, server]);
}

#[test]
fn a_key_allows_only_its_tests_verb() {
    let (mut world, client, _) = pair();
    // The server is told of ib_read_bw.
    edit_set_up(&mut world, true, 128, |plan| {
        let told = b"ib_read_bw -n 5";
        plan.fill(0);
        plan[..told.len()].copy_from_slice(told);
    });
    assert_fails(&mut world, client, "ib_write_bw -n 5 10.0.0.2", "refused access to its memory");
}

#[test]
fn a_reader_finds_nothing_of_the_last_test() {
    let (mut world, client, _) = pair();
    let has_filling = world.watch(|packet| packet.payload.get(..64).map(|start| start == FILLING));
    for test in ["ib_write_bw", "ib_send_bw"] {
        measure(&mut world, client, &format!("{test} -s 3M -n 5"));
        assert!(has_filling.try_iter().filter(|&it| it).count() > 7000);
        measure(&mut world, client, "ib_read_bw -s 4M -n 5");
        let packets: Vec<_> = has_filling.try_iter().collect();
        assert!(packets.len() > 10_000 && !packets.contains(&true));
    }
}

#[test]
fn an_unsupported_version_or_option_is_named() {
    let (mut world, client, server) = pair();
    let line = "ib_write_bw -n 5 10.0.0.2";
    edit_set_up(&mut world, false, 16, |version| version[..4].copy_from_slice(b"7.01"));
    assert_fails(&mut world, client, line, "perftest 7.01 is not supported, only 6.x");
    edit_set_up(&mut world, true, 16, |version| version[..4].copy_from_slice(b"5.60"));
    assert_fails(&mut world, client, line, "turned us away");
    edit_set_up(&mut world, true, 59, |keys| keys[58] = b':');
    assert_eq!(world.command(client, line).0, 1);
    for cause in ["perftest 5.60 is not supported", "a GID index (-x) is not supported"] {
        assert!(world[server].transcript().contains(cause), "{cause}");
    }
}
