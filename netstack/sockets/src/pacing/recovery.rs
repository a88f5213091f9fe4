//! What a pacer does about a loss or a silence.

use bareib_platform::Instant;
use smoltcp::wire::TcpSeqNumber;

use super::{LOSS_THRESHOLD, Pacer, Rewind, beyond};

/// A stretch of time in which nothing new is sent, until all that was in flight is acknowledged.
#[derive(Clone, Copy)]
pub(super) struct Episode {
    pub(super) end: TcpSeqNumber,
    /// Whether a loss is certain, and the congestion window has paid for it.
    is_proven: bool,
    /// How much may be sent again while the peer has not said where the hole ends.
    pub(super) allowance_bytes: usize,
}

impl Pacer {
    #[cold]
    pub(super) fn advance_episode(
        &mut self,
        episode: Episode,
        ack: TcpSeqNumber,
        acknowledged: usize,
    ) {
        // More than we sent again has arrived, so first copies are still doing so.
        let mut allowance_bytes = 1;
        if self.rewind.is_none() && ack <= self.latest {
            self.prove_loss();
            self.congestion.grow(acknowledged, usize::MAX / 2, self.segment_bytes);
            allowance_bytes = (episode.allowance_bytes + acknowledged).max(self.segment_bytes);
        }
        self.episode =
            self.episode.filter(|_| ack < episode.end).map(|it| Episode { allowance_bytes, ..it });
        self.rewind = self.rewind.filter(|_| self.episode.is_some());
    }

    #[cold]
    pub(super) fn weigh_evidence(
        &mut self,
        now: Instant,
        ack: TcpSeqNumber,
        ranges: &[Option<(u32, u32)>],
    ) {
        let flight_bytes = self.flight_bytes();
        for &(left, right) in ranges.iter().flatten() {
            let [left, right] = [left, right].map(|it| beyond(ack, TcpSeqNumber(it as i32)));
            let right = right.min(flight_bytes);
            if 0 < left && left < right {
                // With too many holes to remember, later ones are found once these are filled.
                _ = self.held.add(left, right - left);
            }
        }
        // If our last byte has arrived, no further evidence will.
        let is_lost = self.held_bytes() > (LOSS_THRESHOLD - 1) * self.segment_bytes
            || self.held.iter_data().any(|(_, right)| right == flight_bytes)
            || (self.duplicates >= LOSS_THRESHOLD && ranges[0].is_none());
        if is_lost && self.episode.is_none() {
            self.begin_episode(now);
            self.rewind = Some(Rewind::Window);
        }
        if is_lost {
            self.prove_loss();
        }
    }

    #[cold]
    pub(super) fn time_out(&mut self, now: Instant) {
        // The first silence may be a slow peer's, and costs nothing until its answer tells.
        if self.episode.is_some() {
            self.prove_loss();
        }
        if self.timeouts > 0 {
            self.congestion.collapse(self.segment_bytes);
            self.held.clear();
        }
        self.begin_episode(now);
        self.timeouts += 1;
        self.is_awaiting_answer = true;
    }

    fn begin_episode(&mut self, now: Instant) {
        let is_proven = self.episode.is_some_and(|it| it.is_proven);
        let allowance_bytes = self.segment_bytes;
        self.episode = Some(Episode { end: self.highest, is_proven, allowance_bytes });
        self.waiting_since = now;
        self.round_trip.abandon();
    }

    fn prove_loss(&mut self) {
        if let Some(episode) = self.episode.as_mut().filter(|it| !it.is_proven) {
            episode.is_proven = true;
            self.congestion.halve(self.segment_bytes);
        }
    }
}
