//! One connection, and its commands. It checks every PDU that it gets.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use bareib_platform::Instant;
use bareib_sockets::{BufferSize, Connection, Sockets, StreamError};

use super::{Digests, Pdu, cdb};

/// Longer than any deadline of a drive or of the target.
const WAIT_LIMIT: Duration = Duration::from_secs(300);
const NO_TAG: u32 = u32::MAX;

/// Where an initiator runs.
pub trait Net {
    /// One of its machines.
    type Host: Copy;

    /// The time.
    fn now(&self) -> Instant;
    /// A machine's TCP.
    fn sockets(&mut self, host: Self::Host) -> &mut Sockets;
    /// Says that something in that has changed.
    fn wake(&mut self, host: Self::Host);
    /// Runs until `is_done`, or panics after `limit`.
    fn run_until(&mut self, limit: Duration, is_done: impl FnMut(&mut Self) -> bool);
}

/// The end of a command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// What [`Initiator::submit`] returned.
    pub tag: u32,
    /// The SCSI status.
    pub status: u8,
    /// The sense key, code and qualifier.
    pub sense: Option<[u8; 3]>,
    /// Negative for an underflow.
    pub residual: i64,
    /// What was read.
    pub data: Vec<u8>,
}

impl Outcome {
    /// What a response, or a Data-In with a status, says of a command that has read `data`.
    pub fn of(pdu: &Pdu, data: Vec<u8>) -> Self {
        let [opcode, flags, _] = pdu.kind();
        let sense = pdu.data.get(2..16).filter(|_| opcode == 0x21);
        let sign = i64::from(flags >> 2 & 1) - i64::from(flags >> 1 & 1);
        Self {
            tag: pdu.word(16),
            status: pdu.header[3],
            sense: sense.map(|sense| [sense[2] & 0xf, sense[12], sense[13]]),
            residual: i64::from(pdu.word(44)) * sign,
            data,
        }
    }

    /// The data of a command that must have succeeded.
    #[track_caller]
    pub fn good(self) -> Vec<u8> {
        assert_eq!((self.status, self.sense, self.residual), (0, None, 0));
        self.data
    }
}

#[derive(Default)]
pub(super) struct Limits {
    pub(super) has_immediate_data: bool,
    pub(super) has_unsolicited_data: bool,
    pub(super) first_burst_bytes: usize,
    pub(super) burst_bytes: usize,
    pub(super) send_bytes: usize,
    pub(super) receive_bytes: usize,
}

#[derive(Default)]
struct Task {
    out: Vec<u8>,
    read: Vec<u8>,
    next_data: u32,
    next_r2t: u32,
    sequence_bytes: usize,
}

/// One session. It moves only within its own calls.
pub struct Initiator<N: Net> {
    /// What the connection has now.
    pub digests: Digests,
    /// The CmdSN of the next request.
    pub next_command: u32,
    /// The last MaxCmdSN.
    pub last_command: u32,
    /// The most data that it puts in one PDU.
    pub segment_bytes: usize,
    /// What has yet to go to TCP.
    pub unsent: VecDeque<u8>,
    /// PDUs that belong to no submitted command. The target's pings are answered instead.
    pub inbox: VecDeque<Pdu>,
    /// Submitted commands that have ended.
    pub outcomes: VecDeque<Outcome>,
    pub(super) limits: Limits,
    host: N::Host,
    connection: Connection,
    received: Vec<u8>,
    next_status: Option<u32>,
    last_tag: u32,
    tasks: HashMap<u32, Task>,
}

impl<N: Net> Initiator<N> {
    /// Starts a TCP connection, and no more.
    #[track_caller]
    pub fn dial(net: &mut N, host: N::Host, address: impl Into<IpAddr>) -> Self {
        // So that every session's numbers wrap around.
        const FIRST_COMMAND: u32 = u32::MAX - 2;
        let (now, peer) = (net.now(), (address.into(), 3260).into());
        let connection = net.sockets(host).connect(now, peer, BufferSize::Bulk).unwrap();
        net.wake(host);
        Self {
            digests: Digests::default(),
            next_command: FIRST_COMMAND,
            last_command: FIRST_COMMAND,
            segment_bytes: usize::MAX,
            unsent: VecDeque::new(),
            inbox: VecDeque::new(),
            outcomes: VecDeque::new(),
            limits: Limits { receive_bytes: 8192, ..Limits::default() },
            host,
            connection,
            received: Vec::new(),
            next_status: None,
            last_tag: 0,
            tasks: HashMap::new(),
        }
    }

