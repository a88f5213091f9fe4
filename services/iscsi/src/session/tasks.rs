//! What iSCSI knows of a session's SCSI tasks.

use bareib_platform::{Arena, Instant, OutOfMemory};
use bareib_rdma::RemoteMemory;
use bareib_scsi::{
    Attribute, Chunk, Command, DeliveryFailure, Lun, Nexus, QUEUE_DEPTH, TaskId, Transfer,
};

use super::writes::Write;
use super::{Context, STALL_LIMIT};
use crate::login::Parameters;
use crate::pdu::{Field, Header, NO_TAG, flag, opcode};

/// A transfer tag is a task's index in its low byte, under a serial number. The top bit is clear.
const TAG_STEP: u32 = 1 << 8;
const TAG_MASK: u32 = u32::MAX >> 1;

const _: () = assert!(QUEUE_DEPTH <= u128::BITS as usize);

#[derive(Default)]
pub(super) struct Task {
    id: Option<TaskId>,
    pub(super) tag: u32,
    lun: [u8; 8],
    pub(super) next_data_sn: u32,
    next_r2t_sn: u32,
    write: Write,
    /// Over RDMA, where its data lies.
    pub(super) remote: Option<RemoteMemory>,
}

pub(super) struct Tasks {
    table: &'static mut [Task],
    /// A bit for each task that the initiator owes data.
    owed: u128,
    /// A bit for each task that may be able to send an R2T.
    asking: u128,
    /// When data last came, or began to be owed.
    fed_at: Instant,
    tag_serial: u32,
}

impl Tasks {
    pub(super) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let table = arena.defaults(QUEUE_DEPTH)?;
        Ok(Self { table, owed: 0, asking: 0, fed_at: Instant::ZERO, tag_serial: 0 })
    }

    #[inline]
    pub(super) fn get(&mut self, task: TaskId) -> &mut Task {
        &mut self.table[task.index()]
    }

    #[inline]
    pub(super) fn data_due(&self) -> Option<Instant> {
        (self.owed != 0).then(|| self.fed_at + STALL_LIMIT)
    }

    pub(super) fn excuse(&mut self, now: Instant) {
        self.fed_at = now;
    }

    #[inline]
    pub(super) fn may_ask(&self) -> bool {
        self.asking != 0
    }

    /// Starts a command that is within the window. Returns its task if unsolicited data follows.
    pub(super) fn start(
        &mut self,
        context: &mut Context<'_>,
        nexus: &Nexus,
        (request, remote): (&Header, Option<RemoteMemory>),
        parameters: &Parameters,
    ) -> Result<Option<TaskId>, &'static str> {
        let (command, failure) = read_command(request, parameters)?;
        let id = context.scsi.start(context.now, context.storage, nexus, &command);
        let id = id.ok_or("more commands than its window holds")?;
        let task = &mut self.table[id.index()];
        (task.id, task.tag, task.lun) = (Some(id), command.tag, request.lun());
        (task.next_data_sn, task.next_r2t_sn, task.remote) = (0, 0, remote);
        task.write.begin(command.unsolicited_bytes, failure);
        self.note_debt(context.now, id.index());
        Ok((command.unsolicited_bytes > 0).then_some(id))
    }

    /// The task that waits for this Data-Out.
    pub(super) fn begin_data_out(&mut self, header: &Header) -> Option<TaskId> {
        let transfer_tag = Some(header.get(Field::TRANSFER_TAG)).filter(|&tag| tag != NO_TAG);
        let candidates = match transfer_tag {
            Some(tag) => self.owed & 1u128.checked_shl(tag % TAG_STEP)?,
            None => self.owed,
        };
        let index = indices(candidates).find(|&index| {
            let task = &self.table[index];
            task.tag == header.task_tag() && task.write.expects(transfer_tag)
        })?;
        let task = &mut self.table[index];
        task.write.begin_data_out(header, transfer_tag);
        // Unsolicited data names no unit.
        if transfer_tag.is_some() && header.lun() != task.lun {
            task.write.fail(DeliveryFailure::Other);
        }
        task.id
    }

    #[inline]
    pub(super) fn fill(
        &mut self,
        context: &mut Context<'_>,
        nexus: &Nexus,
        task: TaskId,
        bytes: &[u8],
    ) -> bool {
        self.get(task).write.fill(context, nexus, task, bytes)
    }

    pub(super) fn end_pdu(
        &mut self,
        context: &mut Context<'_>,
        nexus: &Nexus,
        task: TaskId,
        is_final: bool,
        failure: Option<DeliveryFailure>,
    ) {
        let write = &mut self.table[task.index()].write;
        failure.into_iter().for_each(|failure| write.fail(failure));
        if write.end_pdu(context, nexus, task, is_final) {
            self.fed_at = context.now;
        }
        self.asking |= u128::from(write.has_chunks()) << task.index();
        self.note_debt(context.now, task.index());
    }

    /// Takes a chunk that the initiator is to fill.
    pub(super) fn solicit(&mut self, context: &mut Context<'_>, nexus: &Nexus, chunk: Chunk) {
        let index = chunk.task().index();
        self.table[index].write.add(chunk);
        self.table[index].write.give_back_failed(context, nexus);
        self.asking |= 1 << index;
    }

    pub(super) fn next_r2t(&mut self, now: Instant, parameters: &Parameters) -> Option<Header> {
        for index in indices(self.asking) {
            let (task, transfer_tag) = (&mut self.table[index], self.tag_serial | index as u32);
            let Some((offset, bytes)) = task.write.ask(parameters, transfer_tag) else {
                self.asking &= !(1 << index);
                continue;
            };
            let header = Header::new(opcode::READY_TO_TRANSFER, flag::FINAL, task.tag)
                .with_lun(task.lun)
                .with(Field::TRANSFER_TAG, transfer_tag)
                .with(Field::DATA_SN, task.next_r2t_sn)
                .with(Field::BUFFER_OFFSET, offset)
                .with(Field::DESIRED_LENGTH, bytes);
            task.next_r2t_sn += 1;
            self.tag_serial = (self.tag_serial + TAG_STEP) & TAG_MASK;
            self.note_debt(now, index);
            return Some(header);
        }
        None
    }

    pub(super) fn recall(&mut self, context: &mut Context<'_>, nexus: &Nexus, task: TaskId) {
        self.get(task).write.recall(context, nexus, task);
        self.note_debt(context.now, task.index());
    }

    pub(super) fn recall_all(&mut self, context: &mut Context<'_>, nexus: &Nexus) {
        for index in indices(self.owed | self.asking) {
            self.table[index].id.into_iter().for_each(|task| self.recall(context, nexus, task));
        }
        self.asking = 0;
    }

    /// A task has ended.
    #[inline]
    pub(super) fn forget(&mut self, task: TaskId) {
        self.get(task).write.forget();
        self.owed &= !(1 << task.index());
    }

    fn note_debt(&mut self, now: Instant, index: usize) {
        if self.owed == 0 {
            self.fed_at = now;
        }
        let is_owed = self.table[index].write.is_owed_data();
        self.owed = self.owed & !(1 << index) | u128::from(is_owed) << index;
    }
}

