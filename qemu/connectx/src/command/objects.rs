//! Commands that hand MTT entries, EQs, CQs and SRQs to the card, and take them back.

use std::collections::BTreeMap;

use super::capabilities::MAX_LOG_WQES;
use super::{Opcode, Refusal, mailbox, status};
use crate::device::Device;
use crate::hcr::Command;
use crate::icm::{PAGE_BYTES, Table};
use crate::memory::Ring;
use crate::queue::completion::Cq;
use crate::queue::cq_eq::{CqEqContext, CqEqRing};
use crate::queue::receive::{MAX_RECEIVE_WQE_BYTES, ReceiveQueue, Srq, SrqContext};
use crate::registers::{EQS_PER_PAGE, FIRST_QUEUE_PAGE};
use crate::violation::{Checked, require, violation};
use crate::{Bus, Card, MSIX_VECTORS};

/// WRITE_MTT's mailbox starts with the offset of the first entry, and padding.
const MTT_LIST_HEADER_BYTES: usize = 16;
/// The variant of MODIFY_CQ that does not resize.
const MODERATE_CQ: u8 = 1;

pub(super) fn existing<T>(
    objects: &mut BTreeMap<u32, T>,
    kind: Table,
    index: u32,
) -> Checked<&mut T> {
    objects
        .get_mut(&index)
        .ok_or_else(|| violation!(ResourceState, "{kind} {index:#x} does not exist"))
}

/// Checks the size of the entries of a receive queue, given as the log of their 16-byte segments.
pub(super) fn receive_log_stride(log_segments: u8, log_entries: u8) -> Checked<u8> {
    let log_stride = log_segments + 4;
    require!(
        1 << log_stride <= MAX_RECEIVE_WQE_BYTES && log_entries <= MAX_LOG_WQES,
        CommandParameter,
        "a receive queue of 2^{log_entries} entries of 2^{log_stride} bytes"
    );
    Ok(log_stride)
}

impl<B: Bus> Device<B> {
    pub(super) fn check_new(&self, kind: Table, index: u32, exists: bool) -> Checked {
        require!(!exists, ResourceState, "{kind} {index:#x} already exists");
        self.memory.icm.check_usable(kind, index)
    }

    pub(super) fn occupy(&mut self, kind: Table, index: u32) {
        self.memory.icm.occupy(&mut self.memory.host, kind, index);
    }

    /// Frees an object's entry, and hands its context back unless the driver declines it.
    pub(super) fn hand_back(&mut self, command: &Command, kind: Table, context: &[u8]) -> Checked {
        self.memory.icm.vacate(kind, command.modifier);
        if command.variant == 0 && command.output != 0 {
            self.write_output(command, context)
        } else {
            Ok(())
        }
    }

    pub(super) fn check_pd(&self, pd: u32) -> Checked {
        require!(
            pd >= u32::from(self.profile.reserved.pds & 0xf),
            ReservedIndex,
            "PD {pd} is reserved"
        );
        Ok(())
    }

    pub(super) fn check_doorbell_page(&self, page: u32) -> Checked {
        // Once Linux has asked QUERY_FUNC, it leaves out only the reserved pages.
        let first = match self.profile.has_system_eqs && !self.profile.is_strict {
            true => u32::from(self.profile.reserved.uars & 0xf),
            false => FIRST_QUEUE_PAGE,
        };
        let usable = first..self.hca.doorbell_pages;
        require!(
            usable.contains(&page),
            DoorbellPage,
            "UAR page {page} is outside the usable range {usable:?}"
        );
        Ok(())
    }

    pub(super) fn check_doorbell_record(&mut self, address: u64, alignment: u64) -> Checked {
        let is_aligned = address.is_multiple_of(alignment);
        require!(
            is_aligned,
            CommandParameter,
            "doorbell record {address:#x} is not aligned to {alignment} bytes"
        );
        self.memory.host.read_array::<4>(address).map(drop)
    }

    pub(super) fn write_mtt(&mut self, command: &Command) -> Checked {
        let mut list = [0; PAGE_BYTES as usize];
        let count = command.modifier as usize;
        let list = list.get_mut(..MTT_LIST_HEADER_BYTES + 8 * count);
        let list = list
            .ok_or_else(|| violation!(CommandParameter, "{count} entries do not fit a mailbox"))?;
        self.memory.host.read(mailbox(command.input)?, list)?;
        let (qwords, _) = list.as_chunks::<8>();
        self.memory.write_mtt(u64::from_be_bytes(qwords[0]), &qwords[MTT_LIST_HEADER_BYTES / 8..])
    }

    pub(super) fn create_eq(&mut self, command: &Command) -> Checked {
        let eqn = command.modifier;
        self.check_new(Table::Eq, eqn, self.hca.eqs.contains_key(&eqn))?;
        let page = eqn / EQS_PER_PAGE;
        let is_free = page >= u32::from(self.profile.reserved.uars & 0xf);
        require!(
            is_free,
            DoorbellPage,
            "the doorbell of EQ {eqn} is on UAR page {page}, which is reserved"
        );
        let context = CqEqContext::from_bytes(&self.read_input(command)?);
        require!(
            context.signal < MSIX_VECTORS,
            CommandParameter,
            "there is no vector {}",
            context.signal
        );
        let ring = CqEqRing::new(&mut self.memory, context, self.hca.has_wide_eqes)?;
        self.hca.eqs.insert(eqn, ring);
        self.occupy(Table::Eq, eqn);
        Ok(())
    }

