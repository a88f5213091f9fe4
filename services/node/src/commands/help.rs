//! The list of commands, and `help`, which shows it.

use crate::console::Screen;

const BANDWIDTH_ARGUMENTS: &str =
    " [-s BYTES] [-n COUNT | -D SECONDS] [-b] [-t DEPTH] [-p PORT] [ADDR]";
const LATENCY_ARGUMENTS: &str = " [-s BYTES] [-n COUNT | -D SECONDS] [-p PORT] [ADDR]";

/// Each command's name, arguments and purpose. One with no purpose shares that of the next.
pub(super) const COMMANDS: [(&str, &str, &str); 16] = [
    ("status", "", "show the card, the link, drives, exports, and the counters that are not zero"),
    ("neighbours", "", "show the neighbour table"),
    (
        "ping",
        " [-c COUNT] [-s BYTES] [-i SECONDS] [-W SECONDS] [-M do] [-q] ADDR",
        "send echo requests",
    ),
    (
        "iperf",
        " -c ADDR [-p PORT] [-t SECONDS] [-P STREAMS] [-i SECONDS] [-l BYTES] [-w BYTES] [-N] \
         [-u [-b RATE]] [--bounceback [--bounceback-request BYTES]]",
        "run an iperf2 test over TCP or UDP, or time requests and replies",
    ),
    (
        "iperf3",
        " -c ADDR [-p PORT] [-t SECONDS] [-P STREAMS] [-i SECONDS] [-l BYTES] [-w BYTES] [-N] \
         [-u [-b RATE]] [-R | --bidir]",
        "run an iperf3 test over TCP or UDP",
    ),
    ("ib_send_bw", BANDWIDTH_ARGUMENTS, ""),
    ("ib_write_bw", BANDWIDTH_ARGUMENTS, ""),
    ("ib_read_bw", BANDWIDTH_ARGUMENTS, ""),
    ("ib_send_lat", LATENCY_ARGUMENTS, ""),
    ("ib_write_lat", LATENCY_ARGUMENTS, ""),
    ("ib_read_lat", LATENCY_ARGUMENTS, "run a perftest; without ADDR, as the server for one test"),
    (
        "rping",
        " (-c -a ADDR [-p PORT] | -s) [-C COUNT] [-S BYTES] [-V] [-v]",
        "try RDMA reads and writes, as the client or as the server for one client",
    ),
    ("selftest", "", "try the card's commands, interrupts and loopback, and print a report"),
    ("reboot", "", ""),
    ("poweroff", "", "flush and shut down the drives, stop the card, and restart or switch off"),
    ("help", "", "show this list"),
];

pub(super) fn print(screen: &mut Screen<'_>) {
    for (name, arguments, purpose) in COMMANDS {
        let indent = if purpose.is_empty() { "" } else { "\n    " };
        screen.print(format_args!("{name}{arguments}{indent}{purpose}\n"));
    }
    screen.print(format_args!(
        "Ctrl-C ends a command. Both iperf servers always listen, and with \
         rdma-bench=on so do those of perftest and rping.\n"
    ));
}
