//! An NBD client that runs on a simulated host. It shares no code or constant with the server.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use bareib_sockets::{BufferSize, Connection, StreamError};

use crate::{HostId, World};

const PORT: u16 = 10809;
/// Longer than any deadline of a drive or of the server.
const WAIT_LIMIT: Duration = Duration::from_secs(300);
const OPTION_GO: u32 = 7;
const OPTION_STRUCTURED_REPLY: u32 = 8;

/// The kind of replies that a client asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replies {
    /// As Linux's kernel has them.
    Simple,
    /// As QEMU and libnbd have them.
    Structured,
}

/// Why something did not succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The handshake ended with this error reply, less its top bit, and this message.
    Refused(u32, String),
    /// A request ended with this error number.
    Errno(u32),
    /// The connection is gone.
    Stream(StreamError),
}

/// `EPERM`.
pub const NOT_PERMITTED: Error = Error::Errno(1);
/// `EIO`.
pub const IO_ERROR: Error = Error::Errno(5);
/// `EINVAL`.
pub const INVALID: Error = Error::Errno(22);
/// `ENOSPC`.
pub const NO_SPACE: Error = Error::Errno(28);

/// What to ask of the server.
#[derive(Clone, Debug)]
pub struct Request {
    command: u16,
    flags: u16,
    offset: u64,
    bytes: usize,
    data: Vec<u8>,
}

impl Request {
    /// Reads.
    pub fn read(offset: u64, bytes: usize) -> Self {
        Self { command: 0, flags: 0, offset, bytes, data: Vec::new() }
    }

    /// Writes.
    pub fn write(offset: u64, data: &[u8]) -> Self {
        Self { command: 1, data: data.into(), ..Self::read(offset, data.len()) }
    }

    /// Flushes.
    pub fn flush() -> Self {
        Self { command: 3, ..Self::read(0, 0) }
    }

    /// Trims.
    pub fn trim(offset: u64, bytes: usize) -> Self {
        Self { command: 4, ..Self::read(offset, bytes) }
    }

    /// Writes zeroes.
    pub fn write_zeroes(offset: u64, bytes: usize) -> Self {
        Self { command: 6, ..Self::read(offset, bytes) }
    }

    /// The same with FUA, if `has_fua`.
    pub fn with_fua(self, has_fua: bool) -> Self {
        Self { flags: self.flags | u16::from(has_fua), ..self }
    }

    /// As it goes on the wire.
    pub fn to_bytes(&self, cookie: u64) -> Vec<u8> {
        let [flags, command] = [self.flags, self.command].map(u16::to_be_bytes);
        let [cookie, offset] = [cookie, self.offset].map(u64::to_be_bytes);
        let [magic, bytes] = [0x2560_9513, self.bytes as u32].map(u32::to_be_bytes);
        [&magic[..], &flags, &command, &cookie, &offset, &bytes, &self.data].concat()
    }
}

/// The end of a request.
#[derive(Debug)]
pub struct Reply {
    /// What [`Client::submit`] returned.
    pub cookie: u64,
    /// The data of a read, and none for the other commands.
    pub result: Result<Vec<u8>, Error>,
}

/// A request without its whole reply.
struct Pending {
    offset: u64,
    read_bytes: usize,
    data: Vec<u8>,
}

/// One connection to an export. It moves only within its own calls.
pub struct Client {
    /// The export's size.
    pub bytes: u64,
    /// Its smallest block.
    pub block_bytes: usize,
    /// Its transmission flags.
    pub flags: u16,
    host: HostId,
    connection: Connection,
    unsent: VecDeque<u8>,
    received: Vec<u8>,
    pending: HashMap<u64, Pending>,
    replies: VecDeque<Reply>,
    next_cookie: u64,
    /// How much of the handshake is still to come before the first reply.
    skipped_bytes: usize,
}

impl Client {
    /// Connects from `host` to an export of `server`, and waits for the handshake.
    #[track_caller]
    pub fn connect(
        world: &mut World,
        host: HostId,
        server: HostId,
        export: &str,
        replies: Replies,
    ) -> Result<Self, Error> {
        Self::dial(world, host, world[server].address.into()).negotiate(world, export, replies)
    }

    /// Starts a TCP connection, and no more.
    #[track_caller]
    pub fn dial(world: &mut World, host: HostId, address: IpAddr) -> Self {
        Self::try_dial(world, host, address).expect("the host can start a connection")
    }

