//! Sends each line of the log to the server in `syslog=`, as RFC 5424 has it, over UDP (RFC 5426).
//!
//! Lines wait in the log while the link is down, so the server also hears of the boot, and of why
//! the link was lost.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

use core::fmt::{self, Write};
use core::net::SocketAddr;
use core::time::Duration;

use bareib_platform::{Instant, counters};
use bareib_runtime::{
    Context, Key, LogEntry, Metrics, Next, NodeSettings, Service, Setup, Severity, StartError,
    TimeOfDay, parse_server,
};
use bareib_sockets::UdpSocket;

const PORT: u16 = 514;
/// UDP has no flow control, and only 32 packets can wait for a neighbour's address.
const BURST_LINES: usize = 8;
const BURST_INTERVAL: Duration = Duration::from_millis(50);
/// After the link or an address comes, peers need a moment to learn of it.
const SETTLING_TIME: Duration = Duration::from_secs(1);

counters! {
    /// What has become of the log's lines.
    pub struct Counters {
        /// Lines of the log that were sent to the syslog server.
        syslog_lines: routine,
        /// Lines that had left the log before they could be sent.
        syslog_lines_lost,
    }
}

/// The sender. It runs only if there is a `syslog=`.
pub struct Syslog {
    server: SocketAddr,
    socket: UdpSocket,
    /// The number of the next line to send, and when it may go. `None` while the link is down.
    next: u64,
    due: Option<Instant>,
    counters: Counters,
}

impl Service for Syslog {
    type Settings = Option<SocketAddr>;

    const KEYS: &'static [Key<Self::Settings>] = &[Key {
        name: "syslog",
        expected: "a server's IP address, and perhaps `:` and its UDP port",
        set: |server, value| parse_server(value, PORT).map(|it| *server = Some(it)),
    }];

    fn is_enabled(server: &Self::Settings, _: &NodeSettings) -> bool {
        server.is_some()
    }

    fn start(server: &Self::Settings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.follow_log()?;
        let (server, socket) = (server.expect("it is enabled"), setup.sockets.bind_udp_block(1)?);
        Ok(Self { server, socket, next: 0, due: None, counters: Counters::default() })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (status, sockets, _) = context.status();
        while sockets.receive_datagram(&self.socket, &mut []).is_some() {}
        // The log has a line when the link is back, which polls this again.
        if status.interface.ipoib().state().info().is_err() {
            self.due = None;
            return Next::Idle;
        }
        let (now, numbers) = (status.now, status.log.numbers());
        let due = *self.due.get_or_insert(now + SETTLING_TIME);
        self.counters.syslog_lines_lost += numbers.start.saturating_sub(self.next);
        self.next = self.next.max(numbers.start);
        if now >= due && self.next < numbers.end {
            self.due = Some(now + BURST_INTERVAL);
            for number in (self.next..numbers.end).take(BURST_LINES) {
                let entry = status.log.entry(number).expect("it is among the numbers");
                let time = status.log.clock().at(entry.at);
                let line = format(number, &entry, time, status.settings.name());
                if sockets.send_datagram(now, &self.socket, self.server, line.as_bytes()).is_err() {
                    self.due = Some(now + SETTLING_TIME);
                    break;
                }
                (self.next, self.counters.syslog_lines) =
                    (number + 1, self.counters.syslog_lines + 1);
            }
        }
        self.due.filter(|_| self.next < numbers.end).into()
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.counters.described());
    }
}

fn format(
    number: u64,
    entry: &LogEntry,
    time: Option<TimeOfDay>,
    name: Option<&str>,
) -> heapless::String<512> {
    const DAEMON: u8 = 3;
    const BYTE_ORDER_MARK: &str = "\u{feff}";
    let severity = match entry.severity {
        Severity::Critical => 2,
        Severity::Warning => 4,
        Severity::Info => 6,
    };
    let time =
        fmt::from_fn(
            |f| if let Some(time) = time { write!(f, "{time}") } else { f.write_str("-") },
        );
    let printable = |it: char| if it.is_ascii_graphic() { it } else { '_' };
    let host = fmt::from_fn(|f| {
        name.unwrap_or("-").chars().try_for_each(|it| f.write_char(printable(it)))
    });
    // With it, a server can tell that a line has been lost. It starts at 1, and has 31 bits.
    let sequence = number % i32::MAX as u64 + 1;
    let (priority, text) = (8 * DAEMON + severity, &entry.text);
    let mark = if text.is_ascii() { "" } else { BYTE_ORDER_MARK };
    heapless::format!(
        "<{priority}>1 {time} {host} bareib - - [meta sequenceId=\"{sequence}\"] {mark}{text}"
    )
    .expect("the log's lines are shorter")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_every_field_whatever_the_name_and_the_text() {
        let mut entry = LogEntry::default();
        entry.text.push_str("link up").unwrap();
        assert_eq!(
            format(0, &entry, None, None),
            "<30>1 - - bareib - - [meta sequenceId=\"1\"] link up"
        );
        entry.severity = Severity::Critical;
        while entry.text.push('é').is_ok() {}
        let (time, name) = (TimeOfDay::from_calendar(2027, [1, 2, 3, 4, 5]), "é b".repeat(16));
        let line = format(u64::MAX, &entry, time, Some(&name));
        assert!(line.starts_with("<26>1 2027-01-02T03:04:05.000Z __b__b"), "{line}");
        assert!(line.contains("] \u{feff}link upé"), "{line}");
    }
}
