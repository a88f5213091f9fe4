//! One connection after another: its login, and then its commands or its shell.

use core::future::poll_fn;
use core::task::Poll;

use bareib_runtime::Stream;
use chacha20::ChaCha20Rng;
use chacha20::rand_core::SeedableRng;
use zssh::ed25519_dalek::SigningKey;
use zssh::{
    AuthMethod, Behavior, Channel, DisconnectReason, Error, PublicKey, Request, SecretKey,
    Transport, TransportError,
};

use crate::HostKey;
use crate::keys::UserKeys;
use crate::mailbox::{Line, Reply, Shared};

/// The one user.
pub const USER: &str = "admin";
/// The packet that every server must take (RFC 4253, section 6.1), and what `zssh` keeps beside it.
pub(crate) const PACKET_BYTES: usize = 36 << 10;

struct Server<'a> {
    mailbox: Shared,
    random: ChaCha20Rng,
    host_key: &'a SecretKey,
    keys: &'a UserKeys,
}

type Outcome<'a, T> = Result<T, TransportError<Server<'a>>>;

impl Behavior for Server<'_> {
    type Stream = Shared;
    type Random = ChaCha20Rng;
    /// The index of a key.
    type User = usize;
    type Command = Line;

    fn stream(&mut self) -> &mut Shared {
        &mut self.mailbox
    }

    fn random(&mut self) -> &mut ChaCha20Rng {
        &mut self.random
    }

    fn host_secret_key(&self) -> &SecretKey {
        self.host_key
    }

    fn server_id(&self) -> &'static str {
        "SSH-2.0-bareib"
    }

    /// The transport goes on to check the client's signature.
    fn allow_user(&mut self, name: &str, method: &AuthMethod) -> Option<usize> {
        self.mailbox.0.borrow_mut().has_tried = true;
        let AuthMethod::PublicKey(PublicKey::Ed25519 { public_key }) = method else { return None };
        self.keys.iter().position(|key| name == USER && key.public == *public_key.as_bytes())
    }

    fn allow_shell(&self) -> bool {
        true
    }

    fn parse_command(&mut self, command: &str) -> Line {
        command.bytes().take(Line::new().capacity()).collect()
    }
}

/// Serves each connection that is put into `mailbox`, for ever.
pub(crate) async fn serve(mailbox: Shared, packet: &mut [u8], host_key: HostKey, keys: &UserKeys) {
    let host_key = &SecretKey::Ed25519 { secret_key: SigningKey::from_bytes(&host_key.0) };
    loop {
        let seed =
            poll_fn(|_| mailbox.0.borrow_mut().seed.take().map_or(Poll::Pending, Poll::Ready));
        let server = Server { mailbox, random: ChaCha20Rng::from_seed(seed.await), host_key, keys };
        let Err(error) = converse(mailbox, &mut Transport::new(packet, server)).await;
        let complaint = match error {
            Error::ServerDisconnect(DisconnectReason::KeyExchangeFailed) => {
                Some("it lacks curve25519-sha256, ssh-ed25519 or chacha20-poly1305")
            }
            Error::ServerDisconnect(_) | Error::Protocol(_) => Some("it has broken the protocol"),
            _ => None,
        };
        let mut mailbox = mailbox.0.borrow_mut();
        (mailbox.is_open, mailbox.complaint) = (false, complaint);
    }
}

async fn converse<'a>(
    mailbox: Shared,
    transport: &mut Transport<'_, Server<'a>>,
) -> Outcome<'a, core::convert::Infallible> {
    loop {
        let mut channel = transport.accept().await?;
        mailbox.0.borrow_mut().key = Some(channel.user());
        let status = match channel.request() {
            Request::Exec(line) => run(mailbox, &mut channel, line).await?,
            Request::Shell => shell(mailbox, &mut channel).await?,
        };
        channel.exit(status.into()).await?;
    }
}

async fn run<'a>(
    mailbox: Shared,
    channel: &mut Channel<'_, '_, Server<'a>>,
    line: Line,
) -> Outcome<'a, u8> {
    mailbox.0.borrow_mut().command = Some(line);
    loop {
        match mailbox.wait(|mailbox| mailbox.reply.take()).await? {
            Reply::Text(Stream::Output, text) => channel.write_all_stdout(&text).await?,
            Reply::Text(Stream::Remarks, text) => channel.write_all_stderr(&text).await?,
            Reply::Status(status) => return Ok(status),
        }
    }
}

/// Runs each line of the input, and gives the status of the last. The client's own terminal edits
/// the lines. The prompt goes to standard error, where it does not disturb a script's output.
async fn shell<'a>(mailbox: Shared, channel: &mut Channel<'_, '_, Server<'a>>) -> Outcome<'a, u8> {
    let mut status = 0;
    loop {
        let failed = heapless::format!(24; "bareib (exit {status})> ").expect("it fits");
        channel.write_all_stderr(if status == 0 { b"bareib> " } else { failed.as_bytes() }).await?;
        let Some(line) = read_line(channel).await? else { return Ok(status) };
        match line.trim_ascii() {
            [] | [b'#', ..] => {}
            b"exit" | b"quit" | b"logout" => return Ok(status),
            _ => status = run(mailbox, channel, line).await?,
        }
    }
}

/// Gives `None` at the end of the input. The transport cannot write while more input is allowed
/// than has come, so it is asked for a byte at a time.
async fn read_line<'a>(channel: &mut Channel<'_, '_, Server<'a>>) -> Outcome<'a, Option<Line>> {
    let (mut line, mut byte) = (Line::new(), [0]);
    while channel.read_exact_stdin(&mut byte).await? > 0 {
        if byte == *b"\n" {
            return Ok(Some(line));
        }
        _ = line.push(byte[0]);
    }
    // A script's last line may have no end. But one that was cut short by the channel's closing
    // must not run, and then this fails.
    channel.write_all_stderr(b"\n").await?;
    Ok(Some(line).filter(|line| !line.is_empty()))
}
