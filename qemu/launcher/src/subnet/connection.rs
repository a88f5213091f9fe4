//! The socket to one QEMU, and the framing of vfio-user messages on it.
//!
//! The `vfio_user` crate's server takes a thread for each socket and three system calls for each
//! doorbell. Here one call fetches all the messages that wait, and nothing blocks for more.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};

/// An identifier, the command, the size, flags and an error number.
const HEADER_BYTES: usize = 16;
/// Far more than any message to a card, whose registers are at most 8 bytes wide.
const INBOX_BYTES: usize = 16 << 10;
/// The most that QEMU ever puts in a message.
const MAX_FILES: usize = 16;

const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

pub(super) struct Request<'a> {
    pub(super) command: u16,
    pub(super) body: &'a [u8],
    pub(super) files: Vec<File>,
}

pub(super) struct Connection {
    stream: UnixStream,
    inbox: Box<[u8]>,
    filled_bytes: usize,
    /// Each with the end, in `inbox`, of the read that brought it. A read stops at a message that
    /// has descriptors, so they belong to the one that holds its last byte.
    files: VecDeque<(usize, File)>,
    reply: Vec<u8>,
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        let inbox = vec![0; INBOX_BYTES].into();
        Self { stream, inbox, filled_bytes: 0, files: VecDeque::new(), reply: Vec::new() }
    }

    /// Takes in what has arrived. Returns whether QEMU is still there.
    pub(super) fn receive(&mut self) -> io::Result<bool> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let into = &mut [IoSliceMut::new(&mut self.inbox[self.filled_bytes..])];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let bytes = match rustix::net::recvmsg(&self.stream, into, &mut control, flags) {
            Ok(received) => received.bytes,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(true),
            // QEMU went in the middle of an exchange. Its exit is reported for what it is.
            Err(Errno::CONNRESET) => 0,
            Err(cause) => return Err(cause.into()),
        };
        self.filled_bytes += bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                self.files.extend(files.map(|file| (self.filled_bytes, file.into())));
            }
        }
        Ok(bytes > 0)
    }

    /// Has `handle` append the body of the reply to each whole request that was taken in, and sends
    /// the replies that QEMU waits for.
    pub(super) fn answer(
        &mut self,
        mut handle: impl FnMut(Request<'_>, &mut Vec<u8>) -> Result<(), Errno>,
    ) -> io::Result<()> {
        let mut start = 0;
        while let Some(header) = self.inbox[start..self.filled_bytes].first_chunk::<HEADER_BYTES>()
        {
            let [first, bytes, flags] =
                [0, 1, 2].map(|at| u32::from_ne_bytes(header.as_chunks().0[at]));
            let end = start + bytes as usize;
            if !(HEADER_BYTES..=INBOX_BYTES).contains(&(bytes as usize)) {
                return Err(io::Error::other(format!("QEMU sent a message of {bytes} bytes")));
            }
            if end > self.filled_bytes {
                break;
            }
            let files = std::iter::from_fn(|| self.files.pop_front_if(|(read, _)| *read <= end));
            let request = Request {
                command: u16::from_ne_bytes([header[2], header[3]]),
                body: &self.inbox[start + HEADER_BYTES..end],
                files: files.map(|(_, file)| file).collect(),
            };
            self.reply.resize(HEADER_BYTES, 0);
            let outcome = handle(request, &mut self.reply);
            if flags & NO_REPLY == 0 {
                self.send_reply(first, outcome)?;
            }
            start = end;
        }
        self.inbox.copy_within(start..self.filled_bytes, 0);
        self.filled_bytes -= start;
        self.files.iter_mut().for_each(|(read, _)| *read -= start);
        Ok(())
    }

    fn send_reply(&mut self, first_dword: u32, outcome: Result<(), Errno>) -> io::Result<()> {
        let (flags, error) = match outcome {
            Ok(()) => (REPLY, 0),
            Err(cause) => {
                self.reply.truncate(HEADER_BYTES);
                (REPLY | ERROR, cause.raw_os_error() as u32)
            }
        };
        let header = [first_dword, self.reply.len() as u32, flags, error].map(u32::to_ne_bytes);
        self.reply[..HEADER_BYTES].copy_from_slice(header.as_flattened());
        let mut rest = &self.reply[..];
        while !rest.is_empty() {
            match rustix::net::send(&self.stream, rest, SendFlags::NOSIGNAL) {
                Ok(bytes) => rest = &rest[bytes..],
                Err(Errno::INTR) => {}
                // The next read finds that QEMU has gone.
                Err(Errno::PIPE | Errno::CONNRESET) => break,
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{IoSlice, Read, Write};

    use proptest::prelude::*;
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage};

    use super::*;

    fn message(command: u16, flags: u32, error: u32, body: &[u8]) -> Vec<u8> {
        let header = [u32::from(command) << 16 | 7, 16 + body.len() as u32, flags, error];
        [header.map(u32::to_le_bytes).as_flattened(), body].concat()
    }

    fn pair() -> (UnixStream, Connection) {
        let (qemu, ours) = UnixStream::pair().unwrap();
        (qemu, Connection::new(ours))
    }

    #[test]
    fn one_read_takes_all_that_waits_and_only_what_is_awaited_is_answered() {
        let (mut qemu, mut connection) = pair();
        for (command, flags) in [(1, NO_REPLY), (2, 0), (3, 0), (3, NO_REPLY)] {
            qemu.write_all(&message(command, flags, 0, b"ask")).unwrap();
        }
        assert!(connection.receive().unwrap());
        let handle = |request: Request<'_>, reply: &mut Vec<u8>| {
            reply.extend(request.body);
            if request.command == 3 { Err(Errno::INVAL) } else { Ok(()) }
        };
        connection.answer(handle).unwrap();
        drop(connection);
        let mut replies = Vec::new();
        qemu.read_to_end(&mut replies).unwrap();
        assert_eq!(replies, [message(2, 1, 0, b"ask"), message(3, 0x21, 22, &[])].concat());
    }

    #[test]
    fn a_size_that_cannot_be_is_an_error_and_a_closed_socket_is_none() {
        for bytes in [15, INBOX_BYTES as u32 + 1] {
            let (mut qemu, mut connection) = pair();
            qemu.write_all([0, bytes, 0, 0].map(u32::to_le_bytes).as_flattened()).unwrap();
            drop(qemu);
            assert!(connection.receive().unwrap());
            let error = connection.answer(|_, _| Ok(())).unwrap_err();
            assert_eq!(error.to_string(), format!("QEMU sent a message of {bytes} bytes"));
            assert!(!connection.receive().unwrap());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn descriptors_stay_with_their_messages_wherever_a_read_ends(
            sent in prop::collection::vec((0..5000_usize, any::<bool>()), 1..12),
        ) {
            let (qemu, mut connection) = pair();
            for &(bytes, has_file) in &sent {
                let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let (mut control, files) = (SendAncillaryBuffer::new(&mut room), [qemu.as_fd()]);
                prop_assert!(!has_file || control.push(SendAncillaryMessage::ScmRights(&files)));
                let message = message(1, NO_REPLY, 0, &vec![0; bytes]);
                let from = [IoSlice::new(&message)];
                rustix::net::sendmsg(&qemu, &from, &mut control, SendFlags::empty()).unwrap();
            }
            let mut seen = Vec::new();
            for _ in 0..2 * sent.len() {
                prop_assert!(connection.receive().unwrap());
                let note = |request: Request<'_>, _: &mut Vec<u8>| {
                    seen.push((request.body.len(), request.files.len() == 1));
                    Ok(())
                };
                connection.answer(note).unwrap();
            }
            prop_assert_eq!(seen, sent);
        }
    }
}
