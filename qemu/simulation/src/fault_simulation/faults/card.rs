//! A card that dies, stalls, or refuses or never finishes a command.

use std::time::Duration;

use bareib_connectx::Fault;
use bareib_infiniband::PortNumber;

use super::{Family, Member, Stage};

pub(super) const FAMILY: Family = Family { name: "card_faults", strike, heal };

/// INIT_HCA, INIT_PORT, the queue pair transitions, MAD_IFC, and the three for the multicast table.
const COMMANDS: [u16; 12] =
    [0x07, 0x09, 0x19, 0x1a, 0x1b, 0x1d, 0x1e, 0x21, 0x24, 0x25, 0x26, 0x27];
const INTERNAL_ERROR: u8 = 1;
/// The driver's command timeout, the longest pause before a restart, and the restart.
const HANG_TIME: Duration = Duration::from_secs(60 + 32 + 10);

fn strike(stage: &mut Stage, member: &Member, _: PortNumber) -> String {
    let opcode = stage.pick(&COMMANDS);
    let refusal = Fault::FailCommand { opcode, status: INTERNAL_ERROR };
    let fault = stage.pick(&[
        Fault::FirmwareError,
        Fault::RegistersAllOnes,
        Fault::HangCommand { opcode },
        refusal,
        refusal,
        refusal,
        Fault::StallSending,
        Fault::ResumeSending,
        Fault::LatePayloads,
        Fault::DatagramSendError,
    ]);
    // A card that is stalled or stuck sends no request.
    stage.may_have_lost_leaves |= matches!(fault, Fault::StallSending | Fault::HangCommand { .. });
    stage.world[member.host].inject(fault);
    format!("{fault:x?}")
}

fn heal(stage: &mut Stage) {
    for host in &stage.world.hosts {
        host.inject(Fault::ResumeSending);
        let mut card = host.machine.card();
        card.withdraw_command_faults();
        if card.is_hung() {
            stage.hung_until = stage.hung_until.max(stage.world.now() + HANG_TIME);
        }
    }
}