    pub(super) fn destroy_eq(&mut self, command: &Command) -> Checked {
        let eqn = command.modifier;
        let context = existing(&mut self.hca.eqs, Table::Eq, eqn)?.context;
        let is_used = self.hca.cqs.values().any(|cq| u32::from(cq.ring.context.signal) == eqn);
        require!(!is_used, ResourceState, "a CQ still uses EQ {eqn}");
        self.hca.eqs.remove(&eqn);
        self.hca.event_map.retain(|_, mapped| *mapped != eqn);
        self.hand_back(command, Table::Eq, &context.to_bytes())
    }

    pub(super) fn map_events(&mut self, command: &Command) -> Checked {
        let (unmaps, eqn) = (command.modifier >> 31 != 0, command.modifier & 0xffff);
        existing(&mut self.hca.eqs, Table::Eq, eqn)?;
        for kind in (0..64).filter(|kind| command.input >> kind & 1 != 0) {
            if unmaps {
                self.hca.event_map.remove(&kind);
            } else {
                self.hca.event_map.insert(kind, eqn);
            }
        }
        Ok(())
    }

    pub(super) fn create_cq(&mut self, command: &Command) -> Checked {
        let cqn = command.modifier;
        self.check_new(Table::Cq, cqn, self.hca.cqs.contains_key(&cqn))?;
        require!(
            command.variant == 0,
            CommandParameter,
            "initialising a CQ in software is not offered"
        );
        let context = CqEqContext::from_bytes(&self.read_input(command)?);
        existing(&mut self.hca.eqs, Table::Eq, context.signal.into())?;
        self.check_doorbell_page(context.doorbell_page)?;
        self.check_doorbell_record(context.doorbell_record, 8)?;
        let ring = CqEqRing::new(&mut self.memory, context, self.hca.has_wide_cqes)?;
        self.hca.cqs.insert(cqn, Cq::new(ring));
        self.occupy(Table::Cq, cqn);
        Ok(())
    }

    /// Resizes a CQ, or sets its moderation.
    pub(super) fn modify_cq(&mut self, command: &Command) -> Result<(), Refusal> {
        let Command { variant, modifier: cqn, .. } = *command;
        existing(&mut self.hca.cqs, Table::Cq, cqn)?;
        require!(variant <= MODERATE_CQ, CommandParameter, "there is no variant {variant}");

        let given = CqEqContext::from_bytes(&self.read_input(command)?);
        let cq = existing(&mut self.hca.cqs, Table::Cq, cqn)?;
        if variant == MODERATE_CQ {
            cq.ring.context.moderation_micros = given.moderation_micros;
            cq.ring.context.moderation_count = given.moderation_count;
            return Ok(());
        }
        let fits = cq.resize(&mut self.memory, &given, self.hca.has_wide_cqes)?;
        // libmlx4 counts the completions itself, and refuses with EINVAL. On a busy host they may
        // come too late for that, so only a strict card gives the status that Linux calls ENOMEM.
        let status = if self.profile.is_strict { status::BAD_SIZE } else { status::BAD_PARAMETER };
        fits.then_some(()).ok_or(Refusal::Status(status))
    }

    pub(super) fn create_srq(&mut self, command: &Command) -> Checked {
        let srqn = command.modifier;
        self.check_new(Table::Srq, srqn, self.hca.srqs.contains_key(&srqn))?;
        let context = SrqContext::from_bytes(&self.read_input(command)?);
        let log_stride = receive_log_stride(context.log_stride_segments, context.log_entries)?;
        self.check_pd(context.pd)?;
        self.check_doorbell_record(context.doorbell_record, 4)?;
        let list = self.memory.page_list(context.mtt_offset, u32::from(context.log_pages) + 12)?;
        let ring = Ring::new(
            list,
            u64::from(context.page_offset_blocks) * 64,
            context.log_entries,
            log_stride,
        );
        let queue = ReceiveQueue::new(ring, context.doorbell_record, context.pd, true);
        self.hca.srqs.insert(srqn, Srq { queue, context });
        self.occupy(Table::Srq, srqn);
        Ok(())
    }

    pub(super) fn query_or_arm_srq(&mut self, command: &Command) -> Checked {
        let context = &mut existing(&mut self.hca.srqs, Table::Srq, command.modifier)?.context;
        if command.opcode == Opcode::ARM_SRQ {
            context.limit = command.input as u16;
            return Ok(());
        }
        let bytes = context.to_bytes();
        self.write_output(command, &bytes)
    }
}

impl<B: Bus> Card<B> {
    pub(super) fn destroy_cq(&mut self, command: &Command) -> Checked {
        let cqn = command.modifier;
        let context = existing(&mut self.device.hca.cqs, Table::Cq, cqn)?.ring.context;
        let is_used =
            self.qps.values().any(|qp| [qp.context.send_cq, qp.context.receive_cq].contains(&cqn));
        require!(!is_used, ResourceState, "a queue pair still uses CQ {cqn:#x}");
        self.device.hca.cqs.remove(&cqn);
        self.device.hand_back(command, Table::Cq, &context.to_bytes())
    }

    pub(super) fn destroy_srq(&mut self, command: &Command) -> Checked {
        let srqn = command.modifier;
        let context = existing(&mut self.device.hca.srqs, Table::Srq, srqn)?.context;
        let is_used = self.qps.values().any(|qp| qp.context.uses_srq && qp.context.srq == srqn);
        require!(!is_used, ResourceState, "a queue pair still uses SRQ {srqn:#x}");
        self.device.hca.srqs.remove(&srqn);
        self.device.hand_back(command, Table::Srq, &context.to_bytes())
    }
}
