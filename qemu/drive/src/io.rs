//! The NVM command set.

use std::ops::Range;

use bareib_connectx::Bus;

use crate::medium::Sequence;
use crate::queue::Command;
use crate::{Drive, Namespace, Opcode, PAGE_BYTES, Status, Violation, transfer};

const COUNT: u32 = 0xffff;
const DEALLOCATE_ZEROES: u32 = 1 << 25;
const FUA: u32 = 1 << 30;
const RANGE_BYTES: usize = 16;

impl Drive {
    pub(crate) fn run_io(
        &mut self,
        bus: &mut impl Bus,
        command: &Command,
    ) -> Result<Status, Violation> {
        let namespace = self.profile.namespace(command.namespace());
        let namespace = namespace.ok_or(command.wrong("NSID"))?.clone();
        command.require(namespace.metadata_bytes == 0, "metadata pointer")?;
        let (opcode, block_bytes) = (command.opcode(), namespace.block_bytes);
        if namespace.is_write_protected && ![Opcode::READ, Opcode::FLUSH].contains(&opcode) {
            return Ok(Status::WRITE_PROTECTED);
        }
        let limits = self.profile.limits.unwrap_or_default();
        match opcode {
            Opcode::FLUSH => {
                command.allow_only([0; 3])?;
                self.medium(namespace.id).flush(command.after);
                self.counters.flushes += 1;
            }
            Opcode::READ => {
                let blocks = extent(command, &namespace, FUA, self.profile.transfer_shift)?;
                let mut data = vec![0; (blocks.end - blocks.start) as usize * block_bytes];
                self.medium(namespace.id).read(blocks.start, block_bytes, &mut data);
                transfer::deliver(bus, command, &data)?;
            }
            Opcode::WRITE => {
                let blocks = extent(command, &namespace, FUA, self.profile.transfer_shift)?;
                let bytes = (blocks.end - blocks.start) as usize * block_bytes;
                let data = transfer::fetch(bus, command, bytes)?;
                let sequence = self.next_change(command);
                let medium = self.medium(namespace.id);
                for (number, block) in blocks.zip(data.chunks(block_bytes)) {
                    medium.write(number, Some(block.into()), sequence);
                }
            }
            Opcode::WRITE_ZEROES if self.profile.has_write_zeroes => {
                let optional = if self.profile.version >= (1, 3) { DEALLOCATE_ZEROES } else { 0 };
                let blocks = extent(command, &namespace, FUA | optional, limits.zeroes_shift)?;
                self.counters.deallocations += u64::from(command.dwords[12] & optional != 0);
                let sequence = self.next_change(command);
                self.medium(namespace.id).erase(blocks, sequence);
            }
            Opcode::DATASET_MANAGEMENT if self.profile.has_deallocate => {
                command.allow_only([0xff, 0b100, 0])?;
                command.require(command.dwords[11] != 0, "attribute")?;
                let named = command.dwords[10] as usize + 1;
                let bytes = RANGE_BYTES * if self.profile.reads_all_ranges { 256 } else { named };
                let list = transfer::fetch(bus, command, bytes)?;
                let ranges = list.as_chunks().0.iter().map(|&range| u128::from_le_bytes(range));
                for (_, range) in ranges.enumerate().filter(|&(at, it)| at < named || it != 0) {
                    let (count, start) = ((range >> 32) as u32, (range >> 64) as u64);
                    let fits = limits.range_blocks == 0 || count <= limits.range_blocks;
                    command.require(fits && range as u32 == 0, "range")?;
                    let blocks = within(command, &namespace, start, count.into())?;
                    let sequence = self.next_change(command);
                    self.medium(namespace.id).erase(blocks, sequence);
                    self.counters.deallocations += 1;
                }
            }
            other => return Err(Violation::Opcode(other.number())),
        }
        Ok(Status::SUCCESS)
    }

    /// Its number, unless it is safe at once.
    fn next_change(&mut self, command: &Command) -> Option<Sequence> {
        self.counters.changes += 1;
        let is_cached = self.profile.has_volatile_cache && command.dwords[12] & FUA == 0;
        is_cached.then_some(self.counters.changes)
    }
}

/// The blocks that a command names. It may have `flags`, and span 2^`limit_shift` pages.
fn extent(
    command: &Command,
    namespace: &Namespace,
    flags: u32,
    limit_shift: u8,
) -> Result<Range<u64>, Violation> {
    command.allow_only([u32::MAX, u32::MAX, COUNT | flags])?;
    let count = (command.dwords[12] & COUNT) as usize + 1;
    let fits = limit_shift == 0 || count * namespace.block_bytes <= PAGE_BYTES << limit_shift;
    command.require(fits, "length")?;
    within(command, namespace, command.pair(10), count as u64)
}

fn within(
    command: &Command,
    namespace: &Namespace,
    start: u64,
    count: u64,
) -> Result<Range<u64>, Violation> {
    let end = start.checked_add(count).filter(|&end| end <= namespace.blocks);
    Ok(start..end.ok_or(command.wrong("LBA"))?)
}
