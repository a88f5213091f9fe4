//! Console output on its way to a UART that is much slower than its writers.

use core::fmt::Write;
use core::time::Duration;

use bareib_platform::Instant;
use heapless::{Deque, String};

const CAPACITY_BYTES: usize = 64 * 1024;
/// Half the time that a 16-byte FIFO takes to empty at 115200 baud.
const SHORTEST_WAIT: Duration = Duration::from_micros(700);
/// A UART that nobody drains must not keep the machine awake.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// A bounded queue that keeps the oldest output.
pub(super) struct Output {
    queue: Deque<u8, CAPACITY_BYTES>,
    dropped_bytes: usize,
}

impl Output {
    pub(super) const fn new() -> Self {
        Self { queue: Deque::new(), dropped_bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            // Once a byte is lost all are until the queue has drained, which makes one gap, not many.
            if self.dropped_bytes > 0 || self.queue.push_back(byte).is_err() {
                self.dropped_bytes += 1;
            }
        }
    }

    /// Offers the oldest bytes to `port`, which says how many it took. Returns that number.
    pub(super) fn send(&mut self, now: Instant, port: impl FnOnce(&[u8]) -> usize) -> usize {
        let sent = port(self.queue.as_slices().0);
        for _ in 0..sent {
            self.queue.pop_front();
        }
        if self.queue.is_empty() && self.dropped_bytes > 0 {
            let dropped_bytes = core::mem::take(&mut self.dropped_bytes);
            let mut notice = String::<96>::new();
            write!(notice, "\r\n[{now}] console: {dropped_bytes} bytes of output dropped\r\n")
                .expect("the line fits, whatever the numbers");
            self.push(notice.as_bytes());
        }
        sent
    }

    /// Gives everything queued to `port`, and ends a gap.
    pub(super) fn drain(&mut self, mut port: impl FnMut(&[u8])) {
        while let Some(byte) = self.queue.pop_front() {
            port(&[byte]);
        }
        self.dropped_bytes = 0;
    }
}

/// Says when to offer output to the UART: at once while it takes any, then less and less often.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    due: Option<Instant>,
    wait: Duration,
}

impl Pacer {
    #[inline]
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// There is new output.
    pub(super) fn wake(&mut self) {
        self.due.get_or_insert(Instant::ZERO);
    }

    pub(super) fn record(&mut self, now: Instant, sent_bytes: usize, is_finished: bool) {
        self.wait = match sent_bytes {
            0 if !is_finished => (self.wait * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT),
            _ => Duration::ZERO,
        };
        self.due = (!is_finished).then(|| now + self.wait);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(output: &mut Output, line: &mut Vec<u8>, room: usize) {
        output.send(Instant::ZERO, |bytes| {
            line.extend(bytes.iter().take(room));
            bytes.len().min(room)
        });
    }

    #[test]
    fn bytes_leave_in_order_however_they_are_cut() {
        let mut random = fastrand::Rng::with_seed(4);
        let (mut output, mut written, mut line) = (Output::new(), Vec::new(), Vec::new());
        while written.len() < 3 * CAPACITY_BYTES {
            let piece: Vec<_> = (0..random.usize(..18)).map(|_| random.u8(..)).collect();
            output.push(&piece);
            written.extend(piece);
            send(&mut output, &mut line, random.usize(..=16));
        }
        output.drain(|bytes| line.extend(bytes));
        assert!(line == written);
    }

    #[test]
    fn an_overflow_makes_one_gap_and_says_how_long_it_is() {
        let (mut output, mut line) = (Output::new(), Vec::new());
        output.push(&[b'a'; CAPACITY_BYTES + 5]);
        send(&mut output, &mut line, 16);
        output.push(b"bb");
        while !output.is_empty() {
            send(&mut output, &mut line, 16);
        }
        assert_eq!(line[CAPACITY_BYTES..], *b"\r\n[0.000] console: 7 bytes of output dropped\r\n");
    }

    #[test]
    fn a_stuck_uart_is_tried_rarely_and_an_empty_queue_never() {
        let (mut pacer, now) = (Pacer::default(), Instant::from_nanos(5));
        assert_eq!(pacer.due(), None);
        pacer.wake();
        assert_eq!(pacer.due(), Some(Instant::ZERO));
        pacer.record(now, 0, false);
        assert_eq!(pacer.due(), Some(now + SHORTEST_WAIT));
        (0..20).for_each(|_| pacer.record(now, 0, false));
        pacer.wake();
        assert_eq!(pacer.due(), Some(now + LONGEST_WAIT));
        pacer.record(now, 16, false);
        assert_eq!(pacer.due(), Some(now));
        pacer.record(now, 3, true);
        assert_eq!(pacer.due(), None);
    }
}
