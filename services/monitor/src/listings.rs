//! The parts of `/status.json` that the console's commands also print, with `--json`.

use core::fmt::{Display, from_fn};

use bareib_platform::{DiskInfo, DriveState, Health, Instant};
use bareib_runtime::Status;
use bareib_storage::{Export, OperationStatistics, Storage, Volume, qualified_name};

use crate::json_values::{array, enclosed, nullable, object, string};
use crate::text::{seconds, write_joined};
use crate::{Source, json, verdict};

/// NVMe counts data in these.
pub(crate) const DATA_UNIT_BYTES: u64 = 512_000;

/// A lower-case word for whether a drive takes requests.
pub fn drive_state(state: DriveState) -> &'static str {
    match state {
        DriveState::Ready => "ready",
        DriveState::Starting => "starting",
        _ => "failed",
    }
}

pub(crate) fn verdict(status: Status<'_>) -> impl Display {
    object! {
        level: string(verdict::name(verdict::worst(status))),
        reasons: array(|| verdict::troubles(status).map(|it| object! {
            severity: string(it.severity.name()),
            kind: string(it.kind),
            subject: string(&it.subject),
            text: string(&it.text),
        })),
    }
}

/// The card's ports.
pub fn ports(status: Status<'_>) -> impl Display {
    from_fn(move |f| array(|| Source::ports(&status).map(|(it, own)| json::port(it, own))).fmt(f))
}

/// Each drive, with its health.
pub fn drives(status: Status<'_>) -> impl Display {
    let drives = status.storage.map_or(&[][..], Storage::drives);
    array(move || {
        drives.iter().enumerate().map(|(index, drive)| {
            object! {
                name: string(format_args!("nvme{index}")),
                state: string(drive_state(drive.state)),
                model: nullable(drive.disk.as_ref().map(|it| string(&it.model))),
                serial: nullable(drive.disk.as_ref().map(|it| string(&it.serial))),
                namespaces: drive.disks,
                size_bytes: drive.bytes,
                health: nullable(drive.health.map(health)),
            }
        })
    })
}

fn health(health: Health) -> impl Display {
    object! {
        warnings: array(|| health.warnings().filter(|it| it.2).map(|it| string(it.0))),
        description: string(health.describe_warnings()),
        temperature_celsius: nullable(health.celsius()),
        used_percent: health.used_percent,
        spare_percent: health.spare_percent,
        media_errors: health.media_errors,
        logged_errors: health.logged_errors,
        unsafe_shutdowns: health.unsafe_shutdowns,
        power_on_hours: health.power_on_hours,
        read_bytes: health.units_read.saturating_mul(DATA_UNIT_BYTES),
        written_bytes: health.units_written.saturating_mul(DATA_UNIT_BYTES),
    }
}

/// Each pool.
pub fn pools(status: Status<'_>) -> impl Display {
    array(move || {
        status.storage.into_iter().flat_map(Storage::pools).map(|pool| {
            object! {
                name: string(pool.name()),
                source: string(pool.source()),
                up: pool.fault().is_none(),
                reason: nullable(pool.fault().map(string)),
                save_error: nullable(pool.failure().map(string)),
                size_bytes: pool.bytes(),
                free_bytes: pool.free_bytes(),
                largest_free_bytes: pool.largest_free_bytes(),
                volumes: pool.volumes().count(),
            }
        })
    })
}

/// Each volume, with its own settings. A secret shows only as `true`.
pub fn volumes(status: Status<'_>) -> impl Display {
    let member = |(key, value): (_, Option<_>)| {
        from_fn(move |f| match value {
            Some(value) => write!(f, "{}:{}", string(key), string(value)),
            None => write!(f, "{}:true", string(key)),
        })
    };
    let pools = status.storage.into_iter().flat_map(Storage::pools);
    array(move || {
        pools.clone().flat_map(|pool| pool.volumes().map(move |it| (pool, it))).map(
            move |(pool, it)| {
                let settings = it.volume().into_iter().flat_map(|it| it.settings().shown());
                object! {
                    pool: string(pool.name()),
                    name: string(it.name()),
                    up: it.obstacle().is_none(),
                    reason: nullable(it.obstacle().map(string)),
                    size_bytes: nullable(it.disk().map(DiskInfo::bytes)),
                    partition: nullable(it.volume().map(Volume::partition)),
                    uuid: nullable(it.identity().map(|identity| string(uuid(identity.uuid())))),
                    read_only: it.is_read_only(),
                    cache: string(it.cache()),
                    via: string(it.via()),
                    clients: it.clients(),
                    settings: enclosed('{', || settings.clone().map(member), '}'),
                }
            },
        )
    })
}

