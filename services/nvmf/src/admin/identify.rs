//! Identify: what a controller and its namespace are, and what they can do.

use bareib_platform::DiskInfo;
use bareib_storage::{BUFFER_BYTES, Cache, Export};

use super::MAX_EVENT_REQUESTS;
use super::properties::{NVME_VERSION, queue_depth};
use crate::context::Context;
use crate::controller::{Controller, Notices, is_lost_at_restart};
use crate::queue::{MAX_TRANSFER_BYTES, RDMA_CAPSULE_DATA_BYTES};
use crate::subsystem_name;
use crate::wire::{
    ALL_NAMESPACES, Command, DISCOVERY_NAME, NAMESPACE, Page, RESPONSE_BYTES, Status,
};

pub(super) const BYTES: usize = 4096;
pub(super) const FIRMWARE: &str = env!("CARGO_PKG_VERSION");

/// What one deallocation should cover at most, so that it ends well within a host's timeout.
const DEALLOCATE_BYTES: usize = 1 << 30;

pub(super) fn report(
    context: &mut Context<'_>,
    index: usize,
    command: &Command,
    page: &mut Page<'_>,
) -> Result<(), Status> {
    const NAMESPACE_DATA: u8 = 0x00;
    const CONTROLLER_DATA: u8 = 0x01;
    const ACTIVE_NAMESPACES: u8 = 0x02;
    const DESCRIPTORS: u8 = 0x03;
    const COMMAND_SET_LIMITS: u8 = 0x06;
    let (boot_id, subject, namespace) =
        (context.target.boot_id, command.dword(10) as u8, command.namespace());
    let controller = context.target.controller(index);
    let export = controller.export.map(|id| context.storage.export(id));
    let (Some(export), Some(disk)) = (export, export.and_then(Export::disk)) else {
        describe_controller(controller, page);
        // Its type, its events, and its name.
        page.number(111, 1, 2)
            .number(92, 4, Notices::DISCOVERY.bits().into())
            .put(768, DISCOVERY_NAME.as_bytes());
        return if subject == CONTROLLER_DATA { Ok(()) } else { Err(Status::INVALID_FIELD) };
    };
    let uuid = export.identity().map_or([0; 16], |it| it.uuid());
    // Locally administered, and never zero.
    let eui = (boot_id ^ u128::from_be_bytes(uuid) as u64 | 0x02 << 56).to_be_bytes();
    let cache = context.storage.cache_of(controller.client());
    let eui = is_lost_at_restart(export, cache).then_some(eui);
    match (subject, namespace) {
        (CONTROLLER_DATA, _) => {
            describe_controller(controller, page);
            describe_subsystem(
                controller,
                (export, cache),
                context.storage.node_name().unwrap_or_default(),
                page,
            );
        }
        (NAMESPACE_DATA, NAMESPACE) => {
            controller.note_identify(context.now);
            describe_namespace(export, disk, page);
            page.put(104, &uuid).put(120, &eui.unwrap_or_default());
        }
        (DESCRIPTORS, NAMESPACE) => {
            // Each is its type, its length, two unused bytes and itself: a UUID, an NGUID, an EUI-64.
            page.put(0, &[3, 16]).put(4, &uuid).put(20, &[2, 16]).put(24, &uuid);
            eui.iter().for_each(|eui| _ = page.put(40, &[1, 8]).put(44, eui));
        }
        (ACTIVE_NAMESPACES, 0) => _ = page.number(0, 4, NAMESPACE.into()),
        (ACTIVE_NAMESPACES, after) if after < ALL_NAMESPACES - 1 => {}
        (COMMAND_SET_LIMITS, _) if command.dword(11) >> 24 == 0 => {
            // WZSL lets Write Zeroes cover all that its count of blocks can say. Then DMRSL.
            page.number(1, 1, u64::from(disk.block_bytes.ilog2()) + 16 - 12);
            page.number(4, 4, (DEALLOCATE_BYTES / disk.block_bytes) as u64);
        }
        (NAMESPACE_DATA | DESCRIPTORS | ACTIVE_NAMESPACES, _) => {
            return Err(Status::INVALID_NAMESPACE);
        }
        _ => return Err(Status::INVALID_FIELD),
    }
    Ok(())
}

