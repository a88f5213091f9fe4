//! Just enough of an NBD client to hold many connections open, and to keep them all busy.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::TIMEOUT;

const READ: u16 = 0;
const WRITE: u16 = 1;
const FLUSH: u16 = 3;
const TRIM: u16 = 4;
const WRITE_ZEROES: u16 = 6;

const FUA: u16 = 1;

pub(crate) struct Client {
    stream: TcpStream,
    pub(crate) export_bytes: u64,
}

impl Client {
    pub(crate) fn attach(server: SocketAddr, export: &str) -> Self {
        const FIXED_NEWSTYLE_WITHOUT_ZEROES: u32 = 3;
        const EXPORT_NAME: u32 = 1;
        let mut client = Self { stream: TcpStream::connect(server).unwrap(), export_bytes: 0 };
        client.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        assert_eq!(client.receive(18)[..16], *b"NBDMAGICIHAVEOPT");
        client.send(&[
            &FIXED_NEWSTYLE_WITHOUT_ZEROES.to_be_bytes(),
            b"IHAVEOPT",
            &EXPORT_NAME.to_be_bytes(),
            &(export.len() as u32).to_be_bytes(),
            export.as_bytes(),
        ]);
        client.export_bytes = u64::from_be_bytes(*client.receive(10).first_chunk().unwrap());
        client
    }

    /// Returns the server's error, or 0. No flush follows.
    pub(crate) fn write(&mut self, offset: u64, data: &[u8]) -> u32 {
        self.request(WRITE, 0, offset, data.len(), data)
    }

    pub(crate) fn write_with_fua(&mut self, offset: u64, data: &[u8]) -> u32 {
        self.request(WRITE, FUA, offset, data.len(), data)
    }

    pub(crate) fn zero_with_fua(&mut self, offset: u64, bytes: usize) -> u32 {
        self.request(WRITE_ZEROES, FUA, offset, bytes, &[])
    }

    pub(crate) fn trim_and_flush(&mut self, offset: u64, bytes: usize) -> u32 {
        self.request(TRIM, 0, offset, bytes, &[]).max(self.request(FLUSH, 0, 0, 0, &[]))
    }

    pub(crate) fn read(&mut self, offset: u64, bytes: usize) -> Vec<u8> {
        assert_eq!(self.request(READ, 0, offset, bytes, &[]), 0);
        self.receive(bytes)
    }

    fn request(&mut self, command: u16, flags: u16, offset: u64, bytes: usize, data: &[u8]) -> u32 {
        let (magic, flags, cookie) =
            (0x2560_9513_u32.to_be_bytes(), flags.to_be_bytes(), b"a cookie");
        let (offset, bytes) = (offset.to_be_bytes(), (bytes as u32).to_be_bytes());
        self.send(&[&magic, &flags, &command.to_be_bytes(), cookie, &offset, &bytes, data]);
        let reply = self.receive(16);
        assert_eq!((&reply[..4], &reply[8..]), (&0x6744_6698_u32.to_be_bytes()[..], &cookie[..]));
        u32::from_be_bytes(*reply[4..].first_chunk().unwrap())
    }

    fn send(&mut self, parts: &[&[u8]]) {
        self.stream.write_all(&parts.concat()).unwrap();
    }

    fn receive(&mut self, bytes: usize) -> Vec<u8> {
        let mut data = vec![0; bytes];
        self.stream.read_exact(&mut data).unwrap();
        data
    }
}
