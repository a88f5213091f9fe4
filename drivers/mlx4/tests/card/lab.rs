//! Two hosts on a subnet. A host runs only when its card or its deadline wakes it, so a lost
//! interrupt fails a test.

use std::time::Duration;

use bareib_connectx::{Fault, Profile};
use bareib_hosted::{MachineConfig, Subnet};
use bareib_infiniband::verbs::{Peer, QpId, QpParameters, QpState, Verbs};
use bareib_infiniband::{Mtu, Psn};
use bareib_platform::{BusAddress, Instant, earliest};

use crate::host::{Host, UD};

/// Well below the driver's once-a-second look at the card, which would hide a lost interrupt.
pub(crate) const MOMENT: Duration = Duration::from_millis(100);
pub(crate) const LONG: Duration = Duration::from_secs(120);

pub(crate) struct Lab {
    pub(crate) subnet: Subnet,
    pub(crate) a: Host,
    pub(crate) b: Host,
}

/// A machine whose memory is junk and lies, like its BARs, above 4 GiB.
pub(crate) fn machine(profile: &str) -> MachineConfig {
    let mut config = MachineConfig::default();
    config.profile = Profile::named(profile).unwrap();
    config.memory_bytes = 40 << 20;
    config.memory_address = BusAddress(0x7_0000_3000);
    (config.junk, config.high_bars) = (true, true);
    config
}

/// Bytes that differ for each `tag`.
pub(crate) fn message(tag: usize, bytes: usize) -> Vec<u8> {
    let mut message = vec![0; bytes];
    fastrand::Rng::with_seed(tag as u64).fill(&mut message);
    message
}

impl Lab {
    /// Both hosts in service.
    pub(crate) fn new() -> Self {
        Self::powered_on(machine("connectx3"), 2).in_service()
    }

    /// Both hosts just powered on, the first being as described.
    pub(crate) fn powered_on(a: MachineConfig, connections: usize) -> Self {
        let subnet = Subnet::new();
        let a = Host::new(&subnet, a, connections);
        let b = Host::new(&subnet, MachineConfig::default(), connections);
        subnet.fabric().start_manager(subnet.now());
        Self { subnet, a, b }
    }

    pub(crate) fn in_service(mut self) -> Self {
        self.await_service();
        self
    }

    pub(crate) fn await_service(&mut self) {
        self.run_until(LONG, |lab| lab.a.is_in_service() && lab.b.is_in_service());
        self.settle();
    }

    /// Makes the first host's card misbehave.
    pub(crate) fn inject(&self, fault: Fault) {
        self.a.machine.card().inject(fault);
    }

    pub(crate) fn settle(&mut self) {
        self.run_for(MOMENT);
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        self.run(duration, |_| false);
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        assert!(self.run(limit, done), "not done after {limit:?}: {:?}", self.a.events);
    }

    fn run(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.subnet.now() + limit;
        // The test has just made calls, as a node does during a pass.
        (self.a.asleep, self.b.asleep) = (false, false);
        let mut rounds_at_one_time = 0;
        loop {
            let now = self.subnet.now();
            for host in [&mut self.a, &mut self.b] {
                let is_due = host.driver.poll_at().is_some_and(|at| at <= now);
                if host.machine.take_interrupt() || is_due || !host.asleep {
                    host.pass(now);
                }
            }
            self.subnet.poll();
            self.assert_no_violation();
            for host in [&mut self.a, &mut self.b] {
                host.asleep &= !host.machine.take_interrupt();
            }
            if done(self) {
                return true;
            }
            let wake =
                |host: &Host| if host.asleep { host.driver.poll_at() } else { Some(Instant::ZERO) };
            let next = earliest([wake(&self.a), wake(&self.b), self.subnet.poll_at()]);
            let Some(next) = next.filter(|&next| next <= end) else {
                self.subnet.advance_to(end);
                return false;
            };
            rounds_at_one_time = if next > now { 0 } else { rounds_at_one_time + 1 };
            assert!(rounds_at_one_time < 10_000, "something spins at {now}");
            self.subnet.advance_to(next);
        }
    }

    #[track_caller]
    fn assert_no_violation(&self) {
        for host in [&self.a, &self.b] {
            let violations = host.machine.card().take_violations();
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }

    /// Starts connecting the two hosts' queue pairs with this ID.
    pub(crate) fn start_connection(&mut self, qp: QpId) {
        // The numbers wrap within the first few packets.
        let (first, second) = (Psn(0xff_fffd), Psn(77));
        let parameters = |from: &Host, to: &Host, send_psn, receive_psn| {
            let mut peer = Peer::default();
            (peer.lid, peer.qpn, peer.mtu) =
                (to.port_info().lid, to.driver.qpn(qp), Mtu::BYTES_2048);
            (peer.send_psn, peer.receive_psn) = (send_psn, receive_psn);
            (peer.ack_timeout, peer.retry_count, peer.rnr_retry_count, peer.rnr_timer) =
                (8, 2, 1, 1);
            QpParameters::connected(from.port, 0, peer)
        };
        let forth = parameters(&self.a, &self.b, first, second);
        let back = parameters(&self.b, &self.a, second, first);
        self.a.driver.start_qp(qp, forth).unwrap();
        self.b.driver.start_qp(qp, back).unwrap();
    }

    pub(crate) fn connect(&mut self, qp: QpId) {
        self.start_connection(qp);
        self.await_both(qp, QpState::Ready);
    }

    pub(crate) fn disconnect(&mut self, qp: QpId) {
        self.a.driver.stop_qp(qp);
        self.b.driver.stop_qp(qp);
        self.await_both(qp, QpState::Stopped);
    }

    #[track_caller]
    pub(crate) fn await_both(&mut self, qp: QpId, state: QpState) {
        self.run_until(LONG, |lab| [&lab.a, &lab.b].map(|it| it.driver.qp_state(qp)) == [state; 2]);
    }

    /// Sends a message each way, over a connection or else as a datagram, and sees both arrive.
    #[track_caller]
    pub(crate) fn assert_exchange(&mut self, qp: QpId) {
        let (there, back) = (message(1, 2000), message(2, 33));
        let [a, b] = [&self.a, &self.b].map(|host| (qp == UD[0]).then(|| host.address()));
        self.forget_completions();
        assert!(self.a.send(qp, &there, b.as_ref()) && self.b.send(qp, &back, a.as_ref()));
        self.settle();
        for (host, expected) in [(&mut self.a, back), (&mut self.b, there)] {
            assert_eq!(host.sent, [Ok(())]);
            assert_eq!(host.messages(), [expected]);
        }
        self.forget_completions();
    }

    pub(crate) fn forget_completions(&mut self) {
        for host in [&mut self.a, &mut self.b] {
            host.sent.clear();
            host.received.clear();
        }
    }
}

impl Host {
    /// Takes what has been received, none of which may have failed.
    #[track_caller]
    pub(crate) fn messages(&mut self) -> Vec<Vec<u8>> {
        self.received.drain(..).map(|result| result.unwrap().1).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for host in [&self.a, &self.b] {
                host.machine.card().audit_memory();
                assert!(host.guards_are_whole());
                assert_eq!(host.driver.counters().unknown_events, 0);
            }
            self.assert_no_violation();
            assert_eq!(self.b.failures(), [""; 0]);
        }
        for host in [&self.a, &self.b] {
            // SAFETY: the hosts hold all that was cut from the arenas, and dropping them, which
            // is all that follows, does not touch it.
            unsafe { host.machine.free_memory() };
        }
    }
}
