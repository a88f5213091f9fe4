//! Passes what is typed to the service whose command it is, and runs the runtime's own commands.

use core::fmt::Display;
use core::task::Poll;

use bareib_platform::Report;

use crate::console::{LOCAL, MAX_LINE_BYTES, Stage};
use crate::exit::{BAD_USAGE, NOT_FOUND, SUCCESS};
use crate::scheduler::{Entry, Lender, Scheduler};
use crate::spelling::{Excerpt, Suggestion};
use crate::{Activity, Arguments, Command, Console};

const OWN: [Command; 3] = [
    Command::new("reboot", "", ""),
    Command::new(
        "poweroff",
        "",
        "flush and shut down the drives, stop the card, and restart or switch off",
    ),
    Command::new("help", "", "show this list"),
];

/// A lender whose console can also be used without a service.
pub(crate) trait Shell: Lender {
    fn console(&mut self) -> Console<'_>;
}

/// Every command, with the index of its service if it has one.
pub(crate) fn all(services: &[Entry]) -> impl Iterator<Item = (Option<usize>, Command)> + Clone {
    let theirs = services.iter().enumerate().flat_map(|(index, service)| {
        service.commands().iter().map(move |&command| (Some(index), command))
    });
    theirs.chain(OWN.map(|command| (None, command)))
}

/// What has come of trying to start a command.
enum Start {
    Ended(u8),
    Pending(u32),
    /// Its service has another console's command pending.
    Waiting,
    Shutdown(Activity),
}

/// Acts on Ctrl-C at the machine's own console.
#[cold]
pub(crate) fn interrupt(scheduler: &mut Scheduler, node: &mut impl Shell) {
    let Console { all, terminal, .. } = node.console();
    all.local.write(terminal, "^C");
    all.local.leave_prompt(terminal);
    stop(LOCAL, scheduler, node);
}

fn stop(number: usize, scheduler: &mut Scheduler, node: &mut impl Shell) {
    let all = node.console().all;
    all.active = Some(number);
    let status = match all.job(number).stage {
        Stage::Running(tag) | Stage::Abandoned(tag) => {
            scheduler.call(tag.ilog2() as usize, node, |it, context| it.interrupt(context))
        }
        _ => SUCCESS,
    };
    let mut console = node.console();
    console.all.active = None;
    console.end_job(number, status);
}

/// Starts the commands that have been entered, and interrupts those whose users have gone. Returns
/// what is to follow a shutdown if one has been asked for, and whether that was from afar.
#[cold]
pub(crate) fn serve(scheduler: &mut Scheduler, node: &mut impl Shell) -> Option<(Activity, bool)> {
    node.console().all.has_jobs = false;
    for number in 0..node.console().all.jobs().count() {
        let all = node.console().all;
        let line = match all.job(number).stage {
            Stage::Entered => all.job(number).line.clone(),
            Stage::Abandoned(_) => {
                stop(number, scheduler, node);
                continue;
            }
            _ => continue,
        };
        all.active = Some(number);
        let start = match line.as_deref().map(str::from_utf8) {
            Some(Ok(line)) => start(line, scheduler, node),
            Some(Err(_)) => refuse(node, "bareib", "the command is not UTF-8", BAD_USAGE),
            None => {
                let limit =
                    format_args!("too much input; a command is at most {MAX_LINE_BYTES} bytes");
                refuse(node, "bareib", limit, BAD_USAGE)
            }
        };
        let mut console = node.console();
        if let (Start::Shutdown(_), true) = (&start, number != LOCAL) {
            let caller = Report::new(console.caller());
            console.log(format_args!("shutting down, for {caller}"));
        }
        console.all.active = None;
        match start {
            Start::Ended(status) => console.end_job(number, status),
            Start::Pending(tag) => console.all.job(number).stage = Stage::Running(tag),
            Start::Waiting => {}
            Start::Shutdown(then) if number == LOCAL => return Some((then, false)),
            Start::Shutdown(then) => {
                console.end_job(number, SUCCESS);
                return Some((then, true));
            }
        }
    }
    None
}

fn refuse(node: &mut impl Shell, command: &str, cause: impl Display, status: u8) -> Start {
    Start::Ended(node.console().complain(command, cause, status))
}

fn start(line: &str, scheduler: &mut Scheduler, node: &mut impl Shell) -> Start {
    let mut words = Arguments::from(line);
    let Some(typed) = words.next() else { return Start::Ended(SUCCESS) };
    let found = all(scheduler.services()).find(|(_, it)| it.name.eq_ignore_ascii_case(typed));
    let Some((service, Command { name, arguments, .. })) = found else {
        let names = all(scheduler.services()).map(|(_, command)| command.name);
        let (excerpt, suggestion) = (Excerpt::from(typed), Suggestion::among(typed, names));
        let message = format_args!("unknown command {excerpt}{suggestion}; try `help`");
        return refuse(node, "bareib", message, NOT_FOUND);
    };
    if arguments.is_empty() && words.next().is_some() {
        return refuse(node, name, "takes no arguments", BAD_USAGE);
    }
    match (service, name) {
        (Some(index), _) => {
            let is_busy = node.console().all.jobs().any(|job| job.is_with(1 << index));
            if is_busy && !scheduler.services()[index].is_immediate(name, words.clone()) {
                return Start::Waiting;
            }
            match scheduler.call(index, node, |it, context| it.command(name, words, context)) {
                Poll::Ready(status) => Start::Ended(status),
                Poll::Pending => Start::Pending(1 << index),
            }
        }
        (None, "reboot") => Start::Shutdown(Activity::Reboot),
        (None, "poweroff") => Start::Shutdown(Activity::PowerOff),
        (None, _) => {
            help(&mut node.console(), scheduler.services());
            Start::Ended(SUCCESS)
        }
    }
}

fn help(console: &mut Console<'_>, services: &[Entry]) {
    for (_, Command { name, arguments, purpose }) in all(services) {
        let space = if arguments.is_empty() { "" } else { " " };
        let indent = if purpose.is_empty() { "" } else { "\n    " };
        console.print(format_args!("{name}{space}{arguments}{indent}{purpose}\n"));
    }
    console.print(format_args!("Ctrl-C ends a command.\n"));
}
