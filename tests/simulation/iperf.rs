//! The iperf servers and clients of a whole node.

use bareib_hosted::MachineConfig;
use bareib_simulation::{HostId, Treatment, World};
use bareib_sockets::BufferSize;

use serde_json::Value;

use crate::{MOMENT, SECOND};

fn pair(settings: &str) -> (World, HostId, HostId) {
    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.memory_bytes = 256 << 20;
    let [client, server] =
        ["", settings].map(|settings| world.add_machine(settings, config.clone()));
    world.await_links();
    world.ping(client, server, 56);
    // Until the log is quiet, which shares the console.
    world.run_for(5 * SECOND);
    world.pass_time = MOMENT;
    (world, client, server)
}

/// What a client prints with `--json`, which must be one document and nothing else.
#[track_caller]
fn document(world: &mut World, client: HostId, test: &str) -> (u8, Value) {
    let (status, output) = world.command(client, &format!("{test} -c 10.0.0.2 --json"));
    (status, serde_json::from_str(&output).unwrap_or_else(|cause| panic!("{cause}: {output}")))
}

#[track_caller]
fn end(world: &mut World, client: HostId, test: &str) -> Value {
    let (status, document) = document(world, client, test);
    assert_eq!(status, 0, "{test}: {document}");
    document["end"].clone()
}

#[test]
fn a_test_by_size_moves_exactly_that_in_each_direction() {
    let (mut world, client, server) = pair("");
    for (test, bytes, streams) in [
        ("iperf3 -n 1M", 1 << 20, 1),
        ("iperf3 -R -n 3M -P 3", 3 << 20, 3),
        ("iperf3 -R -k 10 -l 1000", 10_000, 1),
        ("iperf3 -u -k 10 -l 1000", 10_000, 1),
        ("iperf3 -n 16M -P 128", 16 << 20, 128),
        ("iperf3 -R -n 16M -P 128", 16 << 20, 128),
        ("iperf -n 1M -P 2", 2 << 20, 2),
        ("iperf -u -n 14700", 14_700, 1),
        ("iperf -R -n 1M -P 2", 2 << 20, 2),
        ("iperf --full-duplex -n 1M", 1 << 20, 2),
        ("iperf -d -n 1M -P 2", 2 << 20, 4),
        ("iperf -r -n 1M -L 7000", 1 << 20, 2),
    ] {
        let end = end(&mut world, client, test);
        assert_eq!(end["sum_received"]["bytes"], bytes, "{test}");
        assert_eq!(end["streams"].as_array().unwrap().len(), streams, "{test}");
        if ["--full-duplex", " -d ", " -r "].iter().any(|option| test.contains(option)) {
            assert_eq!(end["sum_received_bidir_reverse"]["bytes"], bytes, "{test}");
        }
        world.run_for(SECOND);
    }
    world.run_for(60 * SECOND);
    assert_eq!([client, server].map(|host| world[host].count("tcp_connections")), [0; 2]);
}

#[test]
fn a_rate_holds_in_each_direction() {
    let (mut world, client, _) = pair("");
    for test in
        ["iperf3", "iperf3 -R", "iperf3 --bidir", "iperf3 -u -R", "iperf", "iperf -R", "iperf -d"]
    {
        let end = end(&mut world, client, &format!("{test} -b 8M -l 1000 -t 2"));
        let rates = ["sum_received", "sum_received_bidir_reverse"]
            .map(|sum| end[sum]["bits_per_second"].as_f64());
        assert!(
            rates[0].is_some() && rates.iter().flatten().all(|rate| (7.8e6..8.2e6).contains(rate)),
            "{test}: {end}"
        );
    }
    // Bursts of 800,000 bytes, at the start and after 0.8 and 1.6 s.
    let (_, bursts) = document(&mut world, client, "iperf3 -R -b 8M/100 -l 8000 -t 2");
    let bytes = bursts["intervals"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["sum"]["bytes"].as_u64().unwrap());
    assert!(bytes.clone().next_back() == Some(800_000) && bytes.count() == 2, "{bursts}");
}

