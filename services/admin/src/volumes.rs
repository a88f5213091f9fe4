//! The commands that change something: `pool`, `volume` and `session`.

use core::fmt::{self, Display};
use core::task::Poll;
use core::time::Duration;

use bareib_platform::{Instant, Report};
use bareib_runtime::{
    Arguments, Command, Context, Next, Service, SettingsError, Setup, Severity, StartError,
    apply_to_volume, exit,
};
use bareib_storage::{ChangeError, Export, Storage, VOLUME_UNIT_BYTES, VolumeSettings, size};

use crate::request::Request;

/// A long change says this often how far it has got, which also keeps an SSH client from giving up.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Those commands. A change is answered once it would survive a power cut.
pub struct Volumes {
    pending: Option<Pending>,
    random: fastrand::Rng,
}

struct Pending {
    command: &'static str,
    /// What has been done, once it has.
    deed: Report,
    caller: Report,
    report_at: Instant,
    /// Whether its command has been ended. The change may still be made, and is then logged.
    is_interrupted: bool,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Change(#[from] ChangeError),
}

impl Service for Volumes {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[
        Command::new(
            "pool",
            "init NAME [--force] | list [--json]",
            "format the drive of a pool.NAME= setting, or show the pools",
        ),
        Command::new(
            "volume",
            "create POOL/NAME SIZE [KEY=VALUE ...] | set NAME KEY=VALUE ... | grow NAME SIZE\n       \
             | delete NAME [--force] | list [--json]",
            "manage volumes; the keys are those of export.NAME.KEY and ro, and `default` unsets one",
        ),
        Command::new("session", "end ID", "end one of the sessions that `sessions` shows"),
    ];
    const USES_DISKS: bool = true;

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self { pending: None, random: fastrand::Rng::with_seed(setup.seed) })
    }

    #[inline]
    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        if self.pending.is_none() { Next::Idle } else { self.follow_change(context) }
    }

    fn is_immediate(&self, name: &'static str, words: Arguments<'_>) -> bool {
        matches!(
            Request::parse(name, words),
            Err(_) | Ok(Request::List { .. } | Request::EndSession(_))
        )
    }

    fn command(
        &mut self,
        name: &'static str,
        words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
        let request = match Request::parse(name, words) {
            Ok(Request::List { listing, is_json }) => {
                return Poll::Ready(listing.print(context, is_json));
            }
            Ok(Request::EndSession(id)) => return Poll::Ready(end_session(id, context)),
            Ok(request) => request,
            Err(misuse) => {
                return Poll::Ready(context.console.complain(name, misuse, exit::BAD_USAGE));
            }
        };
        let Context { now, storage, console, entropy, .. } = context;
        let fresh = u128::from(entropy().unwrap_or(0)) << 64
            | u128::from(entropy().unwrap_or(now.as_nanos()));
        let storage = storage.as_mut().expect("it uses disks");
        Poll::Ready(match begin(storage, request, self.random.u128(..) ^ fresh) {
            Ok((true, deed)) => {
                let (caller, report_at) = (Report::new(console.caller()), *now + PROGRESS_INTERVAL);
                self.pending =
                    Some(Pending { command: name, deed, caller, report_at, is_interrupted: false });
                return Poll::Pending;
            }
            Ok((false, _)) => {
                console.print(format_args!("that is so already, and nothing has changed\n"));
                exit::SUCCESS
            }
            Err(Refusal::Settings(error)) => console.complain(name, error, exit::BAD_USAGE),
            Err(Refusal::Change(error)) => console.complain(name, error, exit::FAILURE),
        })
    }

    fn interrupt(&mut self, context: &mut Context<'_>) -> u8 {
        self.pending.iter_mut().for_each(|it| it.is_interrupted = true);
        context.storage.iter_mut().for_each(|storage| storage.abandon_change());
        exit::INTERRUPTED
    }
}