/// What discovery controllers have in common with the others.
fn describe_controller(controller: &Controller, page: &mut Page<'_>) {
    const LONG_HOST_IDENTIFIERS: u64 = 1 << 0;
    const TRAFFIC_KEEPS_ALIVE: u64 = 1 << 6;
    const LOG_OFFSETS: u64 = 1 << 2;
    const SGLS: u64 = 1 << 0 | 1 << 20;
    const KEYED_SGLS: u64 = 1 << 2;
    const TRANSPORT_SGLS: u64 = 1 << 21;
    let origin = &controller.origin;
    page.text(4, 20, "").text(24, 40, "bareib").text(64, 8, FIRMWARE);
    page.number(77, 1, u64::from(MAX_TRANSFER_BYTES.ilog2()) - 12) // MDTS
        .number(78, 2, controller.id.into())
        .number(80, 4, NVME_VERSION)
        .number(96, 4, LONG_HOST_IDENTIFIERS | TRAFFIC_KEEPS_ALIVE) // CTRATT
        .number(259, 1, MAX_EVENT_REQUESTS as u64 - 1) // AERL
        .number(261, 1, LOG_OFFSETS) // LPA
        .number(320, 2, 1) // KAS, in units of 100 ms
        .number(514, 2, queue_depth(origin)) // MAXCMD
        .number(536, 4, SGLS | if origin.is_rdma() { KEYED_SGLS } else { TRANSPORT_SGLS })
        .number(1803, 1, 1); // MSDBD
}

fn describe_subsystem(
    controller: &Controller,
    (export, cache): (&Export, Cache),
    node: &str,
    page: &mut Page<'_>,
) {
    const SEVERAL_PORTS_AND_CONTROLLERS: u64 = 0b11;
    const DEALLOCATE_ZEROES_AND_RESERVATIONS: u64 = 1 << 2 | 1 << 3 | 1 << 5;
    const FLUSH_TAKES_ALL_NAMESPACES: u64 = 3 << 1;
    // Over TCP such data needs no buffer until it arrives, so a whole piece can go without an R2T.
    let capsule_data_bytes =
        if controller.origin.is_rdma() { RDMA_CAPSULE_DATA_BYTES } else { BUFFER_BYTES };
    let serial = heapless::format!(16; "{:016x}", export.identity().map_or(0, |it| it.naa()));
    page.text(4, 20, &serial.expect("it has 16 digits"))
        .number(76, 1, SEVERAL_PORTS_AND_CONTROLLERS) // CMIC
        .number(92, 4, Notices::NAMESPACE.bits().into()) // OAES
        .number(111, 1, 1) // CNTRLTYPE
        // CRDT, in units of 100 ms. Five of the long delay outlast a drive's longest start.
        .number(128, 2, 10)
        .number(130, 2, 150)
        .number(260, 1, 0b11) // FRMW: one slot, which is read-only
        .put(512, &[0x66, 0x44]) // SQES, CQES
        .number(516, 4, NAMESPACE.into())
        .number(520, 2, DEALLOCATE_ZEROES_AND_RESERVATIONS) // ONCS
        .number(525, 1, FLUSH_TAKES_ALL_NAMESPACES | u64::from(cache == Cache::WriteBack)) // VWC
        .put(768, subsystem_name(node, export.name()).as_bytes())
        .number(1792, 4, (Command::BYTES + capsule_data_bytes) as u64 / 16) // IOCCSZ
        .number(1796, 4, RESPONSE_BYTES as u64 / 16); // IORCSZ
}

fn describe_namespace(export: &Export, disk: &DiskInfo, page: &mut Page<'_>) {
    const HAS_PREFERRED_SIZES: u64 = 1 << 4;
    /// All six types, and the later meaning of Ignore Existing Key.
    const RESERVATIONS: u64 = 0xfe;
    let preferred_blocks = (disk.physical_block_bytes / disk.block_bytes) as u64 - 1;
    page.number(0, 8, disk.blocks).number(8, 8, disk.blocks).number(16, 8, disk.blocks);
    page.number(24, 1, HAS_PREFERRED_SIZES) // NSFEAT
        .number(30, 1, 1) // NMIC: it is shared
        .number(31, 1, RESERVATIONS | u64::from(export.volume().is_some())) // RESCAP, with PTPL
        .number(99, 1, (export.is_read_only() || export.fence().is_write_protected).into()) // NSATTR
        .number(130, 1, disk.block_bytes.ilog2().into()); // LBADS
    // NPWG, NPWA, NPDG and NPDA.
    (64..72).step_by(2).for_each(|offset| _ = page.number(offset, 2, preferred_blocks));
}
