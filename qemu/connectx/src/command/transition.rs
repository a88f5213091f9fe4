//! Commands that move a queue pair between its states. Each latches only the fields that it covers.

use bareib_infiniband::Qpn;

use super::capabilities::MAX_LOG_WQES;
use super::objects::{existing, receive_log_stride};
use super::{Opcode, Refusal, status};
use crate::device::Device;
use crate::hcr::Command;
use crate::icm::Table;
use crate::memory::Ring;
use crate::port::GUIDS;
use crate::queue::receive::ReceiveQueue;
use crate::queue::send::SendQueue;
use crate::transport::context::{QpContext, Service, State};
use crate::transport::qp::{Qp, SPECIAL_QPS};
use crate::violation::{Checked, require, violation};
use crate::{Bus, Card};

/// Bits of the mask that says which optional fields a transition carries.
const OPTIONAL_READS: u32 = 1 << 1;
const OPTIONAL_ATOMICS: u32 = 1 << 2;
const OPTIONAL_WRITES: u32 = 1 << 3;
const OPTIONAL_PKEY_INDEX: u32 = 1 << 4;
const OPTIONAL_QKEY: u32 = 1 << 5;
const OPTIONAL_RNR_TIMER: u32 = 1 << 6;
/// What every transition may carry.
const ALWAYS_OPTIONAL: u32 = OPTIONAL_READS | OPTIONAL_ATOMICS | OPTIONAL_WRITES | OPTIONAL_QKEY;
/// The context follows the mask and a reserved dword.
const CONTEXT_OFFSET: usize = 8;
const MAILBOX_BYTES: usize = CONTEXT_OFFSET + QpContext::BYTES;

fn named_qp(command: &Command) -> Qpn {
    Qpn(command.modifier & 0xff_ffff)
}

impl<B: Bus> Device<B> {
    /// The optional mask and the context that a transition carries.
    fn read_transition(&mut self, command: &Command) -> Checked<(u32, QpContext)> {
        let bytes: [u8; MAILBOX_BYTES] = self.read_input(command)?;
        let optional = u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        Ok((optional, QpContext::parse(&bytes[CONTEXT_OFFSET..]).unwrap_or_default()))
    }

    fn make_queues(&mut self, context: &QpContext) -> Checked<(SendQueue, Option<ReceiveQueue>)> {
        let (log_entries, log_stride) = (context.log_send_entries, context.log_send_segments + 4);
        require!(
            log_entries <= MAX_LOG_WQES && (6..=10).contains(&log_stride),
            QpContext,
            "a send queue of 2^{log_entries} entries of 2^{log_stride} bytes"
        );
        let list = self.memory.page_list(context.mtt_offset, u32::from(context.log_pages) + 12)?;
        let mut send_start = u64::from(context.page_offset_blocks) * 64;
        let mut receive_queue = None;
        if context.uses_srq {
            existing(&mut self.hca.srqs, Table::Srq, context.srq)?;
        } else {
            let log_receives = context.log_receive_entries;
            let log_receive_stride =
                receive_log_stride(context.log_receive_segments, log_receives)?;
            self.check_doorbell_record(context.doorbell_record, 4)?;
            // The queue with the larger entries comes first.
            let mut start = send_start;
            if log_receive_stride > log_stride {
                send_start += 1 << (log_receives + log_receive_stride);
            } else {
                start += 1 << (log_entries + log_stride);
            }
            let ring = Ring::new(list, start, log_receives, log_receive_stride);
            receive_queue =
                Some(ReceiveQueue::new(ring, context.doorbell_record, context.pd, false));
        }
        let ring = Ring::new(list, send_start, log_entries, log_stride);
        let (prefetches, is_strict) = (!context.no_prefetch, self.profile.is_strict);
        Ok((SendQueue::new(&mut self.memory, ring, prefetches, is_strict)?, receive_queue))
    }

    /// iPXE has no RDMARC table, and allows reads on every queue pair with one responder resource.
    fn needs_replies(&self, context: &QpContext) -> bool {
        let has_table = self.memory.icm.table(Table::Replies).entries > 0;
        let can_do_without = context.service != Service::RELIABLE
            || !has_table && context.log_responder_resources == 0;
        (context.serves_reads || context.serves_atomics)
            && (self.profile.is_strict || !can_do_without)
    }