    /// Gives a request a new tag and its CmdSN, and queues it. Returns the tag.
    pub fn send(&mut self, pdu: Pdu) -> u32 {
        self.last_tag += 1;
        self.send_as(self.last_tag, pdu);
        self.last_tag
    }

    /// The same, with a tag of the caller's choice.
    pub fn send_as(&mut self, tag: u32, pdu: Pdu) {
        let pdu = pdu.with_word(16, tag).with_word(24, self.next_command);
        self.next_command = self.next_command.wrapping_add(u32::from(pdu.header[0] & 0x40 == 0));
        self.send_raw(&pdu);
    }

    /// Queues a PDU as it is.
    pub fn send_raw(&mut self, pdu: &Pdu) {
        self.unsent.extend(pdu.to_bytes(self.digests));
    }

    /// Waits for the next PDU in the [`inbox`](Self::inbox), or for the end of the connection.
    #[track_caller]
    pub fn receive(&mut self, net: &mut N) -> Result<Pdu, StreamError> {
        let outcome = self.wait(net, |own| !own.inbox.is_empty());
        self.inbox.pop_front().ok_or_else(|| outcome.unwrap_err())
    }

    /// Sends a request, and returns the next PDU.
    #[track_caller]
    pub fn ask(&mut self, net: &mut N, pdu: Pdu) -> Pdu {
        self.send(pdu);
        self.receive(net).unwrap()
    }

    /// Queues a command with all the unsolicited data that it may have, and returns its tag.
    pub fn submit(&mut self, cdb: &[u8], out: &[u8], read_bytes: usize) -> u32 {
        let first_burst = out.len().min(self.limits.first_burst_bytes);
        let immediate = match self.limits.has_immediate_data {
            true => first_burst.min(self.limits.send_bytes).min(self.segment_bytes),
            false => 0,
        };
        let unsolicited = if self.limits.has_unsolicited_data { first_burst } else { immediate };
        let flags = u8::from(unsolicited == immediate) << 7
            | u8::from(read_bytes > 0) << 6
            | u8::from(!out.is_empty()) << 5;
        let command = Pdu::command(flags | 1, cdb, out.len() + read_bytes);
        let tag = self.send(command.with_data(&out[..immediate]));
        self.send_sequence([tag, NO_TAG], immediate, &out[immediate..unsolicited]);
        self.tasks.insert(tag, Task { out: out.into(), ..Task::default() });
        tag
    }

    /// How many submitted commands have not ended.
    pub fn in_flight(&self) -> usize {
        self.tasks.len()
    }

    /// How many more commands the target has promised to take.
    pub fn window(&self) -> i32 {
        self.last_command.wrapping_sub(self.next_command) as i32 + 1
    }

    /// Submits a command, and waits until every command has ended.
    #[track_caller]
    pub fn run(&mut self, net: &mut N, cdb: &[u8], out: &[u8], read_bytes: usize) -> Outcome {
        let tag = self.submit(cdb, out, read_bytes);
        self.wait(net, |own| own.tasks.is_empty()).unwrap();
        self.outcomes.remove(self.outcomes.iter().position(|it| it.tag == tag).unwrap()).unwrap()
    }

    /// Reads blocks of 512 bytes.
    #[track_caller]
    pub fn read(&mut self, net: &mut N, lba: u64, bytes: usize) -> Outcome {
        self.run(net, &cdb(0x88, lba, bytes / 512), &[], bytes)
    }

    /// Writes blocks of 512 bytes.
    #[track_caller]
    pub fn write(&mut self, net: &mut N, lba: u64, data: &[u8]) -> Outcome {
        self.run(net, &cdb(0x8a, lba, data.len() / 512), data, 0)
    }

    /// Pumps until `is_done`, or until the connection ends.
    #[track_caller]
    pub fn wait(
        &mut self,
        net: &mut N,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), StreamError> {
        let mut outcome = Ok(());
        net.run_until(WAIT_LIMIT, |net| {
            outcome = self.pump(net);
            outcome.is_err() || is_done(self)
        });
        outcome
    }

    /// Sends what can be sent, and reads nothing.
    pub fn push(&mut self, net: &mut N) -> Result<(), StreamError> {
        while !self.unsent.is_empty() {
            match net.sockets(self.host).send_slice(&self.connection, self.unsent.as_slices().0)? {
                0 => break,
                count => drop(self.unsent.drain(..count)),
            }
            net.wake(self.host);
        }
        Ok(())
    }

