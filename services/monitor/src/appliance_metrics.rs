//! The metrics of a whole node: its verdict, drives, pools and sessions.

use core::fmt::{self, Display, Write};

use bareib_platform::{DriveState, Health};
use bareib_runtime::Status;
use bareib_storage::{PoolStatus, Storage, Traffic};

use crate::listings::DATA_UNIT_BYTES;
use crate::metrics::{Family, Label, describe, gauge, sample};
use crate::text::seconds;
use crate::verdict;

pub(crate) fn write(out: &mut impl Write, status: Status<'_>) -> fmt::Result {
    let commit: Label<'_> = ("commit", &status.commit().unwrap_or_default());
    gauge(out, "build_info", "What the image was built from. Always 1.", &[commit], 1)?;
    if let Some(time) = status.log.clock().at(status.now) {
        gauge(out, "time_seconds", "The node's time of day, since 1970.", &[], seconds(time.0))?;
    }
    let level = verdict::worst(status).map_or(0, |severity| severity as u8);
    gauge(
        out,
        "verdict",
        "0 if the node is healthy, 1 for a warning, 2 if it is critical.",
        &[],
        level,
    )?;
    describe(out, "gauge", "trouble", "Each reason for the verdict. Always 1.")?;
    for it in verdict::troubles(status) {
        let labels: [Label<'_>; _] =
            [("kind", &it.kind), ("subject", &it.subject), ("level", &it.severity.name())];
        sample(out, "trouble", &labels, 1)?;
    }
    let Some(storage) = status.storage else { return Ok(()) };
    if !storage.drives().is_empty() {
        write_drives(out, storage)?;
    }
    if storage.pools().next().is_some() {
        write_pools(out, storage)?;
    }
    if storage.sessions().next().is_some() { write_sessions(out, status, storage) } else { Ok(()) }
}

enum Reading {
    Whole(i128),
    Percent(u8),
}

impl Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(number) => number.fmt(f),
            Self::Percent(percent) => write!(f, "{}.{:02}", percent / 100, percent % 100),
        }
    }
}

fn write_drives(out: &mut impl Write, storage: &Storage) -> fmt::Result {
    fn times(count: u64, unit: u64) -> Option<Reading> {
        Some(Reading::Whole(i128::from(count) * i128::from(unit)))
    }
    const READINGS: [Family<Health, Option<Reading>>; 9] = [
        ("gauge", "drive_temperature_celsius", "The drive's temperature.", |it| {
            it.celsius().map(|it| Reading::Whole(it.into()))
        }),
        ("gauge", "drive_life_used_ratio", "How much of its rated life is over.", |it| {
            Some(Reading::Percent(it.used_percent))
        }),
        ("gauge", "drive_spare_ratio", "How much of its spare capacity is left.", |it| {
            Some(Reading::Percent(it.spare_percent))
        }),
        ("counter", "drive_media_errors_total", "Times that it has lost data.", |it| {
            times(it.media_errors, 1)
        }),
        ("counter", "drive_logged_errors_total", "Errors that it has logged.", |it| {
            times(it.logged_errors, 1)
        }),
        ("counter", "drive_unsafe_shutdowns_total", "Its power cuts.", |it| {
            times(it.unsafe_shutdowns, 1)
        }),
        ("counter", "drive_power_on_seconds_total", "How long it has run.", |it| {
            times(it.power_on_hours, 3600)
        }),
        ("counter", "drive_read_bytes_total", "What it has read.", |it| {
            times(it.units_read, DATA_UNIT_BYTES)
        }),
        ("counter", "drive_written_bytes_total", "What it has written.", |it| {
            times(it.units_written, DATA_UNIT_BYTES)
        }),
    ];
    let drives = storage.drives().iter().zip(0..).map(|(drive, index): (_, u8)| {
        let name = heapless::format!(8; "nvme{index}").expect("it has three digits at most");
        (name, drive.disk.as_ref().map_or("", |it| &it.serial), drive)
    });
    describe(out, "gauge", "drive_up", "Whether the drive takes requests.")?;
    for (name, serial, drive) in drives.clone() {
        let is_up = u8::from(drive.state == DriveState::Ready);
        sample(out, "drive_up", &[("drive", &name), ("serial", &serial)], is_up)?;
    }
    let healths = drives.filter_map(|(name, serial, drive)| Some((name, serial, drive.health?)));
    describe(out, "gauge", "drive_critical_warning", "Whether the drive raises this warning.")?;
    for (name, serial, health) in healths.clone() {
        for (warning, _, is_raised) in health.warnings() {
            let labels: [Label<'_>; _] =
                [("drive", &name), ("serial", &serial), ("warning", &warning)];
            sample(out, "drive_critical_warning", &labels, u8::from(is_raised))?;
        }
    }
    for (kind, metric, help, read) in READINGS {
        describe(out, kind, metric, help)?;
        for (name, serial, health) in healths.clone() {
            let labels: [Label<'_>; _] = [("drive", &name), ("serial", &serial)];
            read(&health).map_or(Ok(()), |value| sample(out, metric, &labels, value))?;
        }
    }
    Ok(())
}

fn write_pools(out: &mut impl Write, storage: &Storage) -> fmt::Result {
    let families: [Family<PoolStatus<'_>, u64>; _] = [
        ("gauge", "pool_up", "Whether the pool is in use and can be saved.", |it| {
            (it.fault().is_none() && it.failure().is_none()).into()
        }),
        ("gauge", "pool_size_bytes", "What its volumes can have together.", PoolStatus::bytes),
        ("gauge", "pool_free_bytes", "How much of that is free.", PoolStatus::free_bytes),
        ("gauge", "pool_volumes", "How many volumes it has.", |it| it.volumes().count() as u64),
    ];
    for (kind, name, help, value) in families {
        describe(out, kind, name, help)?;
        storage
            .pools()
            .try_for_each(|it| sample(out, name, &[("pool", &it.name())], value(&it)))?;
    }
    Ok(())
}

fn write_sessions(out: &mut impl Write, status: Status<'_>, storage: &Storage) -> fmt::Result {
    const TRAFFIC: [Family<Traffic, u64>; 4] = [
        ("counter", "session_reads_total", "The session's reads.", |it| it.reads),
        ("counter", "session_read_bytes_total", "Their size.", |it| it.read_bytes),
        ("counter", "session_writes_total", "The session's writes.", |it| it.writes),
        ("counter", "session_written_bytes_total", "Their size.", |it| it.written_bytes),
    ];
    describe(out, "gauge", "session_info", "Who has the session, and how. Always 1.")?;
    for it in storage.sessions() {
        let port = it.local.and_then(|address| status.port_of(address)).map_or(0, |port| port.0);
        let labels: [Label<'_>; _] = [
            ("session", &it.id),
            ("export", &it.export.name()),
            ("transport", &it.transport),
            ("address", &it.peer),
            ("initiator", &it.host.unwrap_or_default()),
            ("port", &port),
        ];
        sample(out, "session_info", &labels, 1)?;
    }
    for (kind, name, help, value) in TRAFFIC {
        describe(out, kind, name, help)?;
        storage
            .sessions()
            .try_for_each(|it| sample(out, name, &[("session", &it.id)], value(&it.traffic)))?;
    }
    Ok(())
}
