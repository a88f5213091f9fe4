//! What a service is.

use core::fmt::Debug;
use core::task::Poll;

use crate::{Context, Key, Metrics, Needs, Next, NodeSettings, Setup, StartError, exit};

/// The words after a command's name.
#[derive(Clone, Debug)]
pub struct Arguments<'a>(&'a str);

impl<'a> Arguments<'a> {
    /// The words that have not been taken, just as they were typed.
    pub fn rest(&self) -> &'a str {
        self.0.trim()
    }
}

impl<'a> From<&'a str> for Arguments<'a> {
    fn from(text: &'a str) -> Self {
        Self(text)
    }
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let word = text.split_whitespace().next()?;
        self.0 = &text[word.len()..];
        Some(word)
    }
}

/// A console command, as `help` lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// What the user types, in any case.
    pub name: &'static str,
    /// Such as `[-c COUNT] ADDR`. If it is empty, the runtime refuses any argument.
    pub arguments: &'static str,
    /// What it does. If it is empty, the command shares that of the next one.
    pub purpose: &'static str,
}

impl Command {
    /// A command with these fields.
    pub const fn new(name: &'static str, arguments: &'static str, purpose: &'static str) -> Self {
        Self { name, arguments, purpose }
    }
}

/// Something that a node runs. No method may block, since all services share one loop.
///
/// A service lives in the node's memory, and is never dropped.
pub trait Service: Sized + 'static {
    /// What its [`KEYS`](Self::KEYS) set. It is `()` if there are none.
    type Settings: Clone + Debug + Default + PartialEq + 'static;

    /// Its own settings.
    const KEYS: &'static [Key<Self::Settings>] = &[];

    /// Its console commands, which go to [`command`](Self::command).
    const COMMANDS: &'static [Command] = &[];

    /// Whether it uses exports. If no service of a node does, the node has no `export.` settings,
    /// and leaves its drives alone.
    const USES_DISKS: bool = false;

    /// Whether it runs at all. If not, it takes no memory and has no commands.
    fn is_enabled(_settings: &Self::Settings, _node: &NodeSettings) -> bool {
        true
    }

    /// Asks for connections and memory, before any are shared out.
    fn needs(_settings: &Self::Settings, _needs: &mut Needs) {}

    /// Takes its ports, RDMA pools and all the memory that it will ever need.
    fn start(settings: &Self::Settings, setup: &mut Setup<'_>) -> Result<Self, StartError>;

    /// Does a bounded amount of work, and says when to be polled again if nothing becomes ready.
    ///
    /// It is polled in the first pass, after each of its commands, and when one of its listeners,
    /// connections, UDP sockets, pings or RDMA pools is ready. If it
    /// [uses disks](Self::USES_DISKS), it is also polled when an operation on any export has ended.
    /// It may be polled when there is nothing to do. Data that it leaves unread does not count as
    /// ready again, so it should then answer [`Next::Again`].
    fn poll(&mut self, context: &mut Context<'_>) -> Next;

    /// Lists its counters and gauges, for `status` and for the HTTP service.
    fn metrics(&self, _out: &mut Metrics<'_>) {}

    /// Runs the one of its [`COMMANDS`](Self::COMMANDS) that is called `name`, and gives its
    /// [exit status](exit). A command that takes longer is pending, until a later
    /// [`poll`](Self::poll) calls [`Console::finish`](crate::Console::finish).
    fn command(
        &mut self,
        _name: &'static str,
        _arguments: Arguments<'_>,
        _context: &mut Context<'_>,
    ) -> Poll<u8> {
        Poll::Ready(exit::NOT_FOUND)
    }

    /// Whether this command ends at once, and can run while another console's is pending. Any
    /// other waits until that has ended.
    fn is_immediate(&self, _name: &'static str, _arguments: Arguments<'_>) -> bool {
        false
    }

    /// Ends its pending command, because of Ctrl-C, and gives the exit status.
    fn interrupt(&mut self, _context: &mut Context<'_>) -> u8 {
        exit::INTERRUPTED
    }
}

/// A started service of any type.
pub(crate) trait Running {
    fn poll(&mut self, context: &mut Context<'_>) -> Next;
    fn metrics(&self, out: &mut Metrics<'_>);
    fn commands(&self) -> &'static [Command];
    fn command(
        &mut self,
        name: &'static str,
        words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8>;
    fn is_immediate(&self, name: &'static str, words: Arguments<'_>) -> bool;
    fn interrupt(&mut self, context: &mut Context<'_>) -> u8;
}

impl<S: Service> Running for S {
    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        Service::poll(self, context)
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        Service::metrics(self, out);
    }

    fn commands(&self) -> &'static [Command] {
        S::COMMANDS
    }

    fn command(
        &mut self,
        name: &'static str,
        words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
        Service::command(self, name, words, context)
    }

    fn is_immediate(&self, name: &'static str, words: Arguments<'_>) -> bool {
        Service::is_immediate(self, name, words)
    }

    fn interrupt(&mut self, context: &mut Context<'_>) -> u8 {
        Service::interrupt(self, context)
    }
}