    /// Receives, acts on and sends what it can.
    pub fn pump(&mut self, net: &mut N) -> Result<(), StreamError> {
        let mut received = std::mem::take(&mut self.received);
        let mut keep = |bytes: &[u8]| {
            received.extend_from_slice(bytes);
            bytes.len()
        };
        let outcome = loop {
            match net.sockets(self.host).receive_with(&self.connection, &mut keep) {
                Ok(1..) => net.wake(self.host),
                outcome => break outcome,
            }
        };
        let mut used = 0;
        while let Some((pdu, bytes)) = Pdu::parse(&received[used..], self.digests) {
            used += bytes;
            self.check_numbers(&pdu);
            self.take(pdu);
        }
        received.drain(..used);
        self.received = received;
        outcome.and_then(|_| self.push(net))
    }

    /// Logs out, and waits until the target has closed.
    #[track_caller]
    pub fn log_out(mut self, net: &mut N) {
        assert_eq!(self.ask(net, Pdu::new(0x46, 0x80)).kind(), [0x26, 0x80, 0]);
        assert_eq!(self.receive(net), Err(StreamError::Finished));
        self.close(net);
    }

    /// Ends the TCP connection in good order, with no word of iSCSI.
    pub fn close(self, net: &mut N) {
        let now = net.now();
        net.sockets(self.host).close(now, self.connection);
        net.wake(self.host);
    }

    /// Resets the connection.
    pub fn abort(self, net: &mut N) {
        net.sockets(self.host).abort(self.connection);
        net.wake(self.host);
    }

    fn send_sequence(&mut self, tags: [u32; 2], offset: usize, data: &[u8]) {
        let size = self.limits.send_bytes.min(self.segment_bytes).max(1);
        for (index, piece) in data.chunks(size).enumerate() {
            let flags = u8::from((index + 1) * size >= data.len()) << 7;
            self.send_raw(&Pdu::data_out(flags, tags, index as u32, offset + index * size, piece));
        }
    }

    fn check_numbers(&mut self, pdu: &Pdu) {
        assert!(pdu.data.len() <= self.limits.receive_bytes, "a data segment is too long");
        let is_status = match pdu.header[0] {
            0x20 => pdu.word(16) != NO_TAG,
            0x25 => pdu.header[1] & 1 == 1,
            other => other != 0x31,
        };
        let status = self.next_status.get_or_insert(pdu.word(24));
        let is_reserved = pdu.header[0] == 0x25 && !is_status;
        assert_eq!(pdu.word(24), if is_reserved { 0 } else { *status }, "wrong StatSN");
        *status = status.wrapping_add(is_status.into());
        if pdu.header[0] != 0x23 {
            assert!(pdu.word(32).wrapping_sub(self.last_command) as i32 >= 0, "MaxCmdSN went back");
        }
        self.last_command = pdu.word(32);
    }

    fn take(&mut self, pdu: Pdu) {
        let ([opcode, flags, _], tag) = (pdu.kind(), pdu.word(16));
        if opcode == 0x20 && pdu.word(20) != NO_TAG {
            return self.send_as(NO_TAG, Pdu::ping(&[]).with_word(20, pdu.word(20)));
        }
        let Some(task) = self.tasks.get_mut(&tag) else { return self.inbox.push_back(pdu) };
        let number = if opcode == 0x31 { &mut task.next_r2t } else { &mut task.next_data };
        assert_eq!(pdu.word(36), *number, "wrong DataSN, R2TSN or ExpDataSN");
        *number += 1;
        let (offset, count) = (pdu.word(40) as usize, pdu.word(44) as usize);
        match opcode {
            0x31 => {
                assert!((1..=self.limits.burst_bytes).contains(&count), "an R2T for {count} bytes");
                let data = task.out[offset..][..count].to_vec();
                return self.send_sequence([tag, pdu.word(20)], offset, &data);
            }
            0x25 => {
                assert_eq!(offset, task.read.len());
                assert!(flags & 0x80 != 0 || pdu.data.len().is_multiple_of(4), "needless padding");
                task.read.extend(&pdu.data);
                task.sequence_bytes += pdu.data.len();
                assert!(task.sequence_bytes <= self.limits.burst_bytes, "a sequence is too long");
                task.sequence_bytes *= usize::from(flags & 0x80 == 0);
                if flags & 1 == 0 {
                    return;
                }
            }
            _ => assert_eq!(opcode, 0x21),
        }
        assert_eq!((task.sequence_bytes, flags & 0x80), (0, 0x80), "a sequence has no end");
        self.outcomes.push_back(Outcome::of(&pdu, self.tasks.remove(&tag).unwrap().read));
    }
}