    /// Connects with `NBD_OPT_EXPORT_NAME` and waits for nothing, so requests can follow at once. It
    /// does not learn the export's size. Gives `None` if the host cannot start a connection.
    pub fn open(world: &mut World, host: HostId, address: IpAddr, export: &str) -> Option<Self> {
        let mut client = Self::try_dial(world, host, address)?;
        let [flags, option, bytes] = [3, 1, export.len() as u32].map(u32::to_be_bytes);
        client
            .unsent
            .extend([&flags[..], b"IHAVEOPT", &option, &bytes, export.as_bytes()].concat());
        // The greeting, and then the size and the flags.
        client.skipped_bytes = 18 + 10;
        Some(client)
    }

    fn try_dial(world: &mut World, host: HostId, address: IpAddr) -> Option<Self> {
        let (now, peer) = (world.now(), (address, PORT).into());
        let connection = world[host].sockets().connect(now, peer, BufferSize::Bulk).ok()?;
        world[host].wake();
        Some(Self {
            bytes: 0,
            block_bytes: 0,
            flags: 0,
            host,
            connection,
            unsent: VecDeque::new(),
            received: Vec::new(),
            pending: HashMap::new(),
            replies: VecDeque::new(),
            next_cookie: 0,
            skipped_bytes: 0,
        })
    }

    /// Goes through the handshake. A failure resets the connection.
    #[track_caller]
    pub fn negotiate(
        mut self,
        world: &mut World,
        export: &str,
        replies: Replies,
    ) -> Result<Self, Error> {
        match self.handshake(world, export, replies) {
            Ok(()) => Ok(self),
            Err(error) => {
                self.abort(world);
                Err(error)
            }
        }
    }

    /// Queues a request for [`pump`](Self::pump), and returns its cookie.
    pub fn submit(&mut self, request: &Request) -> u64 {
        self.next_cookie += 1;
        let read_bytes = if request.command == 0 { request.bytes } else { 0 };
        let pending = Pending { offset: request.offset, read_bytes, data: Vec::new() };
        self.pending.insert(self.next_cookie, pending);
        self.unsent.extend(request.to_bytes(self.next_cookie));
        self.next_cookie
    }

    /// Queues any bytes.
    pub fn submit_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    /// How many requests have no reply yet.
    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// Sends what can be sent, and reads nothing. Returns whether all has gone to TCP.
    pub fn push(&mut self, world: &mut World) -> Result<bool, Error> {
        while !self.unsent.is_empty() {
            let sockets = world[self.host].sockets();
            match sockets.send_slice(&self.connection, self.unsent.as_slices().0)? {
                0 => return Ok(false),
                count => drop(self.unsent.drain(..count)),
            }
            world[self.host].wake();
        }
        Ok(true)
    }

    /// Sends and receives what can be. Replies that came before a failure can still be collected.
    pub fn pump(&mut self, world: &mut World) -> Result<(), Error> {
        let outcome = self.exchange(world);
        let mut used = self.skipped_bytes.min(self.received.len());
        self.skipped_bytes -= used;
        let received = std::mem::take(&mut self.received);
        while let Some(bytes) = self.parse_reply(&received[used..]) {
            used += bytes;
        }
        self.received = received;
        self.received.drain(..used);
        outcome
    }

    /// The next reply that [`pump`](Self::pump) has found.
    pub fn next_reply(&mut self) -> Option<Reply> {
        self.replies.pop_front()
    }

    /// Runs the world until `request` has its reply.
    #[track_caller]
    pub fn run(&mut self, world: &mut World, request: &Request) -> Result<Vec<u8>, Error> {
        let (cookie, mut outcome) = (self.submit(request), Ok(()));
        world.run_until(WAIT_LIMIT, |world| {
            outcome = self.pump(world);
            outcome.is_err() || !self.pending.contains_key(&cookie)
        });
        match self.replies.iter().position(|reply| reply.cookie == cookie) {
            Some(place) => self.replies.remove(place).unwrap().result,
            None => outcome.map(|()| unreachable!()),
        }
    }

    /// Disconnects in good order, and waits until the server has closed. Returns the replies that
    /// have not been collected.
    #[track_caller]
    pub fn disconnect(mut self, world: &mut World) -> Vec<Reply> {
        self.unsent.extend(Request { command: 2, ..Request::flush() }.to_bytes(0));
        let mut outcome = Ok(());
        world.run_until(WAIT_LIMIT, |world| {
            outcome = self.pump(world);
            outcome.is_err()
        });
        assert_eq!((outcome, self.in_flight()), (Err(StreamError::Finished.into()), 0));
        let replies = std::mem::take(&mut self.replies);
        self.close(world);
        replies.into()
    }

    /// Ends the TCP connection in good order, with no word of NBD.
    pub fn close(self, world: &mut World) {
        let now = world.now();
        world[self.host].sockets().close(now, self.connection);
        world[self.host].wake();
    }

