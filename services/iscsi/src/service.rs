//! The target as a service of a node.

use bareib_runtime::{
    Admission, Context, Key, Metrics, Next, NodeSettings, Service, Setup, StartError,
};
use bareib_scsi::Scsi;
use bareib_sockets::Port;
use bareib_storage::Transports;

use crate::{Machine, PORT, Portal, Server};

const ADMISSION: Admission =
    Admission { service: "iscsi", ports: &[Port::Tcp(PORT)], key: "export.NAME.allow" };

/// Serves a node's exports over iSCSI and iSER, if it has any.
pub struct Iscsi {
    server: Server,
    scsi: Scsi,
}

impl Service for Iscsi {
    type Settings = Portal;

    const KEYS: &'static [Key<Portal>] = &[Key {
        name: "iscsi-portal",
        expected: "HOST:PORT or none, and then perhaps a comma and the subnets that it is for",
        set: |portal, value| Portal::parse(value, PORT).map(|it| *portal = it),
    }];
    const USES_DISKS: bool = true;

    fn is_enabled(_: &Portal, node: &NodeSettings) -> bool {
        node.has_exports()
    }

    fn start(portal: &Portal, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.admit_export_clients(&ADMISSION)?;
        let storage = setup.storage.expect("it uses disks");
        let (mut rdma, arena, sockets) = setup.transports();
        let mut server = Server::new::<StartError>(sockets, storage, portal.clone(), arena)?;
        if storage.may_serve(Transports::ISER) {
            server.offer_iser(&mut rdma, arena)?;
        }
        Ok(Self { server, scsi: Scsi::new(arena, storage)? })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (now, storage) = (context.now, context.storage.as_mut().expect("it uses disks"));
        self.scsi.poll(now, storage);
        let machine = Machine {
            sockets: context.sockets,
            rdma: Some(context.interface.rdma(now)),
            storage,
            scsi: &mut self.scsi,
            entropy: context.entropy,
            log: &mut context.console.log_writer(),
        };
        if self.server.poll(now, machine) { Next::Again } else { self.server.poll_at().into() }
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.server.counters().described());
        out.counters(self.scsi.counters().described());
    }
}
