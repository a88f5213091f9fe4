//! The model notices a driver that breaks the rules, so its silence elsewhere means something.

use bareib_drive::{Limits, Profile, Violation};
use bareib_platform::{BlockDevice, BlockOperation, PciFunction, Registers};

use crate::lab::{Lab, SECOND, extent, read};

#[test]
fn wrong_register_writes_are_named() {
    for (writes, violation) in [
        (&[(0x14, 0), (0x14, 0x46_0001)][..], Violation::EnabledTooSoon),
        (&[(0x28, 0x1000)], Violation::ChangedWhileEnabled(0x28)),
        (&[(0x1c, 0)], Violation::Register(0x1c)),
        (&[(0x1010, 1)], Violation::NoSuchQueue(2)),
        (&[(0x1008, 512)], Violation::Doorbell { queue: 1, value: 512 }),
        (&[(0x1008, 2), (0x1008, 1)], Violation::Doorbell { queue: 1, value: 1 }),
        (&[(0x100c, 1)], Violation::Doorbell { queue: 1, value: 1 }),
    ] {
        let lab = Lab::started(Profile::default());
        let registers = lab.machine.devices()[1].map_bar(0).unwrap();
        writes.iter().for_each(|&(offset, value)| registers.write32(offset, value));
        assert_eq!(lab.drive().take_violations(), [violation]);
    }
}

/// The drive changes behind the driver's back, so that its commands become wrong.
#[test]
fn wrong_commands_are_named() {
    let violations = |change: fn(&mut Profile), operation| {
        let mut lab = Lab::started(Profile::default());
        change(&mut lab.drive().profile);
        let buffer = lab.buffer(1 << 16, 0);
        lab.submit_at(0, operation, buffer, 0);
        lab.driver.ring();
        for _ in 0..2 {
            lab.machine.poll_drives();
            lab.machine.subnet().advance_to(lab.now() + SECOND);
        }
        lab.drive().take_violations()
    };
    let field = |opcode, field| [Violation::Field { opcode, field }];
    let deallocate = BlockOperation::Deallocate(extent(0, 9));
    assert_eq!(violations(|it| it.transfer_shift = 1, read(0, 17)), field(2, "length"));
    assert_eq!(violations(|it| it.namespaces[0].blocks = 8, read(1, 8)), field(2, "LBA"));
    assert_eq!(violations(|it| it.namespaces[0].id = 2, read(0, 1)), field(2, "NSID"));
    assert_eq!(violations(|it| it.namespaces[0].block_bytes = 256, read(0, 16)), field(2, "PRP2"));
    assert_eq!(violations(|it| it.has_deallocate = false, deallocate), [Violation::Opcode(9)]);
    assert_eq!(
        violations(|it| it.limits = Some(Limits { zeroes_shift: 0, range_blocks: 8 }), deallocate),
        field(9, "range")
    );
}
