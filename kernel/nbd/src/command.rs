//! Whether a request can be carried out, and the error if it cannot.

use bareib_platform::{BlockError, Extent, Lba};
use bareib_storage::{Client, IoError, Operation, Storage};

use crate::wire::{Command, Errno, FLAG_FUA, FLAG_NO_HOLE, MAX_PAYLOAD_BYTES, RequestHeader};

/// Why a request gets an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the command is not supported")]
    UnknownCommand,
    #[error("the command does not take these flags")]
    UnknownFlags,
    #[error("a flush takes no offset or length")]
    FlushWithRange,
    #[error("the request is longer than 32 MiB")]
    TooLong,
    #[error("the offset or length is not a multiple of the block size")]
    Misaligned,
    #[error("the export is read-only")]
    ReadOnly,
    #[error("the request reaches past the end of the export")]
    OutOfRange,
    #[error("the write reaches past the end of the export")]
    WriteOutOfRange,
    #[error(transparent)]
    Drive(BlockError),
}

impl Failure {
    pub(crate) fn errno(self) -> Errno {
        match self {
            Self::ReadOnly => Errno::NotPermitted,
            Self::WriteOutOfRange | Self::Drive(BlockError::NoSpace) => Errno::NoSpace,
            Self::Drive(_) => Errno::Io,
            Self::UnknownCommand
            | Self::UnknownFlags
            | Self::FlushWithRange
            | Self::TooLong
            | Self::Misaligned
            | Self::OutOfRange => Errno::Invalid,
        }
    }
}

impl From<IoError> for Failure {
    fn from(error: IoError) -> Self {
        match error {
            IoError::ReadOnly => Self::ReadOnly,
            IoError::OutOfRange => Self::OutOfRange,
            IoError::Drive(cause) => Self::Drive(cause),
            // No piece is too large for its buffer, and nothing here compares.
            _ => Self::Drive(BlockError::Device),
        }
    }
}

/// A block is two to this power of bytes. Shifts are much cheaper than divisions.
#[derive(Clone, Copy)]
pub(crate) struct BlockShift(pub(crate) u32);

impl BlockShift {
    #[inline]
    pub(crate) fn extent(self, offset: u64, bytes: usize) -> Extent {
        Extent { start: Lba(offset >> self.0), blocks: bytes as u64 >> self.0 }
    }
}

/// The whole of a request as one operation, if all of it is allowed. A refusal is counted.
#[inline]
pub(crate) fn admit(
    storage: &mut Storage,
    client: &Client,
    shift: BlockShift,
    header: &RequestHeader,
) -> Result<Operation, Failure> {
    let operation = decode(shift, header).inspect_err(|_| storage.count_refusal(client))?;
    storage.check(client, operation).map_err(|error| match (error, header.command) {
        (IoError::OutOfRange, Command::WRITE | Command::WRITE_ZEROES) => Failure::WriteOutOfRange,
        _ => error.into(),
    })?;
    Ok(operation)
}

#[inline]
fn decode(shift: BlockShift, header: &RequestHeader) -> Result<Operation, Failure> {
    let RequestHeader { command, flags, offset, bytes, .. } = *header;
    let (extent, forced) = (shift.extent(offset, bytes as usize), flags & FLAG_FUA != 0);
    // The protocol allows FUA on every command, even where it means nothing.
    let known_flags = FLAG_FUA | if command == Command::WRITE_ZEROES { FLAG_NO_HOLE } else { 0 };
    let operation = match command {
        Command::READ | Command::WRITE if bytes > MAX_PAYLOAD_BYTES => {
            return Err(Failure::TooLong);
        }
        Command::FLUSH if (offset, bytes) != (0, 0) => return Err(Failure::FlushWithRange),
        Command::READ => Operation::Read(extent),
        Command::WRITE => Operation::Write { extent, forced },
        Command::FLUSH => Operation::Flush,
        Command::TRIM => Operation::Deallocate(extent),
        Command::WRITE_ZEROES => {
            Operation::WriteZeroes { extent, forced, may_deallocate: flags & FLAG_NO_HOLE == 0 }
        }
        _ => return Err(Failure::UnknownCommand),
    };
    if flags & !known_flags != 0 {
        return Err(Failure::UnknownFlags);
    }
    if (offset | u64::from(bytes)).trailing_zeros() < shift.0 {
        return Err(Failure::Misaligned);
    }
    Ok(operation)
}