    /// Resets the connection.
    pub fn abort(self, world: &mut World) {
        world[self.host].sockets().abort(self.connection);
        world[self.host].wake();
    }

    #[track_caller]
    fn handshake(&mut self, world: &mut World, name: &str, replies: Replies) -> Result<(), Error> {
        assert_eq!(self.take(world, 18)?, b"NBDMAGICIHAVEOPT\0\x03");
        self.unsent.extend([0, 0, 0, 3]);
        if replies == Replies::Structured {
            self.option(world, OPTION_STRUCTURED_REPLY, &[])?;
        }
        let go = [&(name.len() as u32).to_be_bytes(), name.as_bytes(), &[0, 1, 0, 3]].concat();
        for info in self.option(world, OPTION_GO, &go)? {
            match number(&info[..2]) {
                0 => (self.bytes, self.flags) = (number(&info[2..10]), number(&info[10..]) as u16),
                3 => self.block_bytes = number(&info[2..6]) as usize,
                other => panic!("information of kind {other} was not asked for"),
            }
        }
        Ok(())
    }

    /// The data of each reply before the acknowledgement.
    #[track_caller]
    fn option(&mut self, world: &mut World, code: u32, data: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let [code, bytes] = [code, data.len() as u32].map(u32::to_be_bytes);
        self.unsent.extend([&b"IHAVEOPT"[..], &code, &bytes, data].concat());
        let mut replies = Vec::new();
        loop {
            let head = self.take(world, 20)?;
            assert_eq!((number(&head[..8]), &head[8..12]), (0x3_e889_0455_65a9, &code[..]));
            let data = self.take(world, number(&head[16..]) as usize)?;
            match number(&head[12..16]) as u32 {
                1 => return Ok(replies),
                kind @ 0x8000_0000.. => {
                    return Err(Error::Refused(kind & 0xffff, String::from_utf8(data).unwrap()));
                }
                _ => replies.push(data),
            }
        }
    }

    #[track_caller]
    fn take(&mut self, world: &mut World, bytes: usize) -> Result<Vec<u8>, Error> {
        let mut outcome = Ok(());
        world.run_until(WAIT_LIMIT, |world| {
            outcome = self.exchange(world);
            outcome.is_err() || self.received.len() >= bytes
        });
        if self.received.len() < bytes {
            outcome?;
        }
        Ok(self.received.drain(..bytes).collect())
    }

    fn exchange(&mut self, world: &mut World) -> Result<(), Error> {
        let mut keep = |bytes: &[u8]| {
            self.received.extend_from_slice(bytes);
            bytes.len()
        };
        while world[self.host].sockets().receive_with(&self.connection, &mut keep)? > 0 {
            world[self.host].wake();
        }
        self.push(world).map(drop)
    }

    /// Takes in the reply or chunk at the start of `bytes`, if it is whole, and returns its length.
    fn parse_reply(&mut self, bytes: &[u8]) -> Option<usize> {
        let cookie = number(bytes.get(8..16)?);
        let pending = self.pending.get_mut(&cookie).expect("a reply has an unknown cookie");
        let (errno, length, is_last) = match number(&bytes[..4]) {
            0x6744_6698 => {
                let errno = number(&bytes[4..8]);
                let length = 16 + if errno == 0 { pending.read_bytes } else { 0 };
                pending.data = bytes.get(16..length)?.into();
                (errno, length, true)
            }
            0x668e_33ef => {
                let length = 20 + number(bytes.get(16..20)?) as usize;
                let (kind, body) = (number(&bytes[6..8]), bytes.get(20..length)?);
                if kind == 1 {
                    // The protocol allows any order, but this server keeps to that of the disk.
                    assert_eq!(number(&body[..8]), pending.offset + pending.data.len() as u64);
                    pending.data.extend_from_slice(&body[8..]);
                }
                (if kind >= 0x8000 { number(&body[..4]) } else { 0 }, length, bytes[5] & 1 == 1)
            }
            other => panic!("a reply has the magic number {other:#x}"),
        };
        assert!(is_last || errno == 0, "this server ends a reply with its error");
        if is_last {
            let Pending { data, read_bytes, .. } = self.pending.remove(&cookie).unwrap();
            assert!(errno != 0 || data.len() == read_bytes, "a read has the wrong length");
            let result = if errno == 0 { Ok(data) } else { Err(Error::Errno(errno as u32)) };
            self.replies.push_back(Reply { cookie, result });
        }
        Some(length)
    }
}

impl From<StreamError> for Error {
    fn from(cause: StreamError) -> Self {
        Self::Stream(cause)
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
