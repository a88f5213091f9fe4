//! What neighbours use of the interface, while its link is up.

use bareib_infiniband::cm::ConnectionManager;
use bareib_infiniband::management::Port;
use bareib_platform::Instant;

use crate::bringup::Uplink;
use crate::control::Control;
use crate::heard::Heard;
use crate::own::Own;
use crate::{Config, Counters};

pub(crate) struct Context<'a, 'c, V> {
    pub(crate) control: &'a mut Control<'c, V>,
    pub(crate) port: &'a mut Port,
    pub(crate) connections: &'a mut ConnectionManager,
    pub(crate) config: &'a Config,
    pub(crate) own: &'a Own,
    pub(crate) heard: &'a Heard,
    /// Set by a neighbour that found every connection taken.
    pub(crate) lacks_connections: bool,
}

impl<'c, V> Context<'_, 'c, V> {
    pub(super) fn now(&self) -> Instant {
        self.control.means.now
    }

    pub(super) fn uplink(&self) -> &'c Uplink {
        self.control.means.uplink
    }

    pub(super) fn counters(&mut self) -> &mut Counters {
        self.control.means.counters
    }
}
