//! The gateway's node: the stock one, with room for the connections that it relays.

use bareib_node::Stock;
use bareib_runtime::{Context, Needs, Next, Service, Setup, StartError};
use bareib_sockets::BufferSize;

pub(super) type Settings = bareib_runtime::Settings<(Stock, RelayPool)>;

/// Only reserves connections. The gateway uses them between passes, where it can wait for the host's
/// sockets too.
pub(super) struct RelayPool;

impl Service for RelayPool {
    type Settings = ();

    fn needs(_: &(), needs: &mut Needs) {
        // With the 36 of any node, that is more than an appliance has clients.
        needs.connections(BufferSize::Bulk, 60);
        needs.buffer_bytes(BufferSize::Bulk, 512 << 10);
    }

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }
}

/// The gateway's defaults, which need 256 MiB.
pub(super) fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.apply(b"socket-buffer=2M").expect("the setting is valid");
    settings
}
