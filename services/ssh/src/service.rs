//! The server as a service of a node: its settings, its sockets and its remote consoles.

use core::cell::RefCell;
use core::net::IpAddr;
use core::pin::Pin;
use core::task::{Poll, Waker};
use core::time::Duration;

use bareib_platform::{Instant, LogLimit, OutOfMemory, counters};
use bareib_runtime::{
    Admission, Arguments, Command, Console, Context, Entropy, Key, Metrics, Needs, Next,
    NodeSettings, RemoteConsole, Service, Setup, StartError, Stream, exit,
};
use bareib_sockets::{
    AllowList, BufferSize, ConnectionTable, Port, Session, Sockets, StreamError, Turn,
};
use sha2::{Digest, Sha256};

use crate::keys::{UserKeys, add_keys};
use crate::mailbox::{Mailbox, Reply, Shared, TURN_BYTES};
use crate::session::{self, PACKET_BYTES};
use crate::{HostKey, USER};

/// The TCP port of the service.
pub const PORT: u16 = 22;

const ADMISSION: Admission =
    Admission { service: "ssh", ports: &[Port::Tcp(PORT)], key: "ssh.allow" };
/// Further clients wait their turn.
const MAX_CLIENTS: usize = 8;
/// Each has a console, a packet and a future.
const CLIENT_BYTES: usize = 640 << 10;
/// Long enough to compare a fingerprint and to type a key's passphrase.
const LOGIN_LIMIT: Duration = Duration::from_secs(60);

counters! {
    /// Whom the SSH server has let in, and whom not.
    pub struct Counters {
        /// SSH clients that have logged in.
        ssh_logins: routine,
        /// SSH clients that had no key which may log in, or an address outside `ssh.allow=`.
        ssh_refused,
        /// SSH connections that were ended for breaking the protocol, or for being slow to log in.
        ssh_dropped,
        /// Lines about SSH clients that the rate limit kept out of the log.
        ssh_log_withheld,
    }
}

/// The settings `ssh-key`, `ssh-host-key` and `ssh.allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SshSettings {
    keys: UserKeys,
    host_key: Option<HostKey>,
    allow: Option<AllowList>,
}

impl SshSettings {
    /// Whether anybody may log in.
    pub fn is_on(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The value of `ssh-host-key=`.
    pub fn host_key(&self) -> Option<&HostKey> {
        self.host_key.as_ref()
    }
}

/// Serves the console over SSH, if the settings have an `ssh-key=`.
pub struct Ssh {
    clients: ConnectionTable<Option<Client>>,
    server: Server,
}

struct Server {
    settings: &'static SshSettings,
    host_key: HostKey,
    /// One for each slot of the table.
    workers: heapless::Vec<Worker, MAX_CLIENTS>,
    /// From which each connection's secrets follow.
    pool: [u8; 32],
    has_announced: bool,
    log_limit: LogLimit,
    counters: Counters,
}

struct Worker {
    mailbox: &'static RefCell<Mailbox>,
    future: Pin<&'static mut dyn Future<Output = ()>>,
}

struct Client {
    peer: IpAddr,
    is_logged_in: bool,
    /// Whether the console's command is this client's.
    has_command: bool,
}

impl Service for Ssh {
    type Settings = SshSettings;

    const KEYS: &'static [Key<SshSettings>] = &[
        Key {
            name: "ssh-key",
            expected: "an Ed25519 public key, as in ~/.ssh/id_ed25519.pub, and at most 32 in all; \
                       `ssh-keygen -t ed25519` makes one",
            set: |settings, value| add_keys(&mut settings.keys, value),
        },
        Key {
            name: "ssh-host-key",
            expected: "64 random hexadecimal digits, as from `openssl rand -hex 32`",
            set: |settings, value| HostKey::parse(value).map(|it| settings.host_key = Some(it)),
        },
        Key::subnets(ADMISSION.key, |settings, value| {
            AllowList::parse(value).map(|it| settings.allow = Some(it))
        }),
    ];
    const COMMANDS: &'static [Command] =
        &[Command::new("fingerprint", "", "show the SSH host key")];

    fn is_enabled(settings: &SshSettings, _: &NodeSettings) -> bool {
        settings.is_on()
    }

