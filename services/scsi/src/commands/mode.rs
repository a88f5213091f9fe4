//! The mode pages, which all initiators share (SPC-4, 7.5; SBC-3, 6.5).

use bareib_platform::DiskInfo;
use bareib_storage::Cache;

use crate::Sense;
use crate::bytes::{Reply, number};
use crate::sense::{require, require_parameter};

const ERROR_RECOVERY: u8 = 0x01;
const DISCONNECT_RECONNECT: u8 = 0x02;
const CACHING: u8 = 0x08;
const CONTROL: u8 = 0x0a;
const INFORMATIONAL_EXCEPTIONS: u8 = 0x1c;
const ALL_PAGES: u8 = 0x3f;
/// Each page's code and whole length.
const PAGES: [(u8, usize); 5] = [
    (ERROR_RECOVERY, 12),
    (DISCONNECT_RECONNECT, 16),
    (CACHING, 20),
    (CONTROL, 12),
    (INFORMATIONAL_EXCEPTIONS, 12),
];

const WCE: u8 = 0x04;
const D_SENSE: u8 = 0x04;
const SWP: u8 = 0x08;

/// The mode parameters that vary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Modes {
    /// It follows the export's settings. If a client could turn it off, a reset would turn it on
    /// again behind a client that has stopped flushing.
    has_write_cache: bool,
    pub(crate) has_descriptor_sense: bool,
    pub(crate) is_protected: bool,
}

/// Whether a MODE SENSE or MODE SELECT is the ten-byte kind.
pub(super) fn is_long(cdb: &[u8; 16]) -> bool {
    cdb[0] >> 5 != 0
}

impl Modes {
    const CHANGEABLE: Self =
        Self { has_write_cache: false, has_descriptor_sense: true, is_protected: true };

    /// As an initiator sees them that has been told of this mode.
    pub(crate) fn with_cache(self, cache: Cache) -> Self {
        Self { has_write_cache: cache == Cache::WriteBack, ..self }
    }

    /// As they are after a reset.
    pub(crate) fn defaults(self) -> Self {
        Self { has_descriptor_sense: false, is_protected: false, ..self }
    }

    /// A page with only the bits that vary.
    fn variable_bits(self, (code, length): (u8, usize)) -> [u8; 20] {
        let mut page = [0; 20];
        (page[0], page[1]) = (code, length as u8 - 2);
        if code == CACHING {
            page[2] = u8::from(self.has_write_cache) * WCE;
        } else if code == CONTROL {
            page[2] = u8::from(self.has_descriptor_sense) * D_SENSE;
            page[4] = u8::from(self.is_protected) * SWP;
        }
        page
    }

    fn page(self, kind: (u8, usize)) -> [u8; 20] {
        const TASK_SET_PER_NEXUS: u8 = 0x20;
        const UNRESTRICTED_REORDERING: u8 = 0x10;
        const NO_READ_AHEAD: u8 = 0x20;
        const NO_EXCEPTIONS: u8 = 0x08;
        let mut page = self.variable_bits(kind);
        match kind.0 {
            CACHING => page[12] = NO_READ_AHEAD,
            CONTROL => {
                (page[2], page[3]) = (page[2] | TASK_SET_PER_NEXUS, UNRESTRICTED_REORDERING);
                // An unlimited busy timeout.
                page[8..10].fill(0xff);
            }
            INFORMATIONAL_EXCEPTIONS => page[2] = NO_EXCEPTIONS,
            _ => {}
        }
        page
    }

    /// MODE SENSE.
    pub(super) fn sense(
        self,
        cdb: &[u8; 16],
        disk: &DiskInfo,
        is_read_only: bool,
        reply: &mut Reply<'_>,
    ) -> Result<(), Sense> {
        const DPO_AND_FUA: u8 = 0x10;
        let (control, code) = (cdb[2] >> 6, cdb[2] & 0x3f);
        let mut pages =
            PAGES.into_iter().filter(|page| code == ALL_PAGES || code == page.0).peekable();
        require(pages.peek().is_some(), 2)?;
        require(matches!(cdb[3], 0x00 | 0xff), 3)?;
        if control == 3 {
            return Err(Sense::SAVING_UNSUPPORTED);
        }
        let descriptor_bytes = match cdb[1] {
            flags if flags & 0x08 != 0 => 0,
            flags if flags & 0x10 != 0 && is_long(cdb) => 16,
            _ => 8,
        };
        reply.counted(if is_long(cdb) { 2 } else { 1 }, |reply| {
            reply.bytes(&[0, u8::from(is_read_only || self.is_protected) << 7 | DPO_AND_FUA]);
            if is_long(cdb) {
                reply.bytes(&[u8::from(descriptor_bytes == 16), 0, 0]);
            }
            reply.bytes(&[descriptor_bytes]);
            let block_bytes = disk.block_bytes as u64;
            match descriptor_bytes {
                8 => reply.number(4, disk.blocks.min(u32::MAX.into())).number(4, block_bytes),
                16 => reply.number(8, disk.blocks).number(8, block_bytes),
                _ => reply,
            };
            for kind in pages {
                let page = match control {
                    0 => self.page(kind),
                    1 => Self::CHANGEABLE.variable_bits(kind),
                    _ => self.defaults().page(kind),
                };
                reply.bytes(&page[..kind.1]);
            }
        });
        Ok(())
    }

    /// The modes after a MODE SELECT with this parameter list.
    pub(crate) fn selected(
        mut self,
        cdb: &[u8; 16],
        disk: &DiskInfo,
        list: &[u8],
    ) -> Result<Self, Sense> {
        let part =
            |start, length| list.get(start..start + length).ok_or(Sense::PARAMETER_LIST_LENGTH);
        let header = part(0, if is_long(cdb) { 8 } else { 4 })?;
        let (field, width) = if is_long(cdb) { (6, 2) } else { (3, 1) };
        let descriptor = part(header.len(), number(&header[field..][..width]) as usize)?;
        if !descriptor.is_empty() {
            let half = if is_long(cdb) && header[4] & 1 != 0 { 8 } else { 4 };
            require_parameter(descriptor.len() == 2 * half, field)?;
            let same_size = disk.blocks.min(u64::MAX >> (64 - 8 * half));
            require_parameter([0, same_size].contains(&number(&descriptor[..half])), header.len())?;
            let is_same_block = number(&descriptor[half..]) == disk.block_bytes as u64;
            require_parameter(is_same_block, header.len() + half)?;
        }
        let mut start = header.len() + descriptor.len();
        while start < list.len() {
            // The top bit, PS, is only an echo of MODE SENSE.
            let kind = PAGES.into_iter().find(|page| page.0 == list[start] & 0x7f);
            let kind = kind.ok_or(Sense::invalid_parameter(start))?;
            require_parameter(usize::from(part(start, 2)?[1]) == kind.1 - 2, start + 1)?;
            let page = part(start, kind.1)?;
            if kind.0 == CONTROL {
                self.has_descriptor_sense = page[2] & D_SENSE != 0;
                self.is_protected = page[4] & SWP != 0;
            }
            let possible = self.page(kind);
            if let Some(byte) = (2..kind.1).find(|&byte| page[byte] != possible[byte]) {
                return Err(Sense::invalid_parameter(start + byte));
            }
            start += kind.1;
        }
        Ok(self)
    }
}
