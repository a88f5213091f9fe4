//! Passes what is typed to the service whose command it is, and runs the runtime's own commands.

use core::task::Poll;

use crate::console::{Input, MAX_LINE_BYTES};
use crate::exit::{BAD_USAGE, NOT_FOUND, SUCCESS};
use crate::scheduler::{Entry, Lender, Scheduler};
use crate::spelling::{Excerpt, Suggestion};
use crate::{Activity, Command, Console};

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

/// Acts on `input`. Returns what is to follow a shutdown, if that has been asked for.
#[cold]
pub(crate) fn handle(
    input: Input,
    scheduler: &mut Scheduler,
    node: &mut impl Shell,
) -> Option<Activity> {
    let mut console = node.console();
    let status = match &input {
        Input::Interrupt => {
            console.print(format_args!("^C"));
            console.leave_prompt();
            match core::mem::take(&mut console.state.job).checked_ilog2() {
                Some(index) => {
                    scheduler.call(index as usize, node, |it, context| it.interrupt(context))
                }
                None => SUCCESS,
            }
        }
        Input::Overflow => {
            let limit = format_args!("too much input; a command is at most {MAX_LINE_BYTES} bytes");
            console.complain("bareib", limit, BAD_USAGE)
        }
        Input::Command(line) => match str::from_utf8(line).map(|line| run(line, scheduler, node)) {
            Ok(Ok(Poll::Ready(status))) => status,
            Ok(Ok(Poll::Pending)) => return None,
            Ok(Err(then)) => return Some(then),
            Err(_) => node.console().complain("bareib", "the command is not UTF-8", BAD_USAGE),
        },
    };
    let mut console = node.console();
    console.state.job = 0;
    console.prompt(status);
    None
}

/// Starts a command. One that ends the machine gives how, as its error.
fn run(line: &str, scheduler: &mut Scheduler, node: &mut impl Shell) -> Result<Poll<u8>, Activity> {
    let (mut words, mut console) = (line.split_whitespace(), node.console());
    let Some(typed) = words.next() else { return Ok(Poll::Ready(SUCCESS)) };
    let found = all(scheduler.services()).find(|(_, it)| it.name.eq_ignore_ascii_case(typed));
    let Some((service, Command { name, arguments, .. })) = found else {
        let names = all(scheduler.services()).map(|(_, command)| command.name);
        let (excerpt, suggestion) = (Excerpt::from(typed), Suggestion::among(typed, names));
        let message = format_args!("unknown command {excerpt}{suggestion}; try `help`");
        return Ok(Poll::Ready(console.complain("bareib", message, NOT_FOUND)));
    };
    if arguments.is_empty() && words.next().is_some() {
        return Ok(Poll::Ready(console.complain(name, "takes no arguments", BAD_USAGE)));
    }
    match (service, name) {
        (Some(index), _) => {
            console.state.job = 1 << index;
            Ok(scheduler
                .call(index, node, |service, context| service.command(name, words, context)))
        }
        (None, "reboot") => Err(Activity::Reboot),
        (None, "poweroff") => Err(Activity::PowerOff),
        (None, _) => {
            help(&mut console, scheduler.services());
            Ok(Poll::Ready(SUCCESS))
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
