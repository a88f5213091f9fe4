//! Whether a node is well, and if not, why.

use core::fmt::Display;

use bareib_platform::{DriveState, Report};
use bareib_runtime::{PortCondition, PortStatus, Severity, Status};
use bareib_storage::{DriveReport, Export, PoolFault, PoolStatus, Storage, Unavailable};

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// How much it matters.
    pub severity: Severity,
    /// `link`, `port`, `drive`, `pool` or `export`.
    pub kind: &'static str,
    /// Which one of those. No other trouble has the same kind and subject.
    pub subject: Report,
    /// What is wrong with it, for people.
    pub text: Report,
}

fn trouble(
    severity: Severity,
    kind: &'static str,
    subject: impl Display,
    text: impl Display,
) -> Trouble {
    Trouble { severity, kind, subject: Report::new(subject), text: Report::new(text) }
}

/// All that is wrong now. What is only starting is not.
pub fn troubles(status: Status<'_>) -> impl Iterator<Item = Trouble> {
    let link = status.interface.ipoib().state().info().err().map(|reason| {
        trouble(Severity::Critical, "link", "", format_args!("the link is down: {reason}"))
    });
    let ports = status.ports().filter_map(move |port| of_port(status, port));
    let disks = status.storage.into_iter().flat_map(|storage| {
        let drives = storage.drives().iter().enumerate().filter_map(of_drive);
        let raw = storage.exports().iter().filter(|it| it.volume().is_none());
        let exports = raw.chain(storage.volumes()).filter_map(move |it| of_export(storage, it));
        drives.chain(storage.pools().filter_map(of_pool)).chain(exports)
    });
    link.into_iter().chain(ports).chain(disks)
}

/// The severity of the worst trouble, if there is any.
pub fn worst(status: Status<'_>) -> Option<Severity> {
    troubles(status).map(|it| it.severity).max()
}

/// What the verdict is called: `healthy`, `warning` or `critical`.
pub fn name(worst: Option<Severity>) -> &'static str {
    worst.map_or("healthy", Severity::name)
}

fn of_port(status: Status<'_>, port: PortStatus) -> Option<Trouble> {
    let (links, number) = (status.interface.links(), port.number);
    let own = links.iter().find(|it| links.len() > 1 && it.config().port == Some(number));
    let warning = |text: &dyn Display| Some(trouble(Severity::Warning, "port", number, text));
    // A standby that has never worked may well have no cable.
    if port.condition != PortCondition::Active && (own.is_some() || port.has_been_active) {
        return warning(&format_args!("port {number} is {port}"));
    }
    let reason = own?.state().info().err()?;
    warning(&format_args!("the link of port {number} is down: {reason}"))
}

fn of_drive((index, drive): (usize, &DriveReport)) -> Option<Trouble> {
    let (name, serial) =
        (format_args!("nvme{index}"), drive.disk.as_ref().map_or("unknown", |it| &it.serial));
    let about = |severity, text: &dyn Display| {
        Some(trouble(
            severity,
            "drive",
            name,
            format_args!("drive {name} (serial {serial}) {text}"),
        ))
    };
    match drive.health {
        _ if drive.state == DriveState::Failed => about(Severity::Critical, &"has failed"),
        Some(it) if it.critical_warnings != 0 => about(
            Severity::Critical,
            &format_args!("has a critical warning: {}", it.describe_warnings()),
        ),
        _ if drive.state == DriveState::Starting && drive.disk.is_some() => {
            about(Severity::Warning, &"is being reset")
        }
        Some(it) if it.used_percent >= 100 => {
            about(Severity::Warning, &"has used up its rated life")
        }
        _ => None,
    }
}

fn of_pool(pool: PoolStatus<'_>) -> Option<Trouble> {
    let severity = match pool.fault() {
        Some(PoolFault::Loading | PoolFault::Drive(Unavailable::Starting)) => return None,
        Some(PoolFault::Unformatted) => Severity::Warning,
        Some(_) => Severity::Critical,
        None => pool.failure().map(|_| Severity::Critical)?,
    };
    Some(trouble(severity, "pool", pool.name(), format_args!("pool {}: {pool}", pool.name())))
}

fn of_export(storage: &Storage, export: &Export) -> Option<Trouble> {
    let obstacle = export.obstacle()?;
    let pool = storage.pools().find(|pool| pool.volumes().any(|it| it.id() == export.id()));
    let severity = match obstacle {
        Unavailable::Starting | Unavailable::Deleted => return None,
        // The pool's own trouble says it for all its volumes.
        _ if pool.is_some_and(|it| it.fault().is_some()) => return None,
        Unavailable::NobodyAllowed => Severity::Warning,
        _ => Severity::Critical,
    };
    let (pool, slash) = pool.map_or(("", ""), |it| (it.name(), "/"));
    let name = format_args!("{pool}{slash}{}", export.name());
    Some(trouble(
        severity,
        "export",
        name,
        format_args!("export {}: {}", export.name(), export.summary()),
    ))
}
