//! Connects the user's terminal to a node's serial port.

use std::io::{Read, Write, stdin};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use super::Session;
use crate::error::{Error, Result};
use crate::guest::Guest;
use crate::scenario::Command;
use crate::stdio::{note, print};

/// Ctrl-], as in telnet.
const ESCAPE: u8 = 0x1d;

const SHELL_TIMEOUT: Duration = Duration::from_secs(60);

/// Once piped input has ended, the silence after which its answers are taken to be complete.
const FINAL_SILENCE: Duration = Duration::from_secs(2);

/// The node whose serial port goes to standard output.
pub(super) struct Attachment {
    pub(super) node: usize,
    pub(super) heard_at: Instant,
    /// Where the keys go. Each boot has a port of its own.
    pub(super) serial: Arc<Mutex<UnixStream>>,
}

#[derive(PartialEq)]
enum Ending {
    Escape,
    EndOfInput,
}

impl Session<'_> {
    /// Lets the user look around after a failure: on `node`, or else where it happened.
    pub(super) fn inspect_failure(&mut self, cause: &str, node: Option<usize>) {
        note(cause);
        self.has_failed = true;
        let is_running = |node: &usize| self.guests.get(*node).is_some_and(Guest::is_running);
        let linux = (0..self.guests.len()).filter(|node| self.scenario.nodes[*node].is_linux());
        let node = match node {
            Some(node) => Some(node).filter(is_running),
            None => {
                self.culprit.into_iter().chain(linux).chain(0..self.guests.len()).find(is_running)
            }
        };
        match node.map(|node| self.interact(node)) {
            Some(Ok(())) => {}
            Some(Err(error)) => note(error),
            None => note("there is no console to open: the node is not running"),
        }
    }

    /// Hands the terminal to a node, until the user leaves or the node ends.
    pub(crate) fn interact(&mut self, node: usize) -> Result<()> {
        if self.scenario.nodes[node].is_linux() {
            self.open_shell(node)?;
        }
        let guest = &self.guests[node];
        let serial = Arc::new(Mutex::new(guest.serial_port()?));
        let _restored_on_drop = RawTerminal::enter();
        note(format_args!("on the console of {}; Ctrl-] ends the run", guest.name));
        print(guest.console.unfinished_line());
        self.attachment =
            Some(Attachment { node, heard_at: Instant::now(), serial: serial.clone() });

        let keyboard = std::thread::spawn(move || copy_input(&serial));
        self.stay_up_until(|session| keyboard.is_finished() || session.guests[node].has_stopped())?;
        if keyboard.is_finished() && keyboard.join().is_ok_and(|it| it == Ending::EndOfInput) {
            let ended_at = Instant::now();
            self.stay_up_until(|session| {
                let heard_at = session.attachment.as_ref().map_or(ended_at, |it| it.heard_at);
                heard_at.max(ended_at).elapsed() >= FINAL_SILENCE
            })?;
        }
        print("\n");
        Ok(())
    }

    /// Waits for the prompt too, because opening the port discards what was typed before.
    fn open_shell(&mut self, node: usize) -> Result<()> {
        let has_prompt = |guest: &mut Guest| guest.console.unfinished_line().contains(&b'#');
        let command = Command::new(node, Guest::duty("open_shell"));
        self.guests[node].start_command(Guest::SPARE, &command.text);
        let problem = match self.await_reply(&command, Guest::SPARE, SHELL_TIMEOUT, &mut |_| {})? {
            None => self.await_guest(node, "its prompt", SHELL_TIMEOUT, has_prompt)?,
            problem => problem,
        };
        problem.map_or(Ok(()), |why| Err(Error::Failed(format!("no shell started: {why}"))))
    }
}

fn copy_input(serial: &Mutex<UnixStream>) -> Ending {
    let mut buffer = [0; 1024];
    loop {
        let typed = match stdin().read(&mut buffer) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return Ending::EndOfInput,
            Ok(length) => &buffer[..length],
        };
        let escape = typed.iter().position(|byte| *byte == ESCAPE);
        // A node that has gone is reported for what it is.
        let _ = serial.lock().write_all(&typed[..escape.unwrap_or(typed.len())]);
        if escape.is_some() {
            return Ending::Escape;
        }
    }
}

/// While this lives, each key goes to the node at once, Ctrl-C included.
struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if standard input is no terminal.
    fn enter() -> Option<Self> {
        let saved = tcgetattr(stdin()).ok()?;
        let mut raw = saved.clone();
        raw.make_raw();
        // Our own messages end in a bare line feed.
        raw.output_modes = saved.output_modes;
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(saved))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
