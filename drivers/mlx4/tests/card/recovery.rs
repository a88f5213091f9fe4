//! A card that fails is reset, and serves again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bareib_connectx::{Bar, Fault};
use bareib_infiniband::verbs::*;
use bareib_infiniband::{Gid, Guid};
use bareib_platform::{PciFunction, Registers};

use crate::host::{Host, RC, UD};
use crate::lab::{LONG, Lab, machine};

const RESET_REGISTER: usize = 0xf_0010;

/// Breaks a card with work of every kind outstanding, and sees it through its recovery.
fn recovers_from(cause: &str, break_card: impl Fn(&mut Lab)) {
    let mut lab = Lab::new();
    let (to, group) = (lab.b.address(), Gid::new(0xff12 << 48, Guid(1)));
    lab.connect(RC[0]);
    lab.a.driver.attach(UD[0], group).unwrap();
    lab.inject(Fault::StallSending);
    assert!(lab.a.send(UD[0], b"pending", Some(&to)) && lab.a.send(RC[0], b"pending", None));
    lab.settle();
    let was_reset = Rc::new(Cell::new(false));
    let seen = Rc::clone(&was_reset);
    lab.a.machine.before_register_write(move |_, bar, offset| {
        seen.set(seen.get() || (bar, offset) == (Bar::Registers, RESET_REGISTER));
    });

    break_card(&mut lab);
    lab.run_until(LONG, |lab| !lab.a.failures().is_empty());
    assert!(lab.a.failures()[0].contains(cause), "{:?}", lab.a.failures());
    assert_eq!(lab.a.driver.arm(), Arming::Failed);
    assert_eq!(lab.a.driver.qp_state(UD[0]), QpState::Stopping);
    assert_eq!(lab.a.driver.attach(UD[0], group), Err(ControlError::NotRunning));
    assert!(!lab.a.driver.is_attached(UD[0], group) && !lab.a.send(UD[0], b"late", Some(&to)));

    lab.run_until(LONG, |lab| !lab.a.sent.is_empty());
    assert!(was_reset.get(), "a buffer came back while the card could still use it");
    lab.run_until(LONG, |lab| lab.a.buffers_posted() == 0);
    assert_eq!(
        (&lab.a.sent[..], lab.a.count(&Event::Started)),
        (&[Err(WorkError::Flushed); 2][..], 1)
    );

    lab.inject(Fault::ResumeSending);
    lab.await_service();
    lab.assert_exchange(UD[0]);
    RC.into_iter().for_each(|qp| lab.disconnect(qp));
    lab.connect(RC[0]);
    lab.assert_exchange(RC[0]);
    assert_eq!((lab.a.failures().len(), lab.a.count(&Event::Started)), (1, 2));
}

#[test]
fn q1_q9_a_fatal_firmware_error() {
    recovers_from("fatal error", |lab| lab.inject(Fault::FirmwareError));
}

#[test]
fn a_second_fatal_error_at_any_moment_of_the_restart_is_noticed_within_seconds() {
    for millis in [500, 1012, 1050, 1115, 1120] {
        let mut lab = Lab::new();
        lab.inject(Fault::FirmwareError);
        lab.run_until(LONG, |lab| lab.a.failures().len() == 1);
        lab.run_for(Duration::from_millis(millis));
        lab.inject(Fault::FirmwareError);
        lab.run_until(Duration::from_secs(2), |lab| lab.a.failures().len() == 2);
        assert!(lab.a.failures()[1].contains("fatal error"), "{:?}", lab.a.failures());
        lab.await_service();
        lab.assert_exchange(UD[0]);
    }
}

#[test]
fn q9_registers_that_read_as_all_ones() {
    recovers_from("all ones", |lab| lab.inject(Fault::RegistersAllOnes));
}

#[test]
fn q9_a_command_that_never_ends() {
    recovers_from("did not finish INIT2RTR_QP", |lab| {
        lab.inject(Fault::HangCommand { opcode: 0x1a });
        lab.start_connection(RC[1]);
    });
}

