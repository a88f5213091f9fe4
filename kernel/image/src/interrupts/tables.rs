//! The descriptor tables, which give every handler a stack of its own.
//!
//! Code built for the host target keeps data below its stack pointer, so the CPU must never push
//! onto the interrupted stack. This also lets an overflow of that stack be reported.

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, Segment};
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::{Entry, ExceptionVector};
use x86_64::structures::tss::TaskStateSegment;

use super::FIRST_INTERRUPT_VECTOR;

const STUB_BYTES: u64 = 16;
const STACK_BYTES: usize = 32 * 1024;

const INTERRUPT_STACK: u16 = 0;
const EXCEPTION_STACK: u16 = 1;
/// For the exceptions that can arrive while another is being reported.
const EMERGENCY_STACK: u16 = 2;
/// An NMI can interrupt any handler but its own, and returns to it.
const NMI_STACK: u16 = 3;
const STACK_COUNT: usize = 4;

#[cfg(feature = "runtime")]
core::arch::global_asm!(
    include_str!("stubs.s"),
    stub_bytes = const STUB_BYTES,
    handle = sym super::handle,
    options(att_syntax),
);

unsafe extern "C" {
    static bareib_interrupt_stubs: u8;
}

static mut STACKS: [[u8; STACK_BYTES]; STACK_COUNT] = [[0; STACK_BYTES]; STACK_COUNT];
static TSS: Once<TaskStateSegment> = Once::new();
static GDT: Once<GlobalDescriptorTable> = Once::new();
static IDT: Once<[Entry<()>; 256]> = Once::new();

/// Takes over from the entry stub's tables. From here on, an exception is reported.
///
/// # Safety
///
/// Call it once, with interrupts off.
pub(crate) unsafe fn install() {
    let mut tss = TaskStateSegment::new();
    for index in 0..STACK_COUNT {
        // The CPU aligns the stack pointer itself.
        let top = VirtAddr::from_ptr(&raw const STACKS) + ((index + 1) * STACK_BYTES) as u64;
        tss.interrupt_stack_table[index] = top;
    }
    let mut gdt = GlobalDescriptorTable::new();
    let code = gdt.append(Descriptor::kernel_code_segment());
    let task = gdt.append(Descriptor::tss_segment(TSS.call_once(|| tss)));
    GDT.call_once(|| gdt).load();
    // SAFETY: both selectors are from the table just loaded.
    unsafe {
        CS::set_reg(code);
        load_tss(task);
    }

    let idt = IDT.call_once(|| core::array::from_fn(|vector| gate(vector as u8)));
    let limit = (size_of_val(idt) - 1) as u16;
    // SAFETY: the table is static and has a gate for every vector, the machine check's included.
    // Without that flag a machine check resets the machine in silence.
    unsafe {
        lidt(&DescriptorTablePointer { limit, base: VirtAddr::from_ptr(idt) });
        Cr4::update(|flags| flags.insert(Cr4Flags::MACHINE_CHECK_EXCEPTION));
    }
}

fn gate(vector: u8) -> Entry<()> {
    use ExceptionVector::{Double, MachineCheck, NonMaskableInterrupt};
    let stack = match ExceptionVector::try_from(vector) {
        Ok(NonMaskableInterrupt) => NMI_STACK,
        Ok(Double | MachineCheck) => EMERGENCY_STACK,
        _ if vector < FIRST_INTERRUPT_VECTOR => EXCEPTION_STACK,
        _ => INTERRUPT_STACK,
    };
    let stubs = VirtAddr::from_ptr(&raw const bareib_interrupt_stubs);
    let mut gate = Entry::missing();
    // SAFETY: that is this vector's stub. The stacks other than the NMI's can be shared, because
    // interrupts do not nest and an exception never returns.
    unsafe { gate.set_handler_addr(stubs + u64::from(vector) * STUB_BYTES).set_stack_index(stack) };
    gate
}
