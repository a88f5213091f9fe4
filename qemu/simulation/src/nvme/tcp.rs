//! A queue's TCP connection.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use bareib_sockets::{BufferSize, Connection, StreamError};
use crc::{CRC_32_ISCSI, Crc, Table};

use super::{Command, Completion, number};
use crate::{HostId, World};

static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

/// How a host uses TCP.
#[derive(Clone, Copy, Debug)]
pub struct TcpTerms {
    /// Bit 0 for header digests, and bit 1 for those of data.
    pub digests: u8,
    /// The most data that goes in a capsule.
    pub capsule_bytes: usize,
    /// The most data in an H2CData PDU.
    pub pdu_bytes: usize,
}

impl TcpTerms {
    /// What Linux does by default with this target.
    pub const PLAIN: Self = Self { digests: 0, capsule_bytes: 128 << 10, pdu_bytes: 128 << 10 };
}

/// A PDU of a host's.
#[derive(Clone, Debug)]
pub struct Pdu {
    /// Its type.
    pub kind: u8,
    /// What follows the common header.
    pub fields: Vec<u8>,
    /// Its data.
    pub data: Vec<u8>,
}

impl Pdu {
    /// A capsule, which has the command's data if `has_data`.
    pub fn command(command: &Command, id: u16, has_data: bool) -> Self {
        let bytes = (command.out.len() + command.read_bytes) as u32;
        let mut entry = command.entry;
        entry[2..4].copy_from_slice(&id.to_le_bytes());
        entry[32..36].copy_from_slice(&bytes.to_le_bytes());
        entry[39] = if has_data { 0x01 } else { 0x5a };
        Self {
            kind: 4,
            fields: entry.into(),
            data: if has_data { command.out.clone() } else { Vec::new() },
        }
    }

    /// H2CData.
    pub fn data(id: u16, tag: u16, offset: usize, data: &[u8]) -> Self {
        let words = [u32::from(id) | u32::from(tag) << 16, offset as u32, data.len() as u32, 0];
        Self { kind: 6, fields: words.map(u32::to_le_bytes).concat(), data: data.into() }
    }

    /// As it goes over a connection with these digests.
    pub fn to_bytes(&self, digests: u8) -> Vec<u8> {
        let flags = if self.data.is_empty() { digests & 1 } else { digests };
        let header = 8 + self.fields.len();
        let head = header + 4 * usize::from(flags & 1);
        let total = head + self.data.len() + 2 * usize::from(flags & 2);
        let offset = if self.data.is_empty() { 0 } else { head as u8 };
        let mut bytes = vec![self.kind, flags, header as u8, offset];
        bytes.extend((total as u32).to_le_bytes());
        bytes.extend_from_slice(&self.fields);
        bytes.extend((flags & 1 != 0).then(|| CRC.checksum(&bytes).to_le_bytes()).iter().flatten());
        bytes.extend_from_slice(&self.data);
        bytes.extend(
            (flags & 2 != 0).then(|| CRC.checksum(&self.data).to_le_bytes()).iter().flatten(),
        );
        bytes
    }
}

pub(super) struct Link {
    host: HostId,
    pub(super) connection: Connection,
    terms: TcpTerms,
    pub(super) unsent: VecDeque<u8>,
    received: Vec<u8>,
    /// Each command that is out, and what it has fetched so far.
    commands: BTreeMap<u16, (Command, Vec<u8>)>,
    /// The status of the target's termination request.
    pub(super) termination: Option<u16>,
}

impl Link {
    /// It sends commands without waiting for the ICResp, which the target cannot tell.
    pub(super) fn dial(
        world: &mut World,
        host: HostId,
        target: SocketAddr,
        terms: TcpTerms,
    ) -> Option<Self> {
        let now = world.now();
        let sockets = world[host].sockets();
        let connection = sockets.connect(now, target, BufferSize::Bulk).ok()?;
        sockets.set_nodelay(&connection);
        world[host].wake();
        let mut fields = vec![0; 120];
        fields[3] = terms.digests;
        let unsent = Pdu { kind: 0, fields, data: Vec::new() }.to_bytes(0).into();
        Some(Self {
            host,
            connection,
            terms,
            unsent,
            received: Vec::new(),
            commands: BTreeMap::new(),
            termination: None,
        })
    }

