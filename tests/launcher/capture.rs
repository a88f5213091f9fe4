//! Stock tshark reads a capture, and says which transport carried each ping, and what RDMA named.

use std::collections::BTreeSet;

use crate::support::{Sandbox, bareib, trials};

trials!(connected_mode_goes_over_rc_and_datagram_mode_over_ud);

/// The BTH opcodes of a one-packet send.
const RC_SEND_ONLY: &str = "4";
const UD_SEND_ONLY: &str = "100";

const LINUX: &str = "192.168.77.1";
const CONNECTED: &str = "192.168.77.2";
const DATAGRAM: &str = "192.168.77.3";
const PERFTEST: &str = "rdma-bench=on allow=192.168.77.1";

fn connected_mode_goes_over_rc_and_datagram_mode_over_ud() {
    // Pings of 100 bytes follow those that may have set out before there was a connection.
    let scenario = format!(
        "node.linux = {{ os = 'linux', args = 'ip={LINUX}/24 mode=connected' }}
         node.connected = {{ os = 'bareib', args = 'ip={CONNECTED}/24 mode=connected {PERFTEST}' }}
         node.datagram = {{ os = 'bareib', args = 'ip={DATAGRAM}/24 mode=datagram' }}
         step = [
             {{ on = 'linux', run = 'ping -c 3 -i 0.2 {CONNECTED} && ping -c 1 {DATAGRAM}' }},
             {{ on = 'linux', run = 'ping -c 1 -s 100 {CONNECTED} && ping -c 1 -s 100 {DATAGRAM}' }},
             {{ on = 'connected', run = 'ping -c 1 -s 100 {LINUX}' }},
             {{ on = 'datagram', run = 'ping -c 1 -s 100 {LINUX}' }},
             {{ on = 'linux', run = 'ping -c 1 -M do -s 65492 {CONNECTED}' }},
             {{ on = 'linux', run = 'ib_read_bw -s 5000 -n 5 {CONNECTED}' }},
         ]"
    );
    let sandbox = Sandbox::new();
    sandbox.start(sandbox.scenario(&scenario).args(["--capture", "f.pcap"])).finish().passed();

    let tshark = |filter: &str, fields: &[&str]| {
        let mut command = bareib();
        command.args(["tool", "tshark", "-n", "-r", "f.pcap", "-T", "fields", "-Y", filter]);
        command.args(fields.iter().flat_map(|field| ["-e", field]));
        sandbox.start(&mut command).finish().passed().stdout
    };
    let pings = tshark("icmp && ip.len == 128", &["ip.src", "ip.dst", "infiniband.bth.opcode"]);
    let expected = [(CONNECTED, RC_SEND_ONLY), (DATAGRAM, UD_SEND_ONLY)].map(|(image, opcode)| {
        [format!("{LINUX}\t{image}\t{opcode}"), format!("{image}\t{LINUX}\t{opcode}")]
    });
    let expected: BTreeSet<_> = expected.iter().flatten().map(String::as_str).collect();
    assert_eq!(pings.lines().collect::<BTreeSet<_>>(), expected);
    assert_eq!(pings.lines().count(), 8, "{pings}");

    // The largest ping is one RC message each way, cut to the path MTU: First, Middle and Last.
    let pieces = tshark("infiniband.bth.opcode <= 2", &["infiniband.bth.opcode"]);
    let count = |opcode| pieces.lines().filter(|line| *line == opcode).count();
    assert!(count("0") >= 2 && count("1") >= 2 * 14 && count("2") >= 2, "{pieces}");

    // Each read is a request that names its length, and a response of three packets.
    let reads = tshark("infiniband.bth.opcode == 12", &["infiniband.reth.dmalen"]);
    assert_eq!(reads, "5000\n".repeat(5));
    let responses = "infiniband.bth.opcode >= 13 && infiniband.bth.opcode <= 16";
    assert_eq!(tshark(responses, &["infiniband.bth.opcode"]), "13\n14\n15\n".repeat(5));

    assert_eq!(tshark("!infiniband.bth", &["frame.number"]), "");
}
