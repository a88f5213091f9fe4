//! The connection over which we send to one neighbour, and falling back to datagrams without it.
//!
//! Like Linux, we send only on connections that we opened, so two peers hold two.

use core::time::Duration;

use bareib_infiniband::cm::{Closure, ConnectionManager, Held, Progress};
use bareib_infiniband::verbs::Verbs;
use bareib_infiniband::wire::cm::RejectReason;
use bareib_infiniband::wire::mad::{leading, padded};
use bareib_infiniband::wire::sa::PathRecord;
use bareib_platform::Instant;

use super::Context;
use crate::outbox::Way;
use crate::wire::{CONNECTED_FRAME_BYTES, HardwareAddress, Header, PrivateData};

/// How long datagrams stand in after a peer has refused or ignored a request.
const REFUSAL_WAIT: Duration = Duration::from_secs(10);
/// How long they stand in when we have no queue pair to spare.
const SHORTAGE_WAIT: Duration = Duration::from_secs(1);
/// So many connections may end in quick succession before datagrams stand in.
const MAX_SETBACKS: u8 = 4;
/// A connection that lasts this long wipes out earlier setbacks.
const SETBACK_MEMORY: Duration = Duration::from_secs(1);

/// How packets travel for now.
pub(super) enum Carriage {
    Connected(Way),
    Datagrams,
    /// They wait: a connection is being opened.
    NotYet,
}

pub(super) struct Step {
    pub(super) carriage: Carriage,
    /// Whether a connection has just ended, or come to nothing.
    pub(super) has_failed: bool,
    pub(super) wake_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Connection {
    open: Option<Held>,
    opened_at: Instant,
    setbacks: u8,
    /// Whether the next request names the service as the RFC does, rather than as Linux does.
    is_service_standard: bool,
    /// While set, datagrams stand in. The next attempt is made at this time, behind their back.
    fallback_until: Option<Instant>,
}

impl Connection {
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn reset(&mut self, connections: &mut ConnectionManager) {
        self.release(connections);
        *self = Self::default();
    }

    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_, '_, impl Verbs>,
        peer: HardwareAddress,
        path: &PathRecord,
        is_active: bool,
        smallest_mtu: usize,
    ) -> Step {
        let mut step = Step { carriage: Carriage::Datagrams, has_failed: false, wake_at: None };
        if !(peer.connected && cx.uplink().info.hardware.connected) {
            return step;
        }
        let is_refusal = match self.open.as_ref().map(|open| cx.connections.progress(open)) {
            None | Some(Progress::Connecting) => None,
            Some(Progress::Established { qp, private_data }) => {
                let offer = PrivateData::from_bytes(&leading(private_data)).receive_bytes as usize;
                let mtu = offer.min(CONNECTED_FRAME_BYTES).saturating_sub(Header::BYTES);
                let mtu = mtu.min(cx.config.mtu);
                if mtu >= smallest_mtu {
                    self.fallback_until = None;
                    step.carriage = Carriage::Connected(Way { qp, destination: None, mtu });
                    return step;
                }
                Some(true)
            }
            // The peer remembers that queue pair from before, and the next attempt has another.
            Some(Progress::Closed(Closure::Rejected(RejectReason::STALE_CONNECTION))) => {
                Some(false)
            }
            // It has refused only once it has heard both names.
            Some(Progress::Closed(Closure::Rejected(RejectReason::INVALID_SERVICE_ID))) => {
                self.is_service_standard = !self.is_service_standard;
                Some(!self.is_service_standard)
            }
            Some(Progress::Closed(Closure::Disconnected | Closure::Broken)) => Some(false),
            Some(_) => Some(true),
        };
        if let Some(is_refusal) = is_refusal {
            self.release(cx.connections);
            step.has_failed = true;
            let was_brief = cx.now() - self.opened_at < SETBACK_MEMORY;
            self.setbacks = if was_brief { self.setbacks.saturating_add(1) } else { 0 };
            if is_refusal || self.setbacks >= MAX_SETBACKS {
                self.fall_back(cx, REFUSAL_WAIT);
            }
        }
        if is_active && self.open.is_none() {
            if self.fallback_until.is_none_or(|until| until <= cx.now()) {
                self.connect(cx, peer, path);
            }
            step.wake_at = self.fallback_until.filter(|_| self.open.is_none());
        }
        if self.fallback_until.is_none() {
            step.carriage = Carriage::NotYet;
        }
        step
    }

    fn connect(
        &mut self,
        cx: &mut Context<'_, '_, impl Verbs>,
        peer: HardwareAddress,
        path: &PathRecord,
    ) {
        let offer = padded(PrivateData::offer(cx.uplink().info.hardware).to_bytes());
        let service =
            if self.is_service_standard { peer.standard_service() } else { peer.service() };
        self.open = cx.connections.reserve(cx.now());
        if let Some(open) = &self.open {
            cx.connections.request(open, cx.control.means.verbs, (cx.port, path), service, offer);
        }
        self.opened_at = cx.now();
        if self.open.is_none() {
            cx.lacks_connections = true;
            self.fall_back(cx, SHORTAGE_WAIT);
        }
    }

    fn fall_back(&mut self, cx: &mut Context<'_, '_, impl Verbs>, wait: Duration) {
        cx.counters().datagram_fallbacks += u64::from(self.fallback_until.is_none());
        self.fallback_until = Some(cx.now() + wait);
    }

    fn release(&mut self, connections: &mut ConnectionManager) {
        if let Some(open) = self.open.take() {
            connections.release(open);
        }
    }
}
