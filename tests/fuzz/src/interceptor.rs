//! Takes real packets off a fabric, so that damaged ones carry the numbers that are expected.

use std::sync::{Arc, Mutex};

use bareib_fabric::{Adapter, Fabric, Sender, Verdict};

#[derive(Default)]
struct State {
    packets: usize,
    /// How many packets go by before one is taken.
    countdown: Option<u8>,
    taken: Option<(Sender, Vec<u8>)>,
}

pub(crate) struct Interceptor(Arc<Mutex<State>>);

impl Interceptor {
    pub(crate) fn new(fabric: &mut Fabric<impl Adapter>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        fabric.set_filter(move |_, sender, packet| {
            let mut state = shared.lock().unwrap();
            let is_taken = state.countdown == Some(0);
            state.packets += 1;
            state.countdown = state.countdown.and_then(|count| count.checked_sub(1));
            if !is_taken {
                return Verdict::Pass;
            }
            state.taken = Some((sender, packet.to_vec()));
            Verdict::Drop
        });
        Self(state)
    }

    /// Withholds the packet that follows the next `skipped`.
    pub(crate) fn arm(&self, skipped: u8) {
        self.0.lock().unwrap().countdown = Some(skipped);
    }

    pub(crate) fn has_packet(&self) -> bool {
        self.0.lock().unwrap().taken.is_some()
    }

    /// The packet, if it came. No later one is withheld.
    pub(crate) fn take(&self) -> Option<(Sender, Vec<u8>)> {
        let mut state = self.0.lock().unwrap();
        state.countdown = None;
        state.taken.take()
    }

    /// How many packets have been sent.
    pub(crate) fn packets(&self) -> usize {
        self.0.lock().unwrap().packets
    }
}
