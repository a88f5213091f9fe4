//! The drives and their exports.

use core::fmt::Display;

use bareib_infiniband::Guid;
use bareib_platform::{Arena, BlockDevice, DiskInfo, Drive, Instant, OutOfMemory, earliest};
use bareib_sockets::Sockets;
use bareib_storage::{MAX_DRIVES, PoolFault, Shortages, Storage};

use crate::{Console, Metrics, Severity};

pub(crate) struct Disks<D> {
    pub(crate) drives: Drives<D>,
    pub(crate) storage: Storage,
    /// Drives beyond those that are used, until the log has said so.
    surplus_drives: usize,
    shortages_seen: Shortages,
    /// The count of changes to volumes when the firewall last followed them.
    volume_changes_seen: u64,
}

/// In PCI order.
pub(crate) struct Drives<D>(pub(crate) heapless::Vec<D, MAX_DRIVES>);

/// What is reported of drives and exports. It is a trait so that an image without them has none of
/// its code.
pub(crate) trait DiskStatus {
    fn metrics(&self, storage: &Storage, out: &mut Metrics<'_>);
    fn describe(&self, storage: &Storage, field: &mut dyn FnMut(&str, &dyn Display));
}

impl<D: Drive> Disks<D> {
    pub(crate) fn new(
        storage: Storage,
        functions: impl IntoIterator<Item = D::Function>,
        surplus_drives: usize,
        arena: &mut Arena,
    ) -> Result<Self, OutOfMemory> {
        let drives =
            functions.into_iter().map(|it| D::probe(it, arena)).collect::<Result<_, _>>()?;
        let shortages_seen = storage.shortages();
        Ok(Self {
            drives: Drives(drives),
            storage,
            surplus_drives,
            shortages_seen,
            volume_changes_seen: 0,
        })
    }

    /// Takes in what the drives have finished. Returns whether a service may find something new.
    #[inline]
    pub(crate) fn collect(
        &mut self,
        console: &mut Console<'_>,
        sockets: &mut Sockets,
        guid: impl Fn() -> Option<Guid>,
    ) -> bool {
        if self.storage.node_name().is_none()
            && let Some(guid) = guid()
        {
            let name = heapless::format!(16; "{:016x}", guid.0);
            self.storage.set_node_name(&name.expect("it has 16 digits"));
        }
        if let surplus @ 1.. = core::mem::take(&mut self.surplus_drives) {
            let (name, found) = (D::NAME, MAX_DRIVES + surplus);
            console.log(format_args!(
                "{name}: only the first {MAX_DRIVES} of {found} drives are used"
            ));
        }
        let now = console.now;
        self.storage.collect(now, &mut self.drives.0);
        for (index, drive) in self.drives.0.iter_mut().enumerate() {
            while let Some(notice) = drive.next_notice() {
                console.log(format_args!("{}{index}: {notice}", D::NAME));
            }
        }
        while let Some((index, health)) = self.storage.next_drive_warning() {
            let (name, warnings) = (D::NAME, health.describe_warnings());
            match health.critical_warnings {
                0 => console.log(format_args!("{name}{index}: no critical warning any more")),
                _ => console.log_as(
                    Severity::Critical,
                    format_args!("{name}{index}: critical warning: {warnings}"),
                ),
            }
        }
        while let Some(id) = self.storage.next_changed().map(|export| export.id()) {
            match (self.storage.pool_on(id), self.storage.export(id)) {
                (Some(pool), _) if pool.fault() == Some(PoolFault::Loading) => {}
                (Some(pool), _) => console.log(format_args!("pool {}: {pool}", pool.name())),
                (None, it) => console.log(format_args!("export {}: {}", it.name(), it.summary())),
            }
        }
        if self.volume_changes_seen != self.storage.volume_changes() {
            self.admit_volume_clients(sockets);
        }
        while let Some((export, notice)) = self.storage.next_notice(now) {
            console.log(format_args!("export {}: {notice}", self.storage.export(export).name()));
        }
        // A stalled client is dropped once another has gone without what it holds.
        let shortages = self.storage.shortages();
        let is_short = core::mem::replace(&mut self.shortages_seen, shortages) != shortages;
        is_short || self.storage.has_progress()
    }

    #[cold]
    fn admit_volume_clients(&mut self, sockets: &mut Sockets) {
        self.volume_changes_seen = self.storage.volume_changes();
        let mut lists = self.storage.volumes().filter_map(|volume| volume.allow().cloned());
        sockets.changing_rules().lists.fill_with(|| lists.next().unwrap_or_default());
    }

    /// Hands the drives what services have submitted. Returns whether those have more to do at once.
    #[inline]
    pub(crate) fn dispatch(&mut self, now: Instant) -> bool {
        self.storage.dispatch(now, &mut self.drives.0)
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest(self.drives.0.iter().map(BlockDevice::poll_at).chain([self.storage.poll_at()]))
    }

    /// Asks every drive for an interrupt. Returns whether a completion is waiting already.
    pub(crate) fn arm(&mut self) -> bool {
        self.drives.0.iter_mut().any(BlockDevice::arm)
    }
}

impl<D: Drive> DiskStatus for Drives<D> {
    fn metrics(&self, storage: &Storage, out: &mut Metrics<'_>) {
        let usage = storage.usage();
        out.gauge("storage_clients", "Sessions that are attached to an export.", usage.clients);
        out.gauge(
            "storage_buffers",
            "Data buffers that are with a session or a drive.",
            usage.buffers,
        );
        out.gauge("storage_operations", "Block operations that are under way.", usage.operations);
        out.counters(storage.counters().described());
        out.counters(D::total_counters(&self.0));
    }

    fn describe(&self, storage: &Storage, field: &mut dyn FnMut(&str, &dyn Display)) {
        for (index, drive) in self.0.iter().enumerate() {
            for DiskInfo { namespace, serial, model, blocks, block_bytes, .. } in drive.disks() {
                let size = format_args!("{blocks} blocks of {block_bytes} bytes");
                field(
                    "disk",
                    &format_args!(
                        "{}{index}n{namespace} is serial:{serial}/{namespace}, {model}, {size}",
                        D::NAME
                    ),
                );
            }
        }
        storage.pools().for_each(|pool| field("pool", &format_args!("{}: {pool}", pool.name())));
        for export in storage.exports() {
            let (name, statistics) = (export.name(), export.statistics());
            let (clients, refused) = (export.clients(), statistics.refused());
            field(
                "export",
                &format_args!(
                    "{name}: {}; {clients} clients, {refused} requests refused",
                    export.summary()
                ),
            );
            if export.fence().is_up() {
                field("export", &format_args!("{name} is {}", export.fence()));
            }
            for (kind, it) in statistics.kinds().filter(|(_, it)| it.count > 0) {
                let (mean, max) =
                    (it.latency.as_micros() / u128::from(it.count), it.max_latency.as_micros());
                let counts = format_args!(
                    "{} operations, {} bytes, {} errors",
                    it.count, it.bytes, it.errors
                );
                field(
                    "export",
                    &format_args!("{name} {kind}: {counts}, latency {mean} us mean, {max} us max"),
                );
            }
        }
    }
}
