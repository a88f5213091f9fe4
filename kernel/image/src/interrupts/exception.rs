//! Reports of CPU exceptions, none of which the image survives.

use bareib_boot::Layout;
use x86_64::registers::control::Cr2;
use x86_64::structures::idt::ExceptionVector;

use super::Frame;
use crate::report;

pub(super) fn report(frame: &Frame) -> ! {
    let Frame { vector, error_code, rip, rsp, .. } = frame;
    let cr2 = Cr2::read_raw();
    let name = match ExceptionVector::try_from(*vector as u8) {
        Ok(ExceptionVector::Page) if Layout::of_image().stack_guard.contains(&cr2) => {
            "stack overflow"
        }
        Ok(ExceptionVector::Page) => "page fault",
        Ok(ExceptionVector::Division) => "division error",
        Ok(ExceptionVector::InvalidOpcode) => "invalid opcode",
        Ok(ExceptionVector::Double) => "double fault",
        Ok(ExceptionVector::GeneralProtection) => "general protection fault",
        Ok(ExceptionVector::MachineCheck) => "machine check",
        _ => "CPU exception",
    };
    report::panic(
        frame.origin(),
        format_args!(
            "{name}: vector {vector}, error code {error_code:#x}, RIP {rip:#x}, RSP {rsp:#x}, CR2 {cr2:#x}"
        ),
    )
}
