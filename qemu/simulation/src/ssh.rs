//! An SSH client that sends whatever it is told to. It checks nothing of the server, and its keys
//! are no secret.

use std::time::Duration;

use bareib_sockets::{BufferSize, Connection};
use chacha20::ChaCha20Legacy;
use chacha20::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use ed25519_dalek::{Signer, SigningKey};
use poly1305::Poly1305;
use poly1305::universal_hash::KeyInit;
use sha2::{Digest, Sha256};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::{HostId, World};

/// The private key whose public half is in [`SETTINGS`].
pub const KEY: [u8; 32] = [1; 32];
/// What turns a node's SSH server on for [`KEY`].
pub const SETTINGS: &str = "\
    ssh-key='ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c test' \
    ssh-host-key=0202020202020202020202020202020202020202020202020202020202020202";
/// The line with which it starts.
pub const VERSION: &str = "SSH-2.0-simulation";

const KIND: &[u8] = b"ssh-ed25519";
const TAG_BYTES: usize = 16;
/// Longer than the node is silent during any command.
const WAIT_LIMIT: Duration = Duration::from_secs(6);

/// Each part with its length before it (RFC 4251, section 5).
pub fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|it| [&(it.len() as u32).to_be_bytes()[..], it].concat()).collect()
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..length as usize)
}

/// The message that offers its algorithms.
pub fn key_exchange_init() -> Vec<u8> {
    let (cipher, mac) = (b"chacha20-poly1305@openssh.com", b"hmac-sha2-256");
    let lists: [&[u8]; _] =
        [b"curve25519-sha256", KIND, cipher, cipher, mac, mac, b"none", b"none", b"", b""];
    [&[20][..], &[0; 16], &strings(&lists), &[0; 5]].concat()
}

/// One direction of a connection.
#[derive(Default)]
struct Way {
    sequence: u64,
    /// The key for payloads, and then the one for lengths.
    keys: Option<[[u8; 32]; 2]>,
}

impl Way {
    fn crypt(&self, key: usize, block: u64, bytes: &mut [u8]) {
        if let Some(keys) = self.keys {
            let mut cipher =
                ChaCha20Legacy::new(&keys[key].into(), &self.sequence.to_be_bytes().into());
            cipher.seek(64 * block);
            cipher.apply_keystream(bytes);
        }
    }
}

/// One connection. A method gives `None` once the server has ended it, or stays silent.
pub struct Client {
    host: HostId,
    connection: Connection,
    unsent: Vec<u8>,
    received: Vec<u8>,
    out: Way,
    back: Way,
    session: Vec<u8>,
}

impl Client {
    /// Connects, and says nothing.
    pub fn dial(world: &mut World, host: HostId, server: HostId) -> Self {
        let (now, peer) = (world.now(), (world[server].address, 22).into());
        let connection = world[host].sockets().connect(now, peer, BufferSize::Bulk).unwrap();
        world[host].wake();
        let (unsent, received, out, back, session) = Default::default();
        Self { host, connection, unsent, received, out, back, session }
    }

    /// Connects, and logs in with [`KEY`].
    pub fn connect(world: &mut World, host: HostId, server: HostId) -> Option<Self> {
        let mut client = Self::dial(world, host, server);
        let outcome =
            client.exchange_keys(world).and_then(|()| client.log_in(world, "admin", [KEY; 2]));
        if outcome == Some(true) {
            return Some(client);
        }
        client.abort(world);
        None
    }

    /// Queues bytes as they are.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    /// Queues a message in a packet.
    pub fn send(&mut self, payload: &[u8]) {
        let counted = payload.len() + if self.out.keys.is_some() { 1 } else { 5 };
        let padding = (counted + 4).max(16).next_multiple_of(8) - counted;
        let mut packet = strings(&[&[&[padding as u8], payload, &vec![0; padding]].concat()]);
        if self.out.keys.is_some() {
            let mut tag_key = [0; 32];
            self.out.crypt(0, 0, &mut tag_key);
            self.out.crypt(1, 0, &mut packet[..4]);
            self.out.crypt(0, 1, &mut packet[4..]);
            packet.extend(Poly1305::new(&tag_key.into()).compute_unpadded(&packet));
        }
        self.out.sequence += 1;
        self.send_bytes(&packet);
    }

    /// Sends what is queued, until `take` finds something in what has come.
    fn wait<T>(&mut self, world: &mut World, take: fn(&mut Self) -> Option<T>) -> Option<T> {
        let (deadline, mut taken) = (world.now() + WAIT_LIMIT, None);
        world.run_until(WAIT_LIMIT, |world| {
            let (sockets, mut bytes) = (world[self.host].sockets(), [0; 4096]);
            let sent = sockets.send_slice(&self.connection, &self.unsent).unwrap_or(0);
            self.unsent.drain(..sent);
            let before = self.received.len();
            let has_ended = loop {
                match sockets.receive_slice(&self.connection, &mut bytes) {
                    Ok(count @ 1..) => self.received.extend(&bytes[..count]),
                    last => break last.is_err(),
                }
            };
            if sent > 0 || self.received.len() > before {
                world[self.host].wake();
            }
            taken = take(self);
            taken.is_some() || has_ended || world.now() >= deadline
        });
        taken
    }

