//! The declared regions, and the commands that open them to a peer and close them again.

use bareib_infiniband::verbs::{
    Access, ControlError, QpId, QpKind, RegionId, RegionState, RemoteAddress, RemoteKey,
    RemoteMemory,
};
use bareib_platform::{Arena, OutOfMemory};

use super::Queues;
use crate::command::{Answer, Command, Mailboxes, Opcode};
use crate::error::Fault;
use crate::layout::{self, MttOffset};
use crate::plan::Numbers;
use crate::ring::Shared;

/// Where every region starts for its peer, who has no business knowing bus addresses. It is not
/// zero, which programs take for no address.
const START: RemoteAddress = RemoteAddress(1 << 32);
/// The variant of `HW2SW_MPT` that writes no context back.
const WITHOUT_OUTPUT: u8 = 1;

pub(super) struct Region {
    pub(super) memory: Shared,
    pub(super) mtt: MttOffset,
    /// How much posted work uses it.
    pub(super) uses: usize,
    state: RegionState,
    is_in_card: bool,
    /// The terms of its last opening.
    qp: QpId,
    bytes: usize,
    access: Access,
    /// The low byte of its key, which changes with each opening.
    variant: u8,
}

impl Region {
    fn remote(&self, id: RegionId, numbers: &Numbers) -> RemoteMemory {
        let key = RemoteKey(mpt(id, numbers) << 8 | u32::from(self.variant));
        RemoteMemory { address: START, key }
    }
}

fn mpt(id: RegionId, numbers: &Numbers) -> u32 {
    numbers.first_region_mpt + u32::from(id.0)
}

impl Queues {
    pub(crate) fn declare_region(
        &mut self,
        arena: &mut Arena,
        bytes: usize,
    ) -> Result<RegionId, OutOfMemory> {
        let id = RegionId(self.regions.len() as u16);
        let mut memory = Shared::pages(arena, bytes.max(1))?;
        memory.unshared().fill(0);
        let mut needs = self.needs;
        needs.regions += 1;
        needs.add_ring(&memory);
        let region = Region {
            memory,
            mtt: MttOffset(0),
            uses: 0,
            state: RegionState::Closed,
            is_in_card: false,
            qp: QpId(0),
            bytes: 0,
            access: Access::empty(),
            variant: 0,
        };
        self.regions.push(arena, region)?;
        self.needs = needs;
        Ok(id)
    }

    pub(crate) fn open_region(
        &mut self,
        id: RegionId,
        qp: QpId,
        bytes: usize,
        access: Access,
    ) -> Result<RemoteMemory, ControlError> {
        let is_rdma = self.qps.get(qp.0).is_some_and(|qp| qp.kind == QpKind::Rdma);
        let region = self.regions.get_mut(id.0).ok_or(ControlError::Invalid)?;
        if !is_rdma
            || access.contains(Access::ATOMIC) && !self.numbers.has_atomics
            || !(1..=region.memory.size_bytes()).contains(&bytes)
        {
            return Err(ControlError::Invalid);
        }
        if region.state != RegionState::Closed {
            return Err(ControlError::Busy);
        }
        (region.state, region.variant) = (RegionState::Opening, region.variant.wrapping_add(1));
        (region.qp, region.bytes, region.access) = (qp, bytes, access);
        self.has_unsettled_regions = true;
        Ok(region.remote(id, &self.numbers))
    }

    /// Closes the regions for which `is_meant` holds, given their ID and their queue pair.
    pub(crate) fn close_regions(&mut self, is_meant: &dyn Fn(RegionId, QpId) -> bool) {
        for (index, region) in self.regions.iter_mut() {
            if region.state != RegionState::Closed && is_meant(RegionId(index), region.qp) {
                (region.state, self.has_unsettled_regions) = (RegionState::Closing, true);
            }
        }
    }

    pub(crate) fn region_state(&self, id: RegionId) -> RegionState {
        self.regions.get(id.0).map_or(RegionState::Closed, |region| region.state)
    }

    pub(crate) fn has_regions(&self, qp: QpId) -> bool {
        self.regions.iter().any(|region| region.qp == qp && region.state != RegionState::Closed)
    }

    pub(crate) fn region_mut(&mut self, id: RegionId) -> Option<&mut [u8]> {
        let region = self.regions.get_mut(id.0)?;
        (region.state == RegionState::Closed && region.uses == 0).then(|| region.memory.unshared())
    }

    #[inline]
    pub(crate) fn peek_region(&self, id: RegionId, offset: usize) -> Option<u8> {
        let mut byte = [0];
        self.read_region(id, offset, &mut byte).then_some(byte[0])
    }

    #[inline]
    pub(crate) fn read_region(&self, id: RegionId, offset: usize, into: &mut [u8]) -> bool {
        let region = self.regions.get(id.0).filter(|it| it.memory.holds(offset, into.len()));
        region.map(|it| it.memory.read_bytes(offset, into)).is_some()
    }

    pub(crate) fn write_region(&mut self, id: RegionId, offset: usize, bytes: &[u8]) -> bool {
        let region = self.regions.get_mut(id.0).filter(|it| it.memory.holds(offset, bytes.len()));
        region.map(|it| it.memory.write_bytes(offset, bytes)).is_some()
    }

    pub(crate) fn next_region_command(
        &mut self,
        mailboxes: &mut Mailboxes,
    ) -> Option<(RegionId, Command)> {
        if !self.has_unsettled_regions {
            return None;
        }
        for (index, region) in self.regions.iter_mut() {
            let id = RegionId(index);
            let mpt = mpt(id, &self.numbers);
            match (region.state, region.is_in_card) {
                (RegionState::Opening, _) => {
                    let pd = self.numbers.pd_of(self.qps[region.qp].domain);
                    let remote = region.remote(id, &self.numbers);
                    let context = layout::Region::for_peer(
                        remote,
                        region.bytes,
                        region.access,
                        pd,
                        region.mtt,
                    );
                    return Some((
                        id,
                        mailboxes.command(Opcode::SW2HW_MPT, mpt, &context.to_bytes()),
                    ));
                }
                (RegionState::Closing, true) => {
                    let command = Command::new(Opcode::HW2SW_MPT, mpt);
                    return Some((id, command.with_variant(WITHOUT_OUTPUT)));
                }
                (RegionState::Closing, false) => {
                    region.state = RegionState::Closed;
                    self.changed.join(region.qp);
                }
                _ => {}
            }
        }
        self.has_unsettled_regions = false;
        None
    }

    /// Takes in the answer to a region's command. Returns any trouble that is worth a line in the log.
    pub(crate) fn finish_region(
        &mut self,
        id: RegionId,
        answer: Answer,
    ) -> Result<Option<Fault>, Fault> {
        let region = self.regions.get_mut(id.0).expect("a declared region");
        let refusal = answer.required().err();
        match (region.is_in_card, refusal) {
            // Only a reset of the whole card can now take the memory from the peer.
            (true, Some(fault)) => return Err(fault),
            (true, None) => region.is_in_card = false,
            (false, Some(_)) => region.state = RegionState::Closing,
            (false, None) => {
                region.is_in_card = true;
                if region.state == RegionState::Opening {
                    region.state = RegionState::Open;
                    self.changed.join(region.qp);
                }
            }
        }
        Ok(refusal)
    }

    /// The card has forgotten every key.
    pub(super) fn forget_regions(&mut self) {
        for (_, region) in self.regions.iter_mut().filter(|(_, it)| it.state != RegionState::Closed)
        {
            (region.state, region.is_in_card) = (RegionState::Closed, false);
            self.changed.join(region.qp);
        }
    }
}
