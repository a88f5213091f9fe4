//! PDUs, by the byte offsets of RFC 7143.

const CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

/// Which digests a connection has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    /// After each header.
    pub header: bool,
    /// After each data segment.
    pub data: bool,
}

/// One PDU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdu {
    /// Its basic header. The lengths in it are filled in when it is sent.
    pub header: [u8; 48],
    /// Its additional headers.
    pub additional: Vec<u8>,
    /// Its data segment.
    pub data: Vec<u8>,
}

/// A 16-byte read, write or flush.
pub fn cdb(opcode: u8, lba: u64, blocks: usize) -> Vec<u8> {
    [&[opcode, 0][..], &lba.to_be_bytes(), &(blocks as u32).to_be_bytes(), &[0, 0]].concat()
}

impl Pdu {
    /// With these first two bytes.
    pub fn new(opcode: u8, flags: u8) -> Self {
        Self { header: [0; 48], additional: Vec::new(), data: Vec::new() }.with(0, &[opcode, flags])
    }

    /// A login request.
    pub fn login(flags: u8, keys: &str) -> Self {
        Self::new(0x43, flags).with_keys(keys)
    }

    /// The first PDU of a text request.
    pub fn text(flags: u8, keys: &str) -> Self {
        Self::new(0x04, flags).with_word(20, u32::MAX).with_keys(keys)
    }

    /// An immediate NOP-Out that wants an answer.
    pub fn ping(data: &[u8]) -> Self {
        Self::new(0x40, 0x80).with_word(20, u32::MAX).with_data(data)
    }

    /// A SCSI command.
    pub fn command(flags: u8, cdb: &[u8], expected_bytes: usize) -> Self {
        Self::new(0x01, flags).with_word(20, expected_bytes as u32).with(32, cdb)
    }

    /// A Data-Out. `tags` are those of the task and of the transfer.
    pub fn data_out(flags: u8, tags: [u32; 2], number: u32, offset: usize, data: &[u8]) -> Self {
        let pdu = Self::new(0x05, flags).with_word(16, tags[0]).with_word(20, tags[1]);
        pdu.with_word(36, number).with_word(40, offset as u32).with_data(data)
    }

    /// An immediate task management request.
    pub fn management(function: u8, task_tag: u32) -> Self {
        Self::new(0x42, 0x80 | function).with_word(20, task_tag)
    }

    /// The same, with `bytes` in its header.
    pub fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.header[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    /// The same, with a number in its header.
    pub fn with_word(self, offset: usize, word: u32) -> Self {
        self.with(offset, &word.to_be_bytes())
    }

    /// The same, with other data.
    pub fn with_data(self, data: &[u8]) -> Self {
        Self { data: data.into(), ..self }
    }

    /// The same, with `key=value` words as its data.
    fn with_keys(self, keys: &str) -> Self {
        self.with_data(
            String::from_iter(keys.split_whitespace().flat_map(|it| [it, "\0"])).as_ref(),
        )
    }

    /// A number in its header.
    pub fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(*self.header[offset..].first_chunk().unwrap())
    }

    /// Its opcode, its flags, and its response or reason.
    pub fn kind(&self) -> [u8; 3] {
        *self.header.first_chunk().unwrap()
    }

    /// The status of a login response.
    pub fn login_status(&self) -> u16 {
        (self.word(36) >> 16) as u16
    }

    /// Its data, as `key=value` words.
    pub fn keys(&self) -> String {
        String::from_utf8_lossy(&self.data).replace('\0', " ").trim_end().into()
    }

    /// The value of one key.
    pub fn value(&self, key: &str) -> Option<String> {
        self.keys().split(' ').find_map(|it| Some(it.strip_prefix(key)?.strip_prefix('=')?.into()))
    }

    /// As it goes on the wire.
    pub fn to_bytes(&self, digests: Digests) -> Vec<u8> {
        let mut bytes = [&self.header[..], &self.additional].concat();
        bytes[4..8].copy_from_slice(&(self.data.len() as u32).to_be_bytes());
        bytes[4] = (self.additional.len() / 4) as u8;
        if digests.header {
            bytes.extend(CRC32C.checksum(&bytes).to_le_bytes());
        }
        let start = bytes.len();
        bytes.extend(&self.data);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        if digests.data && !self.data.is_empty() {
            bytes.extend(CRC32C.checksum(&bytes[start..]).to_le_bytes());
        }
        bytes
    }

    /// The PDU at the start of `bytes` and its length, if it is whole. It must be well formed.
    pub fn parse(bytes: &[u8], digests: Digests) -> Option<(Self, usize)> {
        let pdu = Self::new(0, 0).with(0, bytes.get(..48)?);
        let (start, data_bytes) = (48 + 4 * usize::from(digests.header), pdu.word(4) as usize);
        let trailer = 4 * usize::from(digests.data && data_bytes > 0);
        let whole = bytes.get(..start + data_bytes.next_multiple_of(4) + trailer)?;
        let pdu = pdu.with_data(&whole[start..][..data_bytes]);
        assert!(pdu.to_bytes(digests) == whole, "wrong padding or digest in {:x?}", pdu.header);
        Some((pdu, whole.len()))
    }
}
