//! The storage operations that each piece of a command's data leads to.

use bareib_platform::{DiskInfo, Extent, Lba};
use bareib_storage::{IoError, Operation};

use super::reports::Report;
use crate::Sense;
use crate::bytes::number;
use crate::sense::require_parameter;

/// Chosen so that one UNMAP ends well within an initiator's timeout.
pub(super) const MAX_UNMAP_BLOCKS: u64 = 1 << 20;
pub(super) const MAX_UNMAP_DESCRIPTORS: usize = 256;
const UNMAP_HEADER_BYTES: usize = 8;
const UNMAP_DESCRIPTOR_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verification {
    Readable,
    Equal,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Work {
    #[default]
    Nothing,
    Read(Lba),
    Write {
        start: Lba,
        fua: bool,
        then: Option<Verification>,
    },
    /// Reads, and sends nothing.
    Scan(Extent),
    Compare(Lba),
    CompareSame(Extent),
    WriteSame {
        extent: Extent,
        fua: bool,
        may_deallocate: bool,
    },
    CompareAndWrite {
        extent: Extent,
        fua: bool,
    },
    Unmap,
    Report(Report),
    SelectModes,
    ChangeReservations {
        drains: bool,
    },
    Reserve,
    Release,
}

/// Where a piece lies in its command's data, and how many operations it has had.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) base: u32,
    pub(crate) bytes: u32,
    pub(crate) steps: u32,
}

impl Work {
    /// Whether any whole blocks of its data can be dealt with alone.
    #[inline]
    pub(crate) fn is_divisible(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Compare(_))
    }

    /// Whether it repeats one block, which goes faster in a large buffer.
    #[inline]
    pub(crate) fn repeats(&self) -> bool {
        matches!(self, Self::WriteSame { .. } | Self::CompareSame(_))
    }

    /// Whether a medium error would be one of writing.
    pub(crate) fn writes(&self) -> bool {
        !matches!(self, Self::Read(_) | Self::Scan(_) | Self::Compare(_) | Self::CompareSame(_))
    }

    /// A difference from a repeated block lies somewhere in the one copy that the initiator sent.
    pub(crate) fn in_own_data(&self, error: IoError, disk: &DiskInfo) -> IoError {
        match error {
            IoError::Miscompare(byte) if self.repeats() => {
                IoError::Miscompare(byte % disk.block_bytes)
            }
            other => other,
        }
    }

    /// The next operation on a piece, or `None` if it has had all.
    #[inline]
    pub(crate) fn next_operation(
        &self,
        disk: &DiskInfo,
        Progress { base, bytes, steps }: Progress,
        buffer: &mut [u8],
    ) -> Result<Option<Operation>, Sense> {
        let shift = disk.block_bytes.trailing_zeros();
        let own = |start: Lba| Extent {
            start: Lba(start.0 + u64::from(base >> shift)),
            blocks: ((bytes + (1 << shift) - 1) >> shift).into(),
        };
        Ok(match (*self, steps) {
            (Self::Read(start) | Self::Scan(Extent { start, .. }), 0) => {
                Some(Operation::Read(own(start)))
            }
            (Self::Write { start, fua, .. }, 0) => {
                Some(Operation::Write { extent: own(start), fua })
            }
            (Self::Write { start, then: Some(Verification::Readable), .. }, 1) => {
                Some(Operation::Read(own(start)))
            }
            (Self::Write { start, then: Some(Verification::Equal), .. }, 1)
            | (Self::Compare(start), 0) => Some(Operation::Compare(own(start))),
            (Self::CompareAndWrite { extent, fua }, 0) => {
                Some(Operation::CompareAndWrite { extent, fua })
            }
            (Self::CompareSame(extent), _) => {
                repeat(extent, disk, steps, buffer).map(Operation::Compare)
            }
            (Self::WriteSame { extent, fua, may_deallocate }, _) => {
                if buffer[..disk.block_bytes].iter().all(|&byte| byte == 0) {
                    (steps == 0).then_some(Operation::WriteZeroes { extent, fua, may_deallocate })
                } else {
                    repeat(extent, disk, steps, buffer)
                        .map(|extent| Operation::Write { extent, fua })
                }
            }
            (Self::Unmap, _) => {
                let list = &buffer[..bytes as usize];
                if steps == 0 {
                    check_unmap_list(list, disk)?;
                }
                unmap_extents(list).nth(steps as usize).map(Operation::Deallocate)
            }
            // Turning protection on must leave nothing in the cache.
            (Self::SelectModes, 0) => Some(Operation::Flush),
            // Other transports' clients have no tasks to wait for, and a volume's are yet to be saved.
            (Self::ChangeReservations { drains: true }, 0) => Some(Operation::Drain),
            _ => None,
        })
    }
}

/// One buffer's worth of `whole`. The first step fills the buffer with its first block.
fn repeat(whole: Extent, disk: &DiskInfo, steps: u32, buffer: &mut [u8]) -> Option<Extent> {
    let stride = whole.blocks.min((buffer.len() / disk.block_bytes) as u64);
    if steps == 0 {
        for block in 1..stride as usize {
            buffer.copy_within(..disk.block_bytes, block * disk.block_bytes);
        }
    }
    let done = u64::from(steps) * stride;
    (done < whole.blocks).then(|| Extent {
        start: Lba(whole.start.0 + done),
        blocks: stride.min(whole.blocks - done),
    })
}

/// A last descriptor that is cut short is ignored (SBC-3, 5.28.2).
fn unmap_extents(list: &[u8]) -> impl ExactSizeIterator<Item = Extent> {
    let descriptors = list[UNMAP_HEADER_BYTES..].chunks_exact(UNMAP_DESCRIPTOR_BYTES);
    descriptors
        .take(number(&list[2..4]) as usize / UNMAP_DESCRIPTOR_BYTES)
        .map(|bytes| Extent { start: Lba(number(&bytes[..8])), blocks: number(&bytes[8..12]) })
}

fn check_unmap_list(list: &[u8], disk: &DiskInfo) -> Result<(), Sense> {
    require_parameter(unmap_extents(list).len() <= MAX_UNMAP_DESCRIPTORS, 2)
        .map_err(Sense::refusal)?;
    let mut blocks = 0;
    for (index, extent) in unmap_extents(list).enumerate() {
        if !disk.holds(extent) {
            return Err(Sense::OUT_OF_RANGE);
        }
        blocks += extent.blocks;
        let field = UNMAP_HEADER_BYTES + index * UNMAP_DESCRIPTOR_BYTES + 8;
        require_parameter(blocks <= MAX_UNMAP_BLOCKS, field).map_err(Sense::refusal)?;
    }
    Ok(())
}