/// The command, and what is wrong with its unsolicited data (RFC 7143, 11.3 and 11.4.7.2).
fn read_command(
    request: &Header,
    parameters: &Parameters,
) -> Result<(Command, Option<DeliveryFailure>), &'static str> {
    let (expected, immediate) = (request.get(Field::EXPECTED_LENGTH), request.data_bytes() as u32);
    let transfer = match (request.has(flag::WRITE), request.has(flag::READ)) {
        (true, _) => Transfer::Out(expected),
        (false, true) => Transfer::In(expected),
        (false, false) => Transfer::None,
    };
    let lun = Lun(u64::from_be_bytes(request.lun()));
    let mut command = Command::new(request.task_tag(), lun, request.cdb(), transfer);
    command.attribute = match request.function() & 7 {
        0 | 1 => Attribute::Simple,
        2 => Attribute::Ordered,
        3 => Attribute::HeadOfQueue,
        _ => Attribute::Unsupported,
    };
    if !matches!(transfer, Transfer::Out(1..)) {
        let data = "data with a command that writes none";
        return (immediate == 0).then_some((command, None)).ok_or(data);
    }
    let limit = expected.min(parameters.first_burst_bytes);
    let has_more = !request.has(flag::FINAL) && immediate < limit;
    command.unsolicited_bytes = if has_more { limit } else { immediate.min(limit) };
    let is_unexpected =
        (immediate > 0 && !parameters.immediate_data) || (has_more && parameters.initial_r2t);
    let failure = match immediate > limit {
        _ if is_unexpected => Some(DeliveryFailure::UnexpectedData),
        true => Some(DeliveryFailure::WrongAmount),
        false => None,
    };
    Ok((command, failure))
}

/// The positions of the bits that are set.
fn indices(mut bits: u128) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}
