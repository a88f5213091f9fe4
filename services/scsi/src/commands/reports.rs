//! The commands that are answered from memory.

use bareib_platform::{DiskInfo, Lba};
use bareib_storage::{Export, Reservations};

use super::mode::Modes;
use super::{inquiry, table};
use crate::Sense;
use crate::bytes::{Reply, number};
use crate::sense::{Attentions, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    Sense,
    Inquiry,
    Luns,
    Capacity10,
    Capacity16,
    LbaStatus,
    Modes,
    Opcodes,
    Functions,
    Reservations,
}

/// What reports tell of.
pub(crate) struct Subject<'a> {
    /// Whether the command went to LUN 0.
    pub(crate) is_present: bool,
    pub(crate) export: &'a Export,
    pub(crate) disk: &'a DiskInfo,
    pub(crate) modes: Modes,
    pub(crate) reservations: &'a Reservations,
    pub(crate) attentions: &'a mut Attentions,
}

impl Report {
    pub(crate) fn write(
        self,
        cdb: &[u8; 16],
        subject: Subject<'_>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Sense> {
        let Subject { is_present, export, disk, modes, reservations, attentions } = subject;
        match self {
            Self::Sense => {
                let state =
                    if export.obstacle().is_some() { Sense::NOT_READY } else { Sense::NONE };
                let sense = match is_present {
                    true => attentions.take().unwrap_or(state),
                    false => Sense::NO_SUCH_UNIT,
                };
                reply.bytes(&sense.in_format(cdb[1] & 1 != 0).to_bytes());
            }
            Self::Inquiry => inquiry::write(cdb, is_present, export, disk, reply)?,
            Self::Luns => {
                const WELL_KNOWN_ONLY: u8 = 1;
                require(cdb[2] <= 2, 2)?;
                let list_bytes = if cdb[2] == WELL_KNOWN_ONLY { 0 } else { 8 };
                reply.number(4, list_bytes).pad_to(8 + list_bytes as usize);
            }
            Self::Capacity10 => {
                let last = disk.blocks.saturating_sub(1).min(u32::MAX.into());
                reply.number(4, last).number(4, disk.block_bytes as u64);
            }
            Self::Capacity16 => {
                // LBPRZ stays clear: a drive may return anything from a deallocated block.
                let is_thin = u8::from(disk.max_deallocate_blocks > 0);
                let exponent = inquiry::blocks_per_physical(disk).ilog2() as u8;
                reply.number(8, disk.blocks.saturating_sub(1)).number(4, disk.block_bytes as u64);
                reply.bytes(&[0, exponent, is_thin << 7]).pad_to(32);
            }
            Self::LbaStatus => lba_status(export, Lba(number(&cdb[2..10])), reply),
            Self::Modes => modes.sense(cdb, disk, export.is_read_only(), reply)?,
            Self::Opcodes => table::report(cdb, disk, reply)?,
            Self::Functions => {
                /// ABORT TASK, ABORT TASK SET, CLEAR TASK SET, LOGICAL UNIT RESET, TARGET RESET.
                const SUPPORTED: u8 = 0x80 | 0x40 | 0x10 | 0x08 | 0x02;
                let extension = if cdb[2] & 0x80 != 0 { 12 } else { 0 };
                reply.bytes(&[SUPPORTED, 0, 0, extension]).pad_to(4 + usize::from(extension));
            }
            Self::Reservations => crate::reservations::report(
                (reservations, export.volume().is_some()),
                cdb[1] & 0x1f,
                reply,
            ),
        }
        Ok(())
    }
}

/// "Mapped" also stands for "not known", so it is never wrong.
fn lba_status(export: &Export, mut start: Lba, reply: &mut Reply<'_>) {
    const MAX_DESCRIPTORS: usize = 16;
    reply.counted(4, |reply| {
        reply.number(4, 0);
        for _ in 0..MAX_DESCRIPTORS {
            let Some(run) = export.allocation(start) else { break };
            // The largest count that keeps the next descriptor on a physical block.
            let blocks = run.blocks.min(1 << 31);
            reply.number(8, start.0).number(4, blocks).bytes(&[run.is_hole.into(), 0, 0, 0]);
            start.0 += blocks;
        }
    });
}
