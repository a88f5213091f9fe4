//! Commands and their completions, by the byte offsets of the specification.

use super::number;

/// A command, before its queue has given it an ID and an SGL.
#[derive(Clone, Debug)]
pub struct Command {
    /// The submission queue entry.
    pub entry: [u8; 64],
    /// The data that it sends.
    pub out: Vec<u8>,
    /// How much it fetches.
    pub read_bytes: usize,
}

impl Command {
    /// One with this opcode, for no namespace.
    pub fn new(opcode: u8) -> Self {
        Self { entry: [0; _], out: Vec::new(), read_bytes: 0 }.with(0, &[opcode, 0x40])
    }

    /// One for namespace 1.
    pub fn io(opcode: u8) -> Self {
        Self::new(opcode).with_dword(1, 1)
    }

    /// A Fabrics command of this type.
    pub fn fabrics(kind: u8) -> Self {
        Self::new(0x7f).with(4, &[kind])
    }

    /// Overwrites bytes of the entry.
    pub fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.entry[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    /// Sets a command dword.
    pub fn with_dword(self, number: usize, value: u32) -> Self {
        self.with(4 * number, &value.to_le_bytes())
    }

    /// Has it send `data`.
    pub fn sending(self, data: &[u8]) -> Self {
        Self { out: data.into(), ..self }
    }

    /// Has it fetch so many bytes.
    pub fn fetching(self, read_bytes: usize) -> Self {
        Self { read_bytes, ..self }
    }

    /// A read, a write or a Write Zeroes, still without its data.
    pub fn on_blocks(opcode: u8, lba: u64, blocks: usize) -> Self {
        Self::io(opcode).with(40, &lba.to_le_bytes()).with_dword(12, blocks as u32 - 1)
    }

    /// Reads blocks of 512 bytes.
    pub fn read(lba: u64, bytes: usize) -> Self {
        Self::on_blocks(2, lba, bytes / 512).fetching(bytes)
    }

    /// Writes blocks of 512 bytes.
    pub fn write(lba: u64, data: &[u8]) -> Self {
        Self::on_blocks(1, lba, data.len() / 512).sending(data)
    }

    /// Deallocates ranges, each a first block and a count.
    pub fn deallocate(ranges: &[(u64, u32)]) -> Self {
        let range = |&(lba, blocks): &(u64, u32)| [u64::from(blocks) << 32, lba];
        let list: Vec<_> = ranges.iter().flat_map(range).flat_map(u64::to_le_bytes).collect();
        Self::io(9).with_dword(10, ranges.len() as u32 - 1).with_dword(11, 4).sending(&list)
    }

    /// Identify, with this CNS.
    pub fn identify(subject: u8, namespace: u32) -> Self {
        Self::new(6).with_dword(1, namespace).with(40, &[subject]).fetching(4096)
    }

    /// Get Log Page.
    pub fn log(page: u8, offset: u64, bytes: usize) -> Self {
        let last_dword = (bytes / 4 - 1) as u32;
        let command = Self::new(2).with(40, &[page]).with(42, &last_dword.to_le_bytes());
        command.with(48, &offset.to_le_bytes()).fetching(bytes)
    }

    /// Set Features.
    pub fn set_feature(feature: u8, value: u32) -> Self {
        Self::new(9).with(40, &[feature]).with_dword(11, value)
    }

    /// A reservation command, with its action, its type and its one or two keys.
    pub fn reservation(opcode: u8, action: u8, kind: u8, keys: &[u64]) -> Self {
        let keys: Vec<_> = keys.iter().flat_map(|key| key.to_le_bytes()).collect();
        Self::io(opcode).with(40, &[action, kind]).sending(&keys)
    }
}

/// How a command has ended.
#[derive(Clone, Debug)]
pub struct Completion {
    /// The command's ID.
    pub id: u16,
    /// The status code and its type.
    pub status: u16,
    /// Whether the host may try again.
    pub may_retry: bool,
    /// The first two dwords.
    pub result: u64,
    /// What a command that succeeded has fetched.
    pub data: Vec<u8>,
}

impl Completion {
    pub(super) fn read(entry: &[u8]) -> Self {
        assert_eq!(entry.len(), 16, "a response of the wrong length");
        let status = number(&entry[14..]) as u16;
        Self {
            id: number(&entry[12..14]) as u16,
            status: status >> 1 & 0x7ff,
            may_retry: status >> 15 == 0,
            result: number(&entry[..8]),
            data: Vec::new(),
        }
    }

    /// The data of a command that must have succeeded.
    #[track_caller]
    pub fn good(self) -> Vec<u8> {
        assert_eq!(self.status, 0, "a command has failed");
        self.data
    }
}
