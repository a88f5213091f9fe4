//! What traffic and idleness cost in register accesses, and that sleeping loses nothing.

use std::time::Duration;

use bareib_connectx::{Bar, Fault};
use bareib_infiniband::verbs::*;

use crate::host::{DEPTH, Host, RC, SRQ, UD};
use crate::lab::{Lab, machine};

fn accesses(host: &mut Host, work: impl FnOnce(&mut Host)) -> u64 {
    let before = host.machine.register_accesses();
    work(host);
    host.machine.register_accesses() - before
}

#[test]
fn an_idle_pass_touches_no_register_and_an_idle_card_is_read_once_a_second() {
    let mut lab = Lab::new();
    let now = lab.subnet.now();
    lab.a.pass(now);
    assert_eq!(accesses(&mut lab.a, |host| (0..100).for_each(|_| host.pass(now))), 0);
    let before = lab.a.machine.register_accesses();
    lab.run_for(Duration::from_secs(10));
    assert_eq!(lab.a.machine.register_accesses() - before, 10);
}

#[test]
fn a_batch_costs_one_doorbell_for_each_queue_pair_and_few_completions() {
    let mut lab = Lab::new();
    lab.connect(RC[0]);
    let (to, completions) = (lab.b.address(), lab.a.driver.counters().completions);
    let posting = accesses(&mut lab.a, |host| {
        assert!((0..DEPTH).all(|_| host.send(UD[0], b"datagram", Some(&to))));
        assert!((0..10).all(|_| host.send(RC[0], b"frame", None)));
    });
    assert_eq!((posting, accesses(&mut lab.a, |host| host.driver.flush())), (0, 2));
    lab.settle();
    assert_eq!(
        (lab.a.sent.len(), lab.a.driver.counters().completions - completions),
        (DEPTH + 10, 4)
    );
    let reposting = accesses(&mut lab.b, |host| {
        assert_eq!((host.fill(ReceiveQueue::Own(UD[0])), host.fill(SRQ)), (DEPTH, 10));
        host.driver.flush();
    });
    assert_eq!(reposting, 0);
}

#[test]
fn a_slow_start_is_not_polled_in_a_loop() {
    let lab = Lab::powered_on(machine("slow-firmware"), 2).in_service();
    let (accesses, commands) =
        (lab.a.machine.register_accesses(), lab.a.driver.counters().commands);
    assert!(accesses < 40 * commands, "{accesses} accesses for {commands} commands");
}

#[test]
fn traffic_flows_while_a_command_hangs() {
    let mut lab = Lab::new();
    lab.inject(Fault::HangCommand { opcode: 0x19 });
    lab.start_connection(RC[0]);
    lab.settle();
    lab.assert_exchange(UD[0]);
    assert_eq!(lab.a.driver.qp_state(RC[0]), QpState::Starting);
}

#[test]
fn q2_a_completion_that_lands_while_arming_is_not_slept_through() {
    const CQ_DOORBELL: usize = 0x20;
    let mut lab = Lab::new();
    let (to, now) = (lab.a.address(), lab.subnet.now());
    let send = |lab: &mut Lab| {
        assert!(lab.b.send(UD[0], b"racing", Some(&to)));
        lab.b.driver.flush();
    };
    // The first datagram uses up the last arming.
    send(&mut lab);
    lab.subnet.poll();
    lab.a.driver.poll(now);
    assert!(lab.a.driver.next_completion().is_some() && lab.a.driver.next_completion().is_none());

    send(&mut lab);
    lab.a.machine.before_register_write(|subnet, bar, offset| {
        if bar == Bar::Doorbells && offset % 4096 == CQ_DOORBELL {
            subnet.poll();
        }
    });
    assert_eq!(lab.a.driver.arm(), Arming::MorePending);
    assert!(lab.a.driver.next_completion().is_some());
}

#[test]
fn a_caller_that_never_arms_gets_everything_without_an_interrupt() {
    let mut lab = Lab::new();
    let (to, now) = (lab.b.address(), lab.subnet.now());
    for round in 0..200 {
        assert!(lab.a.send(UD[0], b"polled", Some(&to)));
        lab.a.driver.flush();
        lab.subnet.poll();
        assert_eq!(lab.a.machine.take_interrupt(), round == 0);
        let polling = accesses(&mut lab.a, |host| {
            host.driver.poll(now);
            host.collect();
        });
        assert_eq!((polling, lab.a.sent.len()), (0, round + 1));
    }
}
