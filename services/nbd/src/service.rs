//! The server as a service of a node.

use bareib_runtime::{Admission, Context, Metrics, Next, NodeSettings, Service, Setup, StartError};
use bareib_sockets::Port;

use crate::{PORT, Server};

const ADMISSION: Admission =
    Admission { service: "nbd", ports: &[Port::Tcp(PORT)], key: "export.NAME.allow" };

/// Serves a node's exports over NBD, if it has any.
pub struct Nbd(Server);

impl Service for Nbd {
    type Settings = ();

    const USES_DISKS: bool = true;

    fn is_enabled(_: &(), node: &NodeSettings) -> bool {
        node.has_exports()
    }

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.admit_export_clients(&ADMISSION)?;
        let storage = setup.storage.expect("it uses disks");
        Server::new(setup.sockets, storage, setup.arena).map(Self)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let storage = context.storage.as_mut().expect("it uses disks");
        let has_more = self.0.poll(context.now, context.sockets, storage);
        while let Some(notice) = self.0.next_notice() {
            context.log(format_args!("nbd: {notice}"));
        }
        if has_more { Next::Again } else { self.0.poll_at().into() }
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.0.counters().described());
    }
}
