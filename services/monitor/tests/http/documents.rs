//! What the three paths hold. The keys and names here are promised to users.

use bareib_monitor::Neighbour;
use proptest::prelude::*;
use serde_json::json;

use crate::rig::{Rig, request_for, widest_neighbour};

#[test]
fn the_status_has_its_promised_shape() {
    let mut rig = Rig::new();
    let unresolved = Neighbour::new("10.0.0.9".parse().unwrap(), "resolving");
    rig.node.neighbours = vec![widest_neighbour(1), unresolved];
    rig.node.neighbours[0].connected = true;
    rig.run_for(61.02);
    let response = rig.get("/status.json");
    assert_eq!(response.header("Content-Type"), "application/json");
    let mut status = response.json();
    let uptime = status.as_object_mut().unwrap().remove("uptime_seconds").unwrap();
    assert!((61.02..61.03).contains(&uptime.as_f64().unwrap()), "{uptime}");
    let expected = json!({
        "name": "store", "version": "1.2.3", "card": "ConnectX-3", "mode": "connected",
        "link": {
            "up": true, "reason": null, "port": 2, "lid": 17, "pkey": 0x8001, "datagram_mtu": 2044,
            "link_address": "00:01:02:03:04:05:06:07:08:09:0a:0b:0c:0d:0e:0f:10:11:12:13",
        },
        "addresses": [
            { "ip": "10.0.0.2", "prefix_length": 24 },
            { "ip": "fe80::2", "prefix_length": 64 },
        ],
        "neighbours": [
            {
                "ip": "fd00:fd00:fd00:fd00:fd00:fd00:fd00:1001", "state": "unreachable",
                "link_address": (["ab"; 20].join(":")),
                "lid": 40_001, "connected": true, "mtu": 65_520,
            },
            {
                "ip": "10.0.0.9", "state": "resolving", "link_address": null,
                "lid": null, "connected": false, "mtu": null,
            },
        ],
        "ports": [],
        "exports": [],
        "commit": null, "verdict": null, "time": null, "time_source": null,
        "drives": null, "pools": null, "sessions": null, "events": null,
        "gauges": { "tcp_connections": 1 },
        "counters": {
            "rx_bytes": u64::MAX, "runts": 3, "giants": 0, "http_requests": 1,
            "http_refused": 0, "http_timeouts": 0, "http_broken": 0, "http_overflows": 0,
        },
        "drops": [
            { "name": "runts", "count": 3, "description": r#"Frames that are "short", or end in \."# },
        ],
    });
    assert_eq!(status, expected);
}

#[test]
fn each_metric_has_its_help_and_type() {
    let response = Rig::new().get("/metrics");
    assert_eq!(response.header("Content-Type"), "text/plain; version=0.0.4; charset=utf-8");
    let lines: Vec<_> = response.body.lines().collect();
    for metric in lines.chunks(3) {
        let name = metric[2].split(['{', ' ']).next().unwrap();
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert!(metric[0].starts_with(&format!("# HELP {name} ")) && metric[0].ends_with('.'));
        assert_eq!(metric[1], format!("# TYPE {name} {kind}"));
    }
    for line in [
        r#"bareib_info{name="store",version="1.2.3",card="ConnectX-3",mode="connected"} 1"#,
        "bareib_uptime_seconds 0.001050",
        "bareib_link_up 1",
        r#"bareib_link_info{port="2",lid="17",pkey="0x8001"} 1"#,
        "bareib_link_datagram_mtu_bytes 2044",
        "bareib_tcp_connections 1",
        "bareib_rx_bytes_total 18446744073709551615",
        r#"# HELP bareib_runts_total Frames that are "short", or end in \\."#,
        "bareib_giants_total 0",
        "bareib_http_requests_total 1",
    ] {
        assert!(lines.contains(&line), "{line} is not in\n{}", response.body);
    }
    assert!(response.body.ends_with('\n'));
}

#[test]
fn a_link_that_is_down_gives_its_reason() {
    let mut rig = Rig::new();
    (rig.node.name, rig.node.down_reason) = (None, Some("port 1 has no physical link"));
    let status = rig.get("/status.json").json();
    let link = json!({
        "up": false, "reason": "port 1 has no physical link",
        "port": null, "lid": null, "pkey": null, "link_address": null, "datagram_mtu": null,
    });
    assert_eq!(status["link"], link);
    assert_eq!([status.get("name"), status.get("card")], [Some(&json!(null)); 2]);
    let metrics = rig.get("/metrics").body;
    assert!(metrics.contains("\nbareib_link_up 0\n") && !metrics.contains("link_info"));
}

#[test]
fn the_page_is_constant_and_stands_alone() {
    let mut rig = Rig::new();
    let page = rig.get("/");
    assert_eq!(page.header("Content-Type"), "text/html; charset=utf-8");
    assert!(page.header("Content-Security-Policy").starts_with("default-src 'none';"));
    assert!(page.body.starts_with("<!doctype html>") && !page.body.contains("://"));
    rig.node.name = Some("<script>".into());
    assert_eq!(rig.get("/").body, page.body);
}

#[test]
fn a_full_table_arrives_as_it_was_when_asked_for() {
    let mut rig = Rig::new();
    assert!(rig.monitor_bytes <= 1 << 20);
    rig.node.neighbours = (0..512).map(widest_neighbour).collect();
    let readers = [(); 4].map(|()| {
        let connection = rig.dial();
        rig.say(&connection, &request_for("/status.json"));
        rig.node.neighbours.pop();
        connection
    });
    for (index, connection) in readers.into_iter().enumerate() {
        let response = rig.response(connection).unwrap();
        assert!(response.is_whole() && response.body.len() > 90 << 10);
        let status = response.json();
        let neighbours = status["neighbours"].as_array().unwrap();
        let lids = neighbours.iter().map(|neighbour| neighbour["lid"].as_u64().unwrap());
        assert!(lids.eq(40_000..40_512 - index as u64));
    }
    rig.assert_nothing_is_held();
}

#[test]
fn a_response_beyond_the_buffer_is_an_error_and_never_cut_short() {
    let mut rig = Rig::new();
    rig.node.neighbours = (0..2000).map(widest_neighbour).collect();
    assert_eq!(rig.get("/status.json").status, 500);
    assert!(rig.get("/metrics").body.contains("\nbareib_http_overflows_total 1\n"));
}

/// Reads a label's value up to its closing quote.
fn unescape_label(text: &str) -> String {
    let (mut characters, mut value) = (text.chars(), String::new());
    loop {
        value.push(match characters.next().unwrap() {
            '"' => return value,
            '\\' => match characters.next().unwrap() {
                'n' => '\n',
                plain @ ('\\' | '"') => plain,
                other => panic!("Prometheus has no escape \\{other}"),
            },
            '\n' => panic!("the line ends inside a label"),
            plain => plain,
        });
    }
}

#[test]
fn any_name_stays_text() {
    let rig = std::cell::RefCell::new(Rig::new());
    proptest!(crate::seeded(200), |(name in r#"([<>&"'\\/{},=n\n\r\x00]|(?s:.)){1,64}"#)| {
        let mut rig = rig.borrow_mut();
        rig.node.name = Some(name.clone());
        let status = rig.get("/status.json");
        prop_assert_eq!(&status.json()["name"], &name);
        prop_assert!(!status.body.contains('<'));
        let metrics = rig.get("/metrics").body;
        prop_assert_eq!(unescape_label(metrics.split_once("{name=\"").unwrap().1), name);
    });
}
