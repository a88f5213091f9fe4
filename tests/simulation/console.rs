//! The console, as someone at the serial port meets it.

use bareib_infiniband::PortNumber;
use bareib_simulation::{HostId, World};

use crate::{MOMENT, SECOND};

/// What the console shows in the moment after `bytes` are typed.
fn shown_for(world: &mut World, host: HostId, bytes: &[u8]) -> String {
    let start = world[host].transcript().len();
    world[host].type_bytes(bytes);
    world.run_for(MOMENT);
    world[host].transcript().split_off(start)
}

#[test]
fn help_lists_the_commands_and_status_describes_the_node() {
    let (mut world, [a, b]) = World::of(["name=store gateway=10.0.0.2", ""]);
    let (status, help) = world.command(a, "help");
    assert_eq!(status, 0);
    for command in ["status", "ping", "iperf", "iperf3", "help"] {
        assert!(help.lines().any(|line| line.split(' ').next() == Some(command)), "{help}");
    }
    world.ping(a, b, 56);
    let (status, output) = world.command(a, "  STATUS ");
    assert!(status == 0 && output.contains("link: up (port 1") && !output.contains("rx_errors"));
    for line in [
        "name: store",
        "card: ConnectX-3, firmware 2.42.5000",
        "mode: connected",
        "ip: 10.0.0.1/24",
        "gateway: 10.0.0.2",
        "tx_connected: 3",
    ] {
        assert!(output.lines().any(|it| it == line), "{line} is not in {output}");
    }
}

#[test]
fn each_mistake_has_its_message_and_its_exit_status() {
    let (mut world, [a]) = World::of([""]);
    for (line, expected_status, parts) in [
        ("pign 10.0.0.2", 127, ["unknown command `pign`", "did you mean `ping`"]),
        ("status now", 2, ["status: ", "takes no arguments"]),
        ("ping", 2, ["ping: ", "expected one address"]),
        ("ping -s 65508 10.0.0.2", 2, ["-s takes", "0 to 65507"]),
        ("iperf3 -P 129 -c 10.0.0.2", 2, ["iperf3: ", "128"]),
        ("ping 10.0.0.1", 1, ["ping: ", "not another host"]),
        ("ping -c 2 10.0.0.9", 1, ["destination host unreachable", "+2 errors, 100% packet loss"]),
    ] {
        let (status, output) = world.command(a, line);
        assert!(
            status == expected_status && parts.iter().all(|it| output.contains(it)),
            "{output}"
        );
    }
    assert_eq!(shown_for(&mut world, a, b"\r"), "\nbareib> ");
    assert!(shown_for(&mut world, a, b"\xff\r").ends_with("not UTF-8\nbareib (exit 2)> "));
}

#[test]
fn a_line_can_be_edited_and_may_end_in_cr_lf_or_both() {
    let (mut world, [a]) = World::of([""]);
    assert_eq!(
        shown_for(&mut world, a, "\x08hx\x08é\x7f\x1b[A".as_bytes()),
        "hx\x08 \x08é\x08 \x08"
    );
    for typed in ["elp\r", "help\n", "help\r\n", "junk\x15help\r\n"] {
        let shown = shown_for(&mut world, a, typed.as_bytes());
        assert!(
            shown.contains("show this list") && shown.matches("bareib").count() == 1,
            "{shown}"
        );
    }
}

#[test]
fn ctrl_c_drops_the_line_or_ends_the_command() {
    let (mut world, [a, b]) = World::of(["", ""]);
    world.ping(a, b, 56);
    shown_for(&mut world, a, b"junk");
    assert_eq!(shown_for(&mut world, a, b"\x03"), "^C\nbareib> ");
    assert!(shown_for(&mut world, a, b"ping 10.0.0.2\r").contains("icmp_seq=1"));
    let shown = shown_for(&mut world, a, b"help\r\x03");
    assert!(shown.contains("1 packets transmitted, 1 received") && shown.ends_with("ms\nbareib> "));

    shown_for(&mut world, a, b"iperf3 -c 10.0.0.2\r");
    assert!(world[a].count("tcp_connections") > 0);
    assert_eq!(shown_for(&mut world, a, b"\x03"), "^C\nbareib (exit 130)> ");
    world.run_until(60 * SECOND, |world| {
        world[a].count("tcp_connections") + world[b].count("tcp_connections") == 0
    });
}

#[test]
fn an_overlong_line_is_refused_however_long_and_the_next_one_runs() {
    let (mut world, [a]) = World::of([""]);
    assert_eq!(world.command(a, &format!("{:8192}", "help")).0, 0);
    for bytes in [8193, 9215, 9216, 9217, 30_000] {
        let shown = shown_for(&mut world, a, format!("{:bytes$}\r", "help").as_bytes());
        assert!(shown.ends_with("at most 8192 bytes\nbareib (exit 2)> "), "{bytes}: {shown}");
        assert_eq!(world.command(a, "help").0, 0);
    }
}

#[test]
fn every_line_of_a_long_paste_runs() {
    let (mut world, [a]) = World::of([""]);
    let shown = shown_for(&mut world, a, format!("{:100}\r\n", "help").repeat(50).as_bytes());
    assert_eq!(shown.matches("show this list").count(), 50);
}

#[test]
fn what_is_typed_ahead_runs_afterwards_unless_there_is_too_much() {
    let (mut world, [a, _]) = World::of(["", ""]);
    for (lines, helps) in [(2, 2), (300, 0)] {
        let start = world[a].transcript().len();
        shown_for(&mut world, a, b"ping -c 2 10.0.0.2\r");
        assert!(!shown_for(&mut world, a, &b"help\r".repeat(lines)).contains("help"));
        world.run_for(2 * SECOND);
        let shown = world[a].transcript().split_off(start);
        let (_, after) = shown.split_once("2 received").unwrap();
        assert_eq!(after.matches("show this list").count(), helps);
        assert_eq!(after.contains("too much input"), helps == 0);
    }
}

#[test]
fn a_log_line_gets_a_line_of_its_own_and_the_prompt_is_drawn_again() {
    let (mut world, [a]) = World::of([""]);
    world.command(a, "nonsense");
    shown_for(&mut world, a, b"he");
    world.subnet.fabric().pull(world.now(), world[a].machine.adapter(), PortNumber(1));
    world.run_for(SECOND);
    let transcript = world[a].transcript();
    let lines: Vec<_> = transcript.lines().collect();
    let at = lines.iter().rposition(|line| line.contains("link down")).unwrap();
    let [before, log, after] = [lines[at - 1], lines[at], lines[at + 1]];
    assert_eq!([before, after], ["bareib (exit 127)> he"; 2]);
    assert!(log.starts_with('[') && log.ends_with("] link down: port 1 has no physical link"));
    assert!(shown_for(&mut world, a, b"lp\r").contains("show this list"));
}
