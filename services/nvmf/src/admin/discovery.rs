//! The discovery log: each export that a host may use, at each address at which it can.

use core::net::IpAddr;

use bareib_runtime::Portal;

use crate::context::{Context, Origin};
use crate::wire::Page;
use crate::{PORT, subsystem_name};

/// That of the header too.
const ENTRY_BYTES: usize = 1024;
const ADMIN_QUEUE_ENTRIES: u64 = 32;

/// Writes the log for the controller at `index`, and returns its length. It has only that
/// controller's transport, since hosts connect over the one on which they asked.
pub(super) fn write(context: &mut Context<'_>, index: usize, page: &mut Page<'_>) -> usize {
    const NVM_SUBSYSTEM: u8 = 2;
    const ANY_CONTROLLER: u64 = 0xffff;
    /// A reliable connection, on InfiniBand, by the RDMA connection manager.
    const RDMA_TERMS: [u8; 3] = [1, 2, 1];
    let controller = context.target.controllers[index].as_ref().expect("it has asked");
    let (origin, node) = (&controller.origin, context.storage.node_name().unwrap_or_default());
    let exports = context.storage.exports().iter().filter(|it| {
        it.admits(origin.transport, origin.peer).and(it.admits_host(&controller.names.host)).is_ok()
            && it.obstacle().is_none()
    });
    let mut at = ENTRY_BYTES;
    for export in exports {
        for ((address, port), port_id) in
            addresses(&context.target.portal, origin).into_iter().zip(1..)
        {
            let (kind, family) =
                (if origin.is_rdma() { 1 } else { 3 }, if address.contains(':') { 2 } else { 1 });
            page.put(at, &[kind, family, NVM_SUBSYSTEM])
                .number(at + 4, 2, port_id)
                .number(at + 6, 2, ANY_CONTROLLER)
                .number(at + 8, 2, ADMIN_QUEUE_ENTRIES)
                .text(
                    at + 32,
                    32,
                    &heapless::format!(5; "{port}").expect("it has five digits at most"),
                )
                .put(at + 256, subsystem_name(node, export.name()).as_bytes())
                .text(at + 512, 256, &address);
            if origin.is_rdma() {
                page.put(at + 768, &RDMA_TERMS);
            }
            at += ENTRY_BYTES;
        }
    }
    page.number(0, 8, context.target.generation).number(8, 8, (at / ENTRY_BYTES - 1) as u64);
    at
}

/// Where a host is told to connect. In the order of the addresses, so that both ports agree.
fn addresses(portal: &Portal, origin: &Origin) -> heapless::Vec<(heapless::String<64>, u16), 2> {
    if portal.is_for(origin.peer) && !origin.is_rdma() {
        let address = portal
            .address()
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).try_into().ok()?, port)));
        return address.into_iter().collect();
    }
    let mut own: heapless::Vec<IpAddr, 2> =
        [origin.local.ip()].into_iter().chain(origin.other_address).collect();
    own.sort_unstable();
    own.iter().filter_map(|address| Some((heapless::format!("{address}").ok()?, PORT))).collect()
}