    pub(super) fn submit(&mut self, id: u16, command: Command) {
        let has_data = (1..=self.terms.capsule_bytes).contains(&command.out.len());
        self.unsent.extend(Pdu::command(&command, id, has_data).to_bytes(self.terms.digests));
        self.commands.insert(id, (command, Vec::new()));
    }

    pub(super) fn pump(
        &mut self,
        world: &mut World,
        completions: &mut VecDeque<Completion>,
    ) -> Result<(), StreamError> {
        let mut keep = |bytes: &[u8]| {
            self.received.extend_from_slice(bytes);
            bytes.len()
        };
        let outcome = loop {
            match world[self.host].sockets().receive_with(&self.connection, &mut keep) {
                Ok(1..) => world[self.host].wake(),
                other => break other,
            }
        };
        let (received, mut used) = (std::mem::take(&mut self.received), 0);
        while let Some(length) = received.get(used + 4..used + 8)
            && let Some(pdu) = received[used..].get(..number(length) as usize)
        {
            completions.extend(self.take(pdu));
            used += pdu.len();
        }
        self.received = received;
        self.received.drain(..used);
        outcome.and_then(|_| self.push(world))
    }

    pub(super) fn push(&mut self, world: &mut World) -> Result<(), StreamError> {
        while !self.unsent.is_empty() {
            match world[self.host]
                .sockets()
                .send_slice(&self.connection, self.unsent.as_slices().0)?
            {
                0 => break,
                sent => drop(self.unsent.drain(..sent)),
            }
            world[self.host].wake();
        }
        Ok(())
    }

    /// Commands that were not submitted, but sent as bytes, have their data thrown away.
    fn take(&mut self, pdu: &[u8]) -> Option<Completion> {
        let field = |offset: usize, bytes: usize| number(&pdu[offset..][..bytes]) as usize;
        let digests = self.terms.digests;
        match pdu[0] {
            1 => assert_eq!((pdu.len(), pdu[11], field(12, 4)), (128, digests, 128 << 10)),
            3 => self.termination = Some(field(8, 2) as u16),
            kind => assert!(matches!(kind, 5 | 7 | 9) && (pdu[1] & 1, pdu[2]) == (digests & 1, 24)),
        }
        if pdu[0] > 3 && digests & 1 != 0 {
            assert_eq!(field(24, 4), CRC.checksum(&pdu[..24]) as usize, "a wrong header digest");
        }
        let (id, offset, bytes) = (field(8, 2) as u16, field(12, 4), field(16, 4));
        match (pdu[0], self.commands.get_mut(&id)) {
            (5, _) => {
                let mut completion = Completion::read(&pdu[8..24]);
                if let (Some((command, data)), 0) =
                    (self.commands.remove(&completion.id), completion.status)
                {
                    assert_eq!(data.len(), command.read_bytes, "a short read has succeeded");
                    completion.data = data;
                }
                return Some(completion);
            }
            (7, Some((command, fetched))) => {
                let (data, digest) = pdu[pdu[3].into()..].split_at(bytes);
                let expected = (digests & 2 != 0).then(|| CRC.checksum(data).to_le_bytes());
                assert_eq!(
                    digest,
                    expected.as_ref().map_or(&[][..], |it| it),
                    "a wrong data digest"
                );
                assert_eq!(offset, fetched.len(), "data out of order");
                fetched.extend_from_slice(data);
                assert_eq!(
                    pdu[1] & 4 != 0,
                    fetched.len() == command.read_bytes,
                    "a wrong last PDU"
                );
            }
            (9, Some((command, _))) => {
                let pieces = command.out[offset..][..bytes].chunks(self.terms.pdu_bytes);
                for (offset, piece) in (offset..).step_by(self.terms.pdu_bytes).zip(pieces) {
                    self.unsent.extend(
                        Pdu::data(id, field(10, 2) as u16, offset, piece).to_bytes(digests),
                    );
                }
            }
            _ => {}
        }
        None
    }
}
