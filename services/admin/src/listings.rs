//! The commands that only show something. Each takes `--json`.

use core::fmt::{self, Display, Formatter};
use core::task::Poll;

use bareib_monitor::listings as json;
use bareib_runtime::{Arguments, Command, Context, Next, Service, Setup, StartError, Status, exit};
use bareib_storage::{Storage, size};

const LOG_LINES: u64 = 50;

/// The commands `drives`, `ports`, `sessions`, `log` and `settings`.
pub struct Listings;

/// What can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Drives,
    Ports,
    Sessions,
    Log(u64),
    Settings,
    Pools,
    Volumes,
}

impl Service for Listings {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[
        Command::new("drives", "[--json]", "show each drive and its health"),
        Command::new("ports", "[--json]", "show the card's ports"),
        Command::new("sessions", "[--json]", "show who is attached to the exports"),
        Command::new("log", "[-n COUNT] [--json]", "show the log's last 50 lines, or up to 512"),
        Command::new("settings", "[--json]", "show the boot settings, without their secrets"),
    ];

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }

    fn command(
        &mut self,
        name: &str,
        mut words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
        let (mut lines, mut is_json) = (Some(LOG_LINES), false);
        while let Some(word) = words.next() {
            match word.strip_prefix("-n").filter(|_| name == "log" && lines.is_some()) {
                Some("") => lines = words.next().and_then(|it| it.parse().ok()),
                Some(digits) => lines = digits.parse().ok(),
                None if word == "--json" => is_json = true,
                None => lines = None,
            }
        }
        let listing = match (name, lines) {
            (_, None) => {
                let usage =
                    Self::COMMANDS.iter().find(|it| it.name == name).map_or("", |it| it.arguments);
                let cause = format_args!("expected `{name} {usage}`");
                return Poll::Ready(context.console.complain(name, cause, exit::BAD_USAGE));
            }
            ("drives", _) => Listing::Drives,
            ("ports", _) => Listing::Ports,
            ("sessions", _) => Listing::Sessions,
            ("log", Some(lines)) => Listing::Log(lines),
            _ => Listing::Settings,
        };
        Poll::Ready(listing.print(context, is_json))
    }
}

impl Listing {
    pub(crate) fn print(self, context: &mut Context<'_>, is_json: bool) -> u8 {
        let (status, _, console) = context.status();
        let write = if is_json { Self::write_json } else { Self::write_text };
        console.print(format_args!("{}", fmt::from_fn(|f| write(self, status, f))));
        exit::SUCCESS
    }

    fn write_json(self, status: Status<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let mut line = |value: &dyn Display| writeln!(f, "{value}");
        match self {
            Self::Drives => line(&json::drives(status)),
            Self::Ports => line(&json::ports(status)),
            Self::Sessions => line(&json::sessions(status)),
            Self::Log(lines) => line(&json::log(status, lines)),
            Self::Settings => line(&json::settings(status)),
            Self::Pools => line(&json::pools(status)),
            Self::Volumes => line(&json::volumes(status)),
        }
    }

    fn write_text(self, status: Status<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match (self, status.storage) {
            (Self::Ports, _) => write_ports(status, f),
            (Self::Log(lines), _) => status.log.recent(lines).try_for_each(|entry| {
                status.log.clock().at(entry.at).map_or(Ok(()), |time| write!(f, "{time} "))?;
                writeln!(f, "[{}] {}", entry.at, entry.text)
            }),
            (Self::Settings, _) => f.write_str(status.shown_settings),
            (_, None) => Ok(()),
            (Self::Drives, Some(storage)) => write_drives(storage, f),
            (Self::Sessions, Some(storage)) => write_sessions(status, storage, f),
            (Self::Pools, Some(storage)) => {
                storage.pools().try_for_each(|it| writeln!(f, "{}: {it}", it.name()))
            }
            (Self::Volumes, Some(storage)) => write_volumes(storage, f),
        }
    }
}

fn write_ports(status: Status<'_>, f: &mut Formatter<'_>) -> fmt::Result {
    for port in status.ports() {
        write!(f, "port {}: {port}", port.number)?;
        let addresses = status.interface.links().iter().flat_map(Status::addresses);
        for (address, bits) in addresses.filter(|it| status.port_of(it.0) == Some(port.number)) {
            write!(f, ", {address}/{bits}")?;
        }
        let mut errors = port.named_errors().filter(|&(_, count)| count > 0);
        errors.try_for_each(|(name, count)| write!(f, ", {name} {count}"))?;
        writeln!(f)?;
    }
    Ok(())
}

fn write_drives(storage: &Storage, f: &mut Formatter<'_>) -> fmt::Result {
    for (index, drive) in storage.drives().iter().enumerate() {
        write!(f, "nvme{index}: {}", json::drive_state(drive.state))?;
        if let Some(disk) = &drive.disk {
            write!(f, ", serial:{}, {}, {}", disk.serial, disk.model, size(drive.bytes))?;
        }
        if drive.disks > 1 {
            write!(f, " in {} namespaces", drive.disks)?;
        }
        if let Some(it) = drive.health {
            match it.critical_warnings {
                0 => write!(f, "\n    healthy"),
                _ => write!(f, "\n    CRITICAL: {}", it.describe_warnings()),
            }?;
            it.celsius().map_or(Ok(()), |degrees| write!(f, ", {degrees} C"))?;
            write!(f, ", {}% of its life used, {}% spare", it.used_percent, it.spare_percent)?;
            write!(f, ", {} media errors, {} hours on", it.media_errors, it.power_on_hours)?;
        }
        writeln!(f)?;
    }
    Ok(())
}

fn write_sessions(status: Status<'_>, storage: &Storage, f: &mut Formatter<'_>) -> fmt::Result {
    for it in storage.sessions() {
        write!(f, "{}: {} over {} from {}", it.id, it.export.name(), it.transport, it.peer)?;
        it.host.map_or(Ok(()), |host| write!(f, " ({})", host.escape_default()))?;
        let port = it.local.and_then(|address| status.port_of(address));
        port.map_or(Ok(()), |port| write!(f, " on port {port}"))?;
        let (traffic, seconds) = (it.traffic, (status.now - it.since).as_secs());
        write!(f, " for {seconds} s, {} reads of {}", traffic.reads, size(traffic.read_bytes))?;
        writeln!(f, ", {} writes of {}", traffic.writes, size(traffic.written_bytes))?;
    }
    Ok(())
}

fn write_volumes(storage: &Storage, f: &mut Formatter<'_>) -> fmt::Result {
    for pool in storage.pools() {
        for (export, volume) in pool.volumes().filter_map(|it| Some((it, it.volume()?))) {
            let bytes = size(export.disk().map_or(0, |disk| disk.bytes()));
            write!(
                f,
                "{}/{}: {bytes}, partition {}, ",
                pool.name(),
                export.name(),
                volume.partition()
            )?;
            match export.obstacle() {
                Some(obstacle) => write!(f, "not served: {obstacle}"),
                None => write!(f, "{} clients, via {}", export.clients(), export.via()),
            }?;
            for (key, value) in volume.settings().shown() {
                write!(f, "\n    {key}={}", value.unwrap_or("(secret)"))?;
            }
            writeln!(f)?;
        }
    }
    Ok(())
}