    /// The server's next message.
    pub fn receive(&mut self, world: &mut World) -> Option<Vec<u8>> {
        self.wait(world, |Self { received, back, .. }| {
            let mut length = *received.first_chunk()?;
            back.crypt(1, 0, &mut length);
            let end = 4 + u32::from_be_bytes(length) as usize;
            let whole = end + back.keys.map_or(0, |_| TAG_BYTES);
            let mut packet = received.get(..whole)?[4..end].to_vec();
            received.drain(..whole);
            back.crypt(0, 1, &mut packet);
            back.sequence += 1;
            Some(packet[1..packet.len() - usize::from(packet[0])].to_vec())
        })
    }

    /// The server's first line.
    pub fn receive_version(&mut self, world: &mut World) -> Option<Vec<u8>> {
        self.wait(world, |Self { received, .. }| {
            let end = received.iter().position(|&byte| byte == b'\n')?;
            Some(received.drain(..=end).take(end - 1).collect())
        })
    }

    fn ask(&mut self, world: &mut World, payload: &[u8]) -> Option<Vec<u8>> {
        self.send(payload);
        self.receive(world)
    }

    /// Goes as far as the start of authentication.
    pub fn exchange_keys(&mut self, world: &mut World) -> Option<()> {
        self.send_bytes(format!("{VERSION}\r\n").as_bytes());
        let (version, offer) = (self.receive_version(world)?, key_exchange_init());
        let its_offer = self.ask(world, &offer)?;
        let own = x25519(KEY, X25519_BASEPOINT_BYTES);
        let reply = self.ask(world, &[vec![30], strings(&[&own])].concat())?;
        let mut fields = &reply[1..];
        let (host_key, other) = (take_string(&mut fields)?, take_string(&mut fields)?);
        // As an mpint: without leading zeroes, but for one that keeps it positive.
        let shared = [&[0][..], &x25519(KEY, other.try_into().ok()?)].concat();
        let start = shared.windows(2).position(|it| it[0] != 0 || it[1] >= 0x80)?;
        let parts = [
            VERSION.as_bytes(),
            &version,
            &offer,
            &its_offer,
            host_key,
            &own,
            other,
            &shared[start..],
        ];
        self.session = Sha256::digest(strings(&parts)).to_vec();
        self.ask(world, &[21])?;
        let prefix = [strings(&[&shared[start..]]), self.session.clone()].concat();
        for (way, letter) in [(&mut self.out, b"C"), (&mut self.back, b"D")] {
            let first = Sha256::digest([&prefix, &letter[..], &self.session].concat());
            way.keys = Some([first.into(), Sha256::digest([&prefix, &first[..]].concat()).into()]);
        }
        self.ask(world, &[vec![5], strings(&[b"ssh-userauth"])].concat()).map(drop)
    }

    /// A request to log in that shows the public half of one key, and is signed with the other.
    pub fn login_request(&self, user: &str, [shown, signer]: [[u8; 32]; 2]) -> Vec<u8> {
        let public = strings(&[KIND, SigningKey::from_bytes(&shown).verifying_key().as_bytes()]);
        let names = strings(&[user.as_bytes(), b"ssh-connection", b"publickey"]);
        let request = [vec![50], names, vec![1], strings(&[KIND, &public])].concat();
        let signed = [strings(&[&self.session]), request.clone()].concat();
        let signature = SigningKey::from_bytes(&signer).sign(&signed).to_bytes();
        [request, strings(&[&strings(&[KIND, &signature])])].concat()
    }

    /// Sends such a request, and returns whether it is let in.
    pub fn log_in(&mut self, world: &mut World, user: &str, keys: [[u8; 32]; 2]) -> Option<bool> {
        self.ask(world, &self.login_request(user, keys)).map(|reply| reply[0] == 52)
    }

    /// Opens a channel, and asks for `command` to be run.
    pub fn start(&mut self, world: &mut World, command: &str) -> Option<()> {
        let sizes = [0_u32, 1 << 30, 1 << 15].map(u32::to_be_bytes).concat();
        let opened = self.ask(world, &[vec![90], strings(&[b"session"]), sizes].concat());
        let channel = opened.filter(|it| it[0] == 91)?[5..9].to_vec();
        self.send(
            &[vec![98], channel, strings(&[b"exec"]), vec![0], strings(&[command.as_bytes()])]
                .concat(),
        );
        Some(())
    }

    /// Runs a command, and returns its status and all that it has printed.
    pub fn run(&mut self, world: &mut World, command: &str) -> Option<(u8, String)> {
        self.start(world, command)?;
        let (mut status, mut text) = (None, Vec::new());
        loop {
            let message = self.receive(world)?;
            match message[0] {
                94 => text.extend(&message[9..]),
                95 => text.extend(&message[13..]),
                98 => status = message.last().copied(),
                97 => break self.send(&message),
                _ => {}
            }
        }
        Some((status?, String::from_utf8(text).expect("the console prints UTF-8")))
    }

    /// Resets the connection.
    pub fn abort(self, world: &mut World) {
        world[self.host].sockets().abort(self.connection);
        world[self.host].wake();
    }
}
