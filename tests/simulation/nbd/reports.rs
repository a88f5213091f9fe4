//! What the console and HTTP say about an export that has been used.

use bareib_simulation::nbd::{INVALID, NO_SPACE, Request};
use bareib_simulation::{HostId, World};
use bareib_sockets::{BufferSize, StreamError};

use super::{STORE, open};
use crate::{MOMENT, SECOND};

pub(crate) fn get(world: &mut World, host: HostId, store: HostId, path: &str) -> String {
    let (now, peer) = (world.now(), (world[store].address, 80).into());
    let connection = world[host].sockets().connect(now, peer, BufferSize::Bulk).unwrap();
    world[host].wake();
    world.run_for(MOMENT);
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    assert_eq!(
        world[host].sockets().send_slice(&connection, request.as_bytes()),
        Ok(request.len())
    );
    let mut response = Vec::new();
    world.run_until(SECOND, |world| {
        world[host].wake();
        let keep = |bytes: &[u8]| {
            response.extend(bytes);
            bytes.len()
        };
        world[host].sockets().receive_with(&connection, keep) == Err(StreamError::Finished)
    });
    world[host].sockets().abort(connection);
    String::from_utf8(response).unwrap()
}

#[test]
fn counts_errors_and_latency_are_reported_and_secrets_are_not() {
    let secrets = "chap=user:hunter2-hunter2 chap-mutual=target:swordfish-swordfish";
    let settings = format!("{STORE} {secrets} export.data.via=nbd,iscsi");
    let (mut world, [store, host]) = World::of([&settings, ""]);
    let mut client = open(&mut world, host, store);
    // A RAM disk takes time only for what does not fit in one pass.
    let zeroes = Request::write_zeroes(0, 8 << 20);
    for request in [Request::write(0, &[1; 4096]), Request::read(0, 512), zeroes] {
        client.run(&mut world, &request).unwrap();
    }
    assert_eq!(client.run(&mut world, &Request::read(8 << 20, 512)), Err(INVALID));
    assert_eq!(client.run(&mut world, &Request::write(8 << 20, &[0; 512])), Err(NO_SPACE));

    let (_, status) = world.command(store, "status");
    let [json, metrics, page] =
        ["/status.json", "/metrics", "/"].map(|path| get(&mut world, host, store, path));
    let shown = [
        (&status, "1 clients, 2 requests refused"),
        (&status, "data write: 1 operations, 4096 bytes, 0 errors"),
        (&status, "data write_zeroes: 1 operations, 8388608 bytes, 0 errors, latency 70 us mean"),
        (&json, r#""clients":1,"refused":2"#),
        (&json, r#""read":{"count":1,"errors":0,"bytes":512,"#),
        (&json, r#""bytes":8388608,"seconds":0.00007"#),
        (&json, r#""nbd_requests":5"#),
        (&metrics, "bareib_export_refused_total{export=\"data\"} 2\n"),
        (&metrics, "bareib_export_bytes_total{export=\"data\",operation=\"write\"} 4096\n"),
        (&metrics, "bareib_export_errors_total{export=\"data\",operation=\"read\"} 0\n"),
        (&metrics, "latency_seconds_total{export=\"data\",operation=\"write_zeroes\"} 0.00007"),
        (&metrics, "bareib_nbd_sessions_total 1\n"),
    ];
    for (report, part) in shown {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    for report in [world[store].transcript(), json, metrics, page] {
        assert!(!report.contains("hunter2") && !report.contains("swordfish"), "{report}");
    }
}

#[test]
fn the_metrics_have_the_counters_of_the_rdma_benchmarks() {
    let (mut world, mut config) = (World::default(), bareib_hosted::MachineConfig::default());
    config.memory_bytes = 137 << 20;
    let store = world.add_machine("rdma-bench=on allow=10.0.0.0/8 export.data=ram:1M", config);
    let host = world.add("");
    world.await_links();
    world.ping(host, store, 56);
    let metrics = get(&mut world, host, store, "/metrics");
    for name in ["rx_bytes", "rdma_bench_refusals"] {
        assert!(metrics.contains(&format!("\nbareib_{name}_total ")), "{name}");
    }
}