#[test]
fn a_queue_pair_that_cannot_be_reset() {
    recovers_from("refused 2RST_QP", |lab| {
        lab.inject(Fault::FailCommand { opcode: 0x21, status: 1 });
        lab.connect(RC[1]);
        lab.a.driver.stop_qp(RC[1]);
    });
}

#[test]
fn a_connection_that_cannot_be_flushed() {
    recovers_from("refused 2ERR_QP", |lab| {
        lab.connect(RC[1]);
        lab.a.driver.stop_qp(RC[1]);
        lab.inject(Fault::FailCommand { opcode: 0x1e, status: 1 });
        lab.run_until(LONG, |lab| lab.a.driver.counters().commands_refused == 1);
        lab.inject(Fault::FailCommand { opcode: 0x1e, status: 1 });
    });
}

#[test]
fn a_card_that_cannot_be_reset_is_cut_off_from_memory_and_tried_again() {
    const SEMAPHORE: usize = 0xf_03fc;
    let mut lab = Lab::new();
    let registers = lab.a.machine.function().map_bar(0).unwrap();
    assert_eq!(registers.read32(SEMAPHORE), 0, "reading takes it");
    lab.inject(Fault::FirmwareError);
    lab.run_for(Duration::from_secs(9));
    assert!(lab.a.received.is_empty());
    lab.run_until(LONG, |lab| lab.a.buffers_posted() == 0);
    assert!(lab.a.failures()[1].contains("semaphore"), "{:?}", lab.a.failures());
    assert_eq!(lab.a.machine.function().read_config(4) & 4, 0, "bus mastering is off");
    registers.write32(SEMAPHORE, 0);
    lab.await_service();
    lab.assert_exchange(UD[0]);
}

#[test]
fn the_card_does_not_start_again_until_its_buffers_are_collected() {
    let mut lab = Lab::new();
    lab.a.neglects_completions = true;
    lab.inject(Fault::FirmwareError);
    lab.run_for(Duration::from_secs(20));
    assert_eq!((lab.a.count(&Event::Started), lab.a.driver.arm()), (1, Arming::MorePending));
    lab.a.neglects_completions = false;
    lab.await_service();
}

/// The machine's memory would not last for so many starts if each took its own.
#[test]
fn restarts_reuse_memory_and_back_off_until_the_card_has_run_for_a_while() {
    let mut lab = Lab::powered_on(machine("connectx3"), 2).in_service();
    let outage = |lab: &mut Lab| {
        let (failures, starts) = (lab.a.failures().len(), lab.a.count(&Event::Started));
        lab.inject(Fault::FirmwareError);
        lab.run_until(LONG, |lab| lab.a.failures().len() > failures);
        let since = lab.subnet.now();
        lab.run_until(LONG, |lab| lab.a.count(&Event::Started) > starts);
        lab.subnet.now() - since
    };
    let first = outage(&mut lab);
    let pause = |lab: &mut Lab| (outage(lab).abs_diff(first).as_secs_f32()).round() as u32;
    assert_eq!([(); 7].map(|()| pause(&mut lab)), [1, 2, 4, 8, 16, 32, 32]);
    lab.run_for(Duration::from_secs(62));
    assert_eq!(pause(&mut lab), 0);
    lab.await_service();
    lab.assert_exchange(UD[0]);
}

#[test]
fn q10_a_warm_reboot_under_traffic() {
    let mut lab = Lab::new();
    lab.connect(RC[0]);
    let (machine, to) = (lab.a.machine.clone(), lab.a.address());
    let arena = machine.reboot_warm().unwrap();
    lab.a = Host::boot(machine, arena, lab.a.port, 3);
    assert!(lab.b.send(UD[0], b"unwelcome", Some(&to)) && lab.b.send(RC[0], b"unwelcome", None));
    lab.await_service();
    lab.assert_exchange(UD[0]);
    assert_eq!(lab.a.failures(), [""; 0]);
}