impl Volumes {
    #[cold]
    fn follow_change(&mut self, context: &mut Context<'_>) -> Next {
        let Context { now, storage, console, .. } = context;
        let (Some(storage), Some(pending)) = (storage, &mut self.pending) else {
            return Next::Idle;
        };
        let Poll::Ready(outcome) = storage.finish_change() else {
            if *now >= pending.report_at {
                pending.report_at = *now + PROGRESS_INTERVAL;
                if let Some(it) = storage.change_progress().filter(|_| !pending.is_interrupted) {
                    console.remark(format_args!("{}: {}%\n", it.activity, it.percent));
                }
            }
            return Next::At(pending.report_at);
        };
        let Pending { command, deed, caller, is_interrupted, .. } = &*pending;
        match &outcome {
            Ok(()) => console.log(format_args!("{deed}, by {caller}")),
            Err(error) => console
                .log_as(Severity::Warning, format_args!("failed: {deed}, by {caller}: {error}")),
        }
        if !is_interrupted {
            outcome.iter().for_each(|()| console.print(format_args!("{deed}\n")));
            let status = console.judge(command, outcome);
            console.finish(status);
        }
        self.pending = None;
        Next::Idle
    }
}

/// Returns whether the change has begun, and what it will have done.
fn begin(
    storage: &mut Storage,
    request: Request<'_>,
    random: u128,
) -> Result<(bool, Report), Refusal> {
    let rounded =
        |bytes: u64| size(bytes.checked_next_multiple_of(VOLUME_UNIT_BYTES).unwrap_or(bytes));
    let deed = |export: &Export, what: &dyn Display| {
        Report::new(format_args!("volume {}: {what}", export.name()))
    };
    Ok(match request {
        Request::Format { pool, force } => (
            storage.format_pool(pool, force, random)?,
            Report::new(format_args!("pool {pool}: formatted")),
        ),
        Request::Create { pool, name, bytes, settings } => {
            let (none, settings) =
                (VolumeSettings::default(), apply_to_volume(Default::default(), settings)?);
            let (bytes_text, changes) = (rounded(bytes), differences(&none, &settings, ""));
            let deed = Report::new(format_args!(
                "volume {name}: created in {pool} with {bytes_text}{changes}"
            ));
            (storage.create_volume((pool, name), bytes, settings.clone(), random)?, deed)
        }
        Request::Set { volume, settings: typed } => {
            let export = storage.find_volume(volume)?;
            let old = export.volume().expect("it is a volume").settings();
            let new = apply_to_volume(old.clone(), typed)?;
            let deed = deed(export, &format_args!("set{}", differences(old, &new, typed)));
            (storage.set_volume(export.id(), new)?, deed)
        }
        Request::Grow { volume, bytes } => {
            let export = storage.find_volume(volume)?;
            let deed = deed(export, &format_args!("grown to {}", rounded(bytes)));
            (storage.grow_volume(export.id(), bytes)?, deed)
        }
        Request::Delete { volume, force } => {
            let export = storage.find_volume(volume)?;
            let deed = deed(export, &"deleted");
            (storage.delete_volume(export.id(), force)?, deed)
        }
        Request::List { .. } | Request::EndSession(_) => unreachable!("they change no pool"),
    })
}

/// The settings that `typed` has changed, without any secret's value.
fn differences<'a>(
    old: &'a VolumeSettings,
    new: &'a VolumeSettings,
    typed: &str,
) -> impl Display + use<'a> {
    // Two secrets look alike here, so only the command can tell that one has been replaced.
    let named = apply_to_volume(VolumeSettings::default(), typed).unwrap_or_default();
    fmt::from_fn(move |f| {
        let is_new = |it: &(&str, Option<&str>)| {
            named.shown().any(|named| named.0 == it.0) || old.shown().all(|old| old != *it)
        };
        for (key, value) in new.shown().filter(is_new) {
            write!(f, " {key}={}", value.unwrap_or("(secret)"))?;
        }
        let mut unset = old.shown().filter(|old| new.shown().all(|new| new.0 != old.0));
        unset.try_for_each(|(key, _)| write!(f, " {key}=default"))
    })
}

fn end_session(id: u64, Context { storage, console, .. }: &mut Context<'_>) -> u8 {
    let storage = storage.as_mut().expect("it uses disks");
    let Some(it) = storage.sessions().find(|it| it.id == id) else {
        return console.complain("session", "there is no such session", exit::FAILURE);
    };
    let caller = Report::new(console.caller());
    console.log(format_args!(
        "session {id} of {} on {}: ended, by {caller}",
        it.peer,
        it.export.name()
    ));
    storage.end_session(id);
    exit::SUCCESS
}