    /// Takes a queue pair's share of the RDMARC table into use.
    fn occupy_replies(&mut self, index: u32, context: &QpContext) -> Checked {
        let wanted = 1 << context.log_responder_resources;
        let table = self.memory.icm.table(Table::Replies);
        let room = table.entry_bytes / u64::from(Table::Replies.entry_bytes());
        require!(
            wanted <= room,
            QpContext,
            "{wanted} responder resources, where INIT_HCA gave each QP {room} RDMARC entries"
        );
        self.memory.icm.check_usable(Table::Replies, index)?;
        self.occupy(Table::Replies, index);
        Ok(())
    }

    fn check_path(&self, qp: &Qp, context: &QpContext) -> Checked {
        let number = context.port_index + 1;
        let port = self.port_index(number.into());
        let port =
            port.ok_or_else(|| violation!(QpContext, "the schedule queue names port {number}"))?;
        let is_own_port = qp.special.is_none_or(|special| special.port == port);
        require!(is_own_port, QpContext, "the schedule queue of a special QP names the other port");
        require!(context.mtu.bytes().is_some(), QpContext, "the MTU code is {}", context.mtu.0);
        if context.service.is_connected() {
            let QpContext { peer_lid, gid_index, .. } = *context;
            require!(peer_lid.is_unicast(), QpContext, "the peer's LID is {peer_lid}");
            require!(
                !context.has_grh || usize::from(gid_index) < GUIDS,
                QpContext,
                "the GID index is {gid_index}"
            );
        }
        Ok(())
    }
}

impl<B: Bus> Card<B> {
    /// The index of the queue pair that a command names, and whether it is out of reset.
    fn addressed_qp(&self, command: &Command) -> Checked<(u32, bool)> {
        let qpn = named_qp(command);
        let index = self.device.qp_index(qpn);
        self.device.memory.icm.check_usable(Table::Qp, index)?;
        let other = self.qps.get(&index).map(|qp| qp.context.qpn);
        if let Some(other) = other.filter(|&other| other != qpn) {
            return Err(violation!(ResourceState, "QP {qpn} has the context of QP {other}"));
        }
        Ok((index, other.is_some()))
    }

    pub(super) fn configure_special_qps(&mut self, first: u32) -> Checked {
        let is_used = self.qps.iter().any(|(index, qp)| {
            qp.special.is_some() || first != 0 && index.wrapping_sub(first) < SPECIAL_QPS
        });
        require!(!is_used, ResourceState, "queue pairs of the old or the new range exist");
        if first != 0 {
            require!(
                first.is_multiple_of(SPECIAL_QPS),
                CommandParameter,
                "base {first:#x} is not a multiple of 8"
            );
            let table = self.device.memory.icm.table(Table::Qp);
            let is_usable = (table.reserved_entries..table.entries).contains(&first.into());
            require!(is_usable, ReservedIndex, "base {first:#x} is reserved or beyond the table");
        }
        self.device.hca.first_special_qp = Some(first).filter(|&first| first != 0);
        Ok(())
    }

    pub(super) fn create_qp(&mut self, command: &Command) -> Checked {
        let (index, exists) = self.addressed_qp(command)?;
        let (device, qpn) = (&mut self.device, named_qp(command));
        require!(!exists, QpTransition, "QP {qpn} is not in reset");
        let (_, given) = device.read_transition(command)?;
        let context = QpContext { qpn, ..given.at_creation() };
        let special = device.special_qp(index)?;
        require!(context.service != Service::EXTENDED, NotModelled, "XRC");
        let is_raw = special.is_none() && context.service == Service::MANAGEMENT;
        require!(!is_raw, NotModelled, "raw packet queue pairs");
        let services: &[_] = match special {
            Some(_) => &[Service::MANAGEMENT],
            None => &[Service::RELIABLE, Service::UNRELIABLE, Service::DATAGRAM],
        };
        require!(
            services.contains(&context.service),
            QpContext,
            "QP {qpn} cannot have service {}",
            context.service.0
        );
        device.check_pd(context.pd)?;
        device.check_doorbell_page(context.doorbell_page)?;
        existing(&mut device.hca.cqs, Table::Cq, context.send_cq)?;
        existing(&mut device.hca.cqs, Table::Cq, context.receive_cq)?;
        let (send_queue, receive_queue) = device.make_queues(&context)?;
        self.qps
            .insert(index, Box::new(Qp::new(index, context, special, send_queue, receive_queue)));
        device.occupy(Table::Qp, index);
        Ok(())
    }