    fn needs(_: &SshSettings, needs: &mut Needs) {
        needs.connections(BufferSize::Small, MAX_CLIENTS);
        needs.memory(MAX_CLIENTS * CLIENT_BYTES);
    }

    fn start(settings: &SshSettings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        // The node has nowhere to keep a key of its own making, and one that changed would prove nothing.
        let host_key = settings.host_key.clone().ok_or_else(|| {
            StartError::other("`ssh-key=` needs `ssh-host-key=`: 64 random hexadecimal digits, which `bareib image` adds")
        })?;
        setup.admit(&ADMISSION, settings.allow.clone())?;
        setup.remote_consoles(MAX_CLIENTS)?;
        let settings = &setup.arena.table(1, |_, _| Ok::<_, OutOfMemory>(settings.clone()))?[0];
        let mailboxes: &[RefCell<Mailbox>] = setup.arena.defaults(MAX_CLIENTS)?;
        let futures = setup.arena.table(MAX_CLIENTS, |arena, slot| {
            let (mailbox, packet) = (Shared(&mailboxes[slot]), arena.bytes(PACKET_BYTES)?);
            Ok::<_, OutOfMemory>(session::serve(mailbox, packet, host_key.clone(), &settings.keys))
        })?;
        let workers = mailboxes.iter().zip(futures);
        let server = Server {
            settings,
            workers: workers
                .map(|(mailbox, it)| Worker { mailbox, future: Pin::static_mut(it) })
                .collect(),
            pool: Sha256::new_with_prefix(host_key.0)
                .chain_update(setup.seed.to_le_bytes())
                .finalize()
                .into(),
            host_key,
            has_announced: false,
            log_limit: LogLimit::default(),
            counters: Counters::default(),
        };
        Ok(Self { clients: setup.listen(PORT, BufferSize::Small, MAX_CLIENTS)?, server })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let (Self { clients, server }, &mut Context { now, entropy, .. }) = (self, &mut *context);
        if !core::mem::replace(&mut server.has_announced, true) {
            context.log(format_args!("ssh: the host key is {}", server.host_key.fingerprint()));
        }
        let console = &mut context.console;
        clients.serve(now, context.sockets, |sockets, session| {
            if session.state.is_none() {
                let peer = sockets.peer_address(&session.connection).ip();
                session.state = server.admit((now, entropy), console, session.slot(), peer);
                session.deadline = Some(now + LOGIN_LIMIT);
            }
            let turn = server.take_turn(now, (sockets, console), session).unwrap_or(Turn::Close);
            if matches!(turn, Turn::Close | Turn::Abort) {
                server.part(now, console, session);
            }
            Ok(turn)
        })
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counters(self.server.counters.described());
    }

    fn command(&mut self, _: &str, _: Arguments<'_>, context: &mut Context<'_>) -> Poll<u8> {
        let key = &self.server.host_key;
        context.console.print(format_args!("{}\n{}\n", key.fingerprint(), key.public_line()));
        Poll::Ready(exit::SUCCESS)
    }
}

impl Worker {
    /// No waker is needed, since all that the future waits for comes by way of its mailbox.
    fn poll(&mut self) {
        _ = self.future.as_mut().poll(&mut core::task::Context::from_waker(Waker::noop()));
    }

    /// Makes the future give up any connection, and forgets all about that.
    fn reset(&mut self) {
        self.mailbox.borrow_mut().is_open = false;
        self.poll();
        self.mailbox.take();
    }
}

impl Server {
    fn admit(
        &mut self,
        (now, entropy): (Instant, Entropy),
        console: &mut Console<'_>,
        slot: usize,
        peer: IpAddr,
    ) -> Option<Client> {
        // The firewall admits `allow=` too, which this list replaces.
        if self.settings.allow.as_ref().is_some_and(|allow| !allow.contains(peer)) {
            self.counters.ssh_refused += 1;
            self.log(now, console, peer, "refused: the address is outside ssh.allow=");
            return None;
        }
        // The host key keeps these secret even on a CPU that has no random numbers.
        let fresh = [entropy(), entropy(), entropy(), entropy(), Some(now.as_nanos())];
        let stirred =
            fresh.into_iter().flatten().fold(Sha256::new_with_prefix(self.pool), |hash, it| {
                hash.chain_update(it.to_le_bytes())
            });
        let [pool, seed] =
            [0, 1].map(|label: u8| stirred.clone().chain_update([label]).finalize().into());
        self.pool = pool;
        self.workers[slot].reset();
        let mut mailbox = self.workers[slot].mailbox.borrow_mut();
        (mailbox.seed, mailbox.is_open) = (Some(seed), true);
        Some(Client { peer, is_logged_in: false, has_command: false })
    }