/// Each session of a storage client.
pub fn sessions(status: Status<'_>) -> impl Display {
    array(move || {
        status.storage.into_iter().flat_map(Storage::sessions).map(move |it| {
            object! {
                id: it.id,
                export: string(it.export.name()),
                transport: string(it.transport),
                address: string(it.peer),
                initiator: nullable(it.host.map(string)),
                port: nullable(it.local.and_then(|address| status.port_of(address))),
                seconds: seconds(status.now - it.since),
                reads: it.traffic.reads,
                read_bytes: it.traffic.read_bytes,
                writes: it.traffic.writes,
                written_bytes: it.traffic.written_bytes,
            }
        })
    })
}

/// The last `count` lines of the log.
pub fn log(status: Status<'_>, count: u64) -> impl Display {
    array(move || {
        status.log.recent(count).map(move |entry| {
            object! {
                time: nullable(status.log.clock().at(entry.at).map(string)),
                uptime_seconds: seconds(entry.at - Instant::ZERO),
                severity: string(entry.severity.name()),
                text: string(&entry.text),
            }
        })
    })
}

/// Each setting that the node was started with, but for the values of secrets.
pub fn settings(status: Status<'_>) -> impl Display {
    array(move || {
        status.shown_settings.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| {
            let is_quoted = value.contains(char::is_whitespace);
            object! {
                key: string(key),
                value: string(if is_quoted { &value[1..value.len() - 1] } else { value }),
            }
        })
    })
}

fn uuid(bytes: [u8; 16]) -> impl Display {
    let group = move |range: core::ops::Range<usize>| {
        from_fn(move |f| bytes[range.clone()].iter().try_for_each(|byte| write!(f, "{byte:02x}")))
    };
    from_fn(move |f| write_joined(f, '-', [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().map(group)))
}

pub(crate) fn export<'a>(status: Option<Status<'a>>, export: &'a Export) -> impl Display {
    let storage = status.and_then(|it| it.storage);
    let node = storage.and_then(|it| it.node_name());
    let name =
        move |kind| nullable(node.map(|node| string(qualified_name(kind, node, export.name()))));
    let registrations =
        move || storage.into_iter().flat_map(|it| it.reservations(export.id()).registrations());
    let operation = |(kind, it): (_, OperationStatistics)| {
        let figures = object! {
            count: it.count,
            errors: it.errors,
            bytes: it.bytes,
            seconds: seconds(it.latency),
            max_seconds: seconds(it.max_latency),
        };
        from_fn(move |f| write!(f, "{}:{figures}", string(kind)))
    };
    object! {
        name: string(export.name()),
        source: string(export.source()),
        up: export.obstacle().is_none(),
        reason: nullable(export.obstacle().map(string)),
        size_bytes: nullable(export.disk().map(DiskInfo::bytes)),
        block_bytes: nullable(export.disk().map(|disk| disk.block_bytes)),
        serial: nullable(export.identity().map(|identity| string(identity.serial()))),
        uuid: nullable(export.identity().map(|identity| string(uuid(identity.uuid())))),
        iqn: name("iqn"),
        nqn: name("nqn"),
        partition: nullable(export.volume().map(Volume::partition)),
        read_only: export.is_read_only(),
        volatile: export.is_volatile(),
        cache: string(export.cache()),
        write_protected: export.fence().is_write_protected,
        reservation: nullable(export.fence().reservation.as_ref().map(|it| string(&it.description))),
        registrations: array(|| registrations().map(|(it, holds)| object! {
            key: string(format_args!("{:#x}", it.key)),
            registrant: string(it.registrant.name()),
            holds: holds,
        })),
        via: string(export.via()),
        clients: export.clients(),
        refused: export.statistics().refused(),
        operations: enclosed('{', || export.statistics().kinds().map(operation), '}'),
    }
}