    pub(super) fn modify_qp(&mut self, command: &Command) -> Result<(), Refusal> {
        let (index, _) = self.addressed_qp(command)?;
        let (device, qpn) = (&mut self.device, named_qp(command));
        let qp = self
            .qps
            .get_mut(&index)
            .ok_or_else(|| violation!(QpTransition, "QP {qpn} is in reset"))?;
        let (from, to, allowed) = match command.opcode {
            Opcode::INIT2INIT_QP => (State::INIT, State::INIT, OPTIONAL_PKEY_INDEX),
            Opcode::INIT2RTR_QP => (State::INIT, State::RTR, OPTIONAL_PKEY_INDEX),
            Opcode::RTR2RTS_QP => (State::RTR, State::RTS, OPTIONAL_RNR_TIMER),
            Opcode::RTS2RTS_QP => (State::RTS, State::RTS, OPTIONAL_RNR_TIMER),
            _ => (State::SEND_ERROR, State::RTS, 0),
        };
        let state = qp.context.state;
        // The card moves a queue pair into these states by itself, so the driver may not know yet.
        let was_overtaken = from >= State::RTR
            && state != from
            && [State::SEND_ERROR, State::ERROR].contains(&state);
        if was_overtaken && qp.failed_by_itself {
            return Err(Refusal::Status(status::BAD_QP_STATE));
        }
        require!(state == from, QpTransition, "QP {qpn} is in state {state}");

        let (optional, given) = device.read_transition(command)?;
        let carries = |field: u32| optional & (allowed | ALWAYS_OPTIONAL) & field != 0;
        let mut context = match command.opcode {
            Opcode::INIT2RTR_QP => qp.context.with_receiving(&given),
            Opcode::RTR2RTS_QP => qp.context.with_sending(&given),
            _ => qp.context,
        };
        if carries(OPTIONAL_READS) {
            context.serves_reads = given.serves_reads;
        }
        if carries(OPTIONAL_ATOMICS) {
            context.serves_atomics = given.serves_atomics;
        }
        if carries(OPTIONAL_WRITES) {
            context.serves_writes = given.serves_writes;
        }
        if carries(OPTIONAL_PKEY_INDEX) {
            context.pkey_index = given.pkey_index;
        }
        if carries(OPTIONAL_QKEY) {
            context.qkey = given.qkey;
        }
        if carries(OPTIONAL_RNR_TIMER) {
            context.rnr_timer = given.rnr_timer;
        }
        if command.opcode == Opcode::INIT2RTR_QP {
            device.check_path(qp, &context)?;
        }
        if device.needs_replies(&context) && to != State::INIT && !qp.occupies_replies {
            device.occupy_replies(index, &context)?;
            qp.occupies_replies = true;
        }
        qp.context = QpContext { state: to, ..context };
        if command.opcode == Opcode::RTR2RTS_QP {
            qp.requester.start(&context);
        }
        qp.wake(device);
        Ok(())
    }

    pub(super) fn stop_qp(&mut self, command: &Command) -> Result<(), Refusal> {
        let (index, _) = self.addressed_qp(command)?;
        let qp = self.qps.get_mut(&index).ok_or(Refusal::Status(status::BAD_QP_STATE))?;
        qp.enter_error(&mut self.device);
        qp.abandon_replies(&mut self.device);
        qp.failed_by_itself = false;
        Ok(())
    }

    /// Work requests that are still posted vanish, without completions.
    pub(super) fn destroy_qp(&mut self, command: &Command) -> Checked {
        let (index, _) = self.addressed_qp(command)?;
        if let Some(qp) = self.qps.remove(&index) {
            self.device.memory.host.land_payloads();
            self.device.hca.schedule.forget(index);
            self.device.memory.icm.vacate(Table::Qp, index);
            if qp.occupies_replies {
                self.device.memory.icm.vacate(Table::Replies, index);
            }
        }
        Ok(())
    }

    pub(super) fn query_qp(&mut self, command: &Command) -> Checked {
        let (index, _) = self.addressed_qp(command)?;
        let context = self.qps.get(&index).map(|qp| qp.context).unwrap_or_default();
        let mut output = [0; MAILBOX_BYTES];
        output[CONTEXT_OFFSET..].copy_from_slice(&context.to_bytes());
        self.device.write_output(command, &output)
    }
}