    fn take_turn(
        &mut self,
        now: Instant,
        (sockets, console): (&mut Sockets, &mut Console<'_>),
        session: &mut Session<Option<Client>>,
    ) -> Result<Turn, StreamError> {
        let (slot, connection) = (session.slot(), &session.connection);
        let Some(client) = &mut session.state else { return Ok(Turn::Abort) };
        let worker = &mut self.workers[slot];
        let mut data = [0; TURN_BYTES];
        let room = TURN_BYTES - worker.mailbox.borrow().incoming.len();
        let bytes = sockets.receive_slice(connection, &mut data[..room])?;
        worker.mailbox.borrow_mut().incoming.extend(data.into_iter().take(bytes));
        worker.poll();

        let mailbox = &mut *worker.mailbox.borrow_mut();
        let sent = sockets.send_slice(connection, &mailbox.outgoing)?;
        mailbox.outgoing.drain(..sent);
        mailbox.has_progress |= sent > 0 || bytes > 0;
        if let Some(key) = mailbox.key.map(|index| &self.settings.keys[index]) {
            if !core::mem::replace(&mut client.is_logged_in, true) {
                (session.deadline, self.counters.ssh_logins) = (None, self.counters.ssh_logins + 1);
                sockets.protect(connection);
                console.log(format_args!("ssh: {}: {USER} has logged in with {key}", client.peer));
            }
            let peer = client.peer;
            let caller = format_args!("{USER} at {peer} ({key})");
            relay(console.remote(slot), mailbox, client, &caller);
        } else if session.deadline.is_some_and(|at| at <= now) {
            (mailbox.is_open, mailbox.complaint) = (false, Some("it was too slow to log in"));
        }
        Ok(match core::mem::take(&mut mailbox.has_progress) {
            _ if !mailbox.is_open => Turn::Close,
            true => Turn::Again,
            false if client.is_logged_in => Turn::Watch,
            false => Turn::Wait,
        })
    }

    fn part(&mut self, now: Instant, console: &mut Console<'_>, session: &Session<Option<Client>>) {
        let Some(client) = &session.state else { return };
        let worker = &mut self.workers[session.slot()];
        let Mailbox { complaint, has_tried, .. } = *worker.mailbox.borrow();
        worker.reset();
        console.remote(session.slot()).abandon();
        if let Some(complaint) = complaint {
            self.counters.ssh_dropped += 1;
            self.log(now, console, client.peer, format_args!("dropped: {complaint}"));
        } else if has_tried && !client.is_logged_in {
            self.counters.ssh_refused += 1;
            let why = format_args!("refused: it is not `{USER}` with a key in ssh-key=");
            self.log(now, console, client.peer, why);
        }
    }

    fn log(
        &mut self,
        now: Instant,
        console: &mut Console<'_>,
        peer: IpAddr,
        text: impl core::fmt::Display,
    ) {
        if self.log_limit.admits(now) {
            console.log(format_args!("ssh: {peer}: {text}"));
        } else {
            self.counters.ssh_log_withheld += 1;
        }
    }
}

/// Passes a command to the console, or what that has for the client to the future.
fn relay(
    console: &mut RemoteConsole,
    mailbox: &mut Mailbox,
    client: &mut Client,
    caller: &dyn core::fmt::Display,
) {
    if let Some(line) = mailbox.command.take_if(|_| console.is_idle()) {
        console.submit(caller, &line);
        client.has_command = true;
    }
    if mailbox.reply.is_some() || !client.has_command {
        return;
    }
    let status = console.take_status();
    client.has_command = status.is_none();
    mailbox.reply = status.map(Reply::Status).or_else(|| {
        let stream = [Stream::Output, Stream::Remarks]
            .into_iter()
            .find(|&it| !console.unread(it).is_empty())?;
        let text = console.unread(stream).iter().copied().take(TURN_BYTES).collect();
        console.consume(stream, TURN_BYTES);
        Some(Reply::Text(stream, text))
    });
    mailbox.has_progress |= mailbox.reply.is_some();
}
