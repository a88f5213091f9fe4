//! Tests that run to their end.

use std::task::Poll;
use std::time::Duration;

use crate::rig::{LINK_MBITS, Pair};

/// The number before `unit` in the last line that has it.
pub(crate) fn last_figure(text: &str, unit: &str) -> f64 {
    let (before, _) = text.rsplit_once(unit).unwrap();
    before.split_whitespace().last().unwrap().parse().unwrap()
}

fn assert_is_the_link_s_rate(text: &str, unit: &str) {
    let rate = last_figure(text, unit);
    assert!((0.95 * LINK_MBITS..=LINK_MBITS).contains(&rate), "{text}");
}

/// With 16 streams the buffers hold a third of what the link carries in the test's second, so a
/// figure that counted them would be far too high.
#[test]
fn totals_are_what_the_link_carried() {
    for program in ["iperf", "iperf3", "iperf3 -R"] {
        for streams in [1, 16] {
            let mut pair = Pair::new();
            pair.start(&format!("{program} -t 1 -P {streams}"));
            pair.run_for(2.0);
            let run = &pair.runs[0];
            assert_eq!(run.outcome, Poll::Ready(Ok(())), "{}{}", run.output, pair.log);
            assert_is_the_link_s_rate(&run.output, "Mbits/sec");
            let total = run.output.lines().rfind(|line| line.contains("Mbits/sec")).unwrap();
            assert_eq!(total.starts_with("[SUM]"), streams > 1);
            assert_eq!(total.ends_with("receiver"), program != "iperf");
            if streams == 1 || program != "iperf" {
                assert_is_the_link_s_rate(&pair.log, "Mbit/s");
            }
            assert!(!pair.near.wire.carried_stale_bytes && !pair.far.wire.carried_stale_bytes);
            pair.assert_nothing_is_held();
        }
    }
}

#[test]
fn progress_is_printed_once_in_each_interval() {
    let mut pair = Pair::new();
    pair.start("iperf3 -t 5 -i 2");
    pair.run_for(6.0);
    let progress = pair.runs[0].output.lines().filter(|line| line.ends_with("Mbits/sec"));
    let progress = progress.inspect(|line| assert_is_the_link_s_rate(line, "Mbits/sec"));
    let spans = Vec::from_iter(progress.map(|line| line[5..].split_whitespace().next().unwrap()));
    assert_eq!(spans, ["0.00-2.00", "2.00-4.00", "4.00-5.00"]);
}

#[test]
fn tests_can_follow_each_other_at_once_and_for_ever() {
    let mut pair = Pair::new();
    for command in ["iperf -t 1 -P 8", "iperf3 -t 1 -P 8", "iperf3 -t 1 -P 8 -R"].repeat(3) {
        pair.start(command);
        for _ in 0..1500 {
            if pair.runs[0].outcome.is_pending() {
                pair.run_for(0.001);
            }
        }
        assert_eq!(pair.runs.remove(0).outcome, Poll::Ready(Ok(())), "{command}: {}", pair.log);
    }
    pair.assert_nothing_is_held();
}

#[test]
fn both_directions_run_at_once() {
    for (options, label) in
        [("", "[  1][TX-C]"), (" -P 8", "[SUM][TX-C]"), (" -u -b 0 -l 8K", "[  1][TX-C]")]
    {
        let mut pair = Pair::new();
        let output = pair.run(&format!("iperf3 -t 1 --bidir{options}"));
        let (sent, received) = output.split_at(output.rfind(label).unwrap());
        let (sent_total, received) = received.split_once('\n').unwrap();
        assert!(sent.contains("[RX-C]   0.00-1.00") && !received.contains("[TX-C]"), "{output}");
        for total in [sent_total, received] {
            // The server starts to send just before the client starts its clock.
            let rates = 85.0..=LINK_MBITS + 1.0;
            assert!(rates.contains(&last_figure(total, "Mbits/sec")), "{output}");
        }
        assert!(pair.log.contains(": received ") && pair.log.contains(": sent "));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn a_window_is_what_moves_in_one_round_trip() {
    for program in ["iperf", "iperf3", "iperf3 -R"] {
        let mut pair = Pair::new();
        [pair.near.wire.delay, pair.far.wire.delay] = [Duration::from_millis(5); 2];
        let output = pair.run(&format!("{program} -t 1 -w 5000 -l 1000 -N"));
        // 40000 bits in 10 ms, and 0.4 ms on the link.
        assert!((3.7..4.0).contains(&last_figure(&output, "Mbits/sec")), "{output}");
        assert!(!output.contains("warning"));
    }
    assert!(Pair::new().run("iperf -t 1 -w 1M").contains("limits the window to 262144 bytes"));
}

#[test]
fn small_writes_fill_the_link_too() {
    assert_is_the_link_s_rate(&Pair::new().run("iperf3 -t 1 -l 16"), "Mbits/sec");
}