#[test]
fn json_also_tells_of_round_trips_of_retransmits_and_of_failures() {
    let (mut world, client, _) = pair("mode=datagram");
    let times = &end(&mut world, client, "iperf --bounceback -t 2 -i 1")["rtt_us"];
    assert!(
        ["min", "median", "p99", "p99.9", "max"].map(|it| times[it].as_f64().unwrap()).is_sorted()
    );
    assert_eq!(end(&mut world, client, "iperf3 -R -n 1M")["sum_sent"]["retransmits"], 0);
    let mut large = 0;
    world.tap::<()>(move |packet, _| {
        large += usize::from(packet.payload.len() > 2000);
        if packet.payload.len() > 2000 && [50, 200].contains(&large) {
            Treatment::Drop
        } else {
            Treatment::Pass
        }
    });
    assert_eq!(end(&mut world, client, "iperf3 -R -n 1M")["sum_sent"]["retransmits"], 2);
    let (status, failed) = document(&mut world, client, "iperf3 -p 1");
    assert_eq!((status, failed["error"].as_str()), (1, Some("cannot connect: connection refused")));
}

#[test]
fn servers_on_other_ports_run_at_once_and_admit_only_who_the_usual_one_does() {
    let (mut world, client, server) =
        pair("iperf.ports=5201-5203,6000 iperf.allow=10.0.0.1,10.0.0.3");
    let [other, stranger] = [(); 2].map(|()| world.add(""));
    world.await_links();
    world.run_for(5 * SECOND);
    world[other].type_bytes(b"iperf3 -c 10.0.0.2 -p 5203 -t 20 -b 1M\r");
    world.run_for(SECOND);
    for test in ["iperf3 -n 1M", "iperf3 -n 1M -p 5202", "iperf3 -u -k 3 -p 6000"] {
        end(&mut world, client, test);
    }
    assert_eq!(
        document(&mut world, client, "iperf3 -p 5203").1["error"],
        "the server is busy running a test"
    );
    assert_eq!(document(&mut world, stranger, "iperf3 -p 5202").0, 1);

    assert_eq!(world.command(server, "iperf3 -s").0, 2);
    assert!(world.command(server, "iperf3 -s -p 6000").1.contains("cannot listen"));
    for _ in 0..40 {
        world[server].type_bytes(b"iperf3 -s -p 5101\r");
        world.run_for(10 * MOMENT);
        world[server].type_bytes(b"\x03");
        world.run_for(10 * MOMENT);
    }
    world[server].type_bytes(b"iperf3 -s -p 5101\r");
    world.run_for(10 * MOMENT);
    assert_eq!(document(&mut world, stranger, "iperf3 -p 5101").0, 1);
    end(&mut world, client, "iperf3 -n 1M -p 5101");
    world.run_until(SECOND, |world| world[server].transcript().ends_with("Mbit/s\nbareib> "));
    assert_eq!(
        document(&mut world, client, "iperf3 -p 5101").1["error"],
        "cannot connect: connection refused"
    );
}

#[test]
fn one_address_with_all_of_iperf2s_sessions_keeps_no_other_out() {
    let mut world = World::default();
    // Appliances of this size have more connections than the server has sessions.
    let [greedy, server] = [(); 2].map(|()| {
        let mut config = MachineConfig::default();
        config.memory_bytes = 256 << 20;
        world.add_machine("export.a=ram:4K allow=10.0.0.0/24", config)
    });
    let other = world.add("");
    world.await_links();
    let (now, peer) = (world.now(), (world[server].address, 5001).into());
    let idle = [(); 70].map(|()| world[greedy].sockets().connect(now, peer, BufferSize::Bulk));
    world.run_for(SECOND);
    for connection in &idle {
        assert_eq!(
            world[greedy].sockets().send_slice(connection.as_ref().unwrap(), &[0; 4]),
            Ok(4)
        );
    }
    let start = world.now();
    world.pass_time = MOMENT;
    let (status, output) = world.command(other, "iperf -c 10.0.0.2 -t 1 -P 2");
    assert!(status == 0 && world.now() - start < 3 * SECOND, "{output}");
    world.run_for(SECOND);
    let log = world[server].transcript();
    let is_served = |line: &&str| line.contains("iperf: 10.0.0.3:") && line.contains("received");
    assert_eq!(log.lines().filter(is_served).count(), 2, "{log}");
}
