//! One type for a machine's card and its drives, since a node takes a list of one type.

use std::cell::RefMut;

use bareib_drive::Drive;
use bareib_platform::{Instant, MsiMessage, PciAddress, PciFunction, Registers};

use crate::{Function, Machine, MappedBar};

impl Machine {
    /// Its cards and then its drives, as a node takes them.
    pub fn devices(&self) -> Vec<Device> {
        let cards = self.cards().map(|it| Device { card: it.function(), drive: None });
        let drive = |index| Device { card: self.function(), drive: Some(index) };
        cards.chain((0..self.drives().len()).map(drive)).collect()
    }
}

/// A machine's card, or one of its drives, as a PCI function.
pub struct Device {
    card: Function,
    drive: Option<usize>,
}

impl PciFunction for Device {
    type Bar = DeviceBar;

    fn address(&self) -> PciAddress {
        const FIRST_DRIVE_BUS: u8 = 0x80;
        let on_its_own_bus = |drive| PciAddress::new(0, FIRST_DRIVE_BUS + drive as u8, 0, 0);
        self.drive.map_or_else(|| self.card.address(), on_its_own_bus)
    }

    fn read_config(&self, offset: u16) -> u32 {
        let machine = &self.card.0;
        match self.drive {
            Some(drive) => machine.drive(drive).read_config(machine.subnet().now(), offset),
            None => self.card.read_config(offset),
        }
    }

    fn write_config(&self, offset: u16, value: u32) {
        let machine = &self.card.0;
        match self.drive {
            Some(drive) => machine.drive(drive).write_config(machine.subnet().now(), offset, value),
            None => self.card.write_config(offset, value),
        }
    }

    fn map_bar(&mut self, index: u8) -> Option<DeviceBar> {
        let machine = self.card.0.clone();
        Some(DeviceBar(match self.drive {
            Some(drive) => {
                let bytes = machine.drive(drive).bar_bytes(index)?;
                Box::new(DriveBar { machine, drive, index, bytes })
            }
            None => Box::<MappedBar>::new(self.card.map_bar(index)?),
        }))
    }

    fn wake_message(&self) -> MsiMessage {
        self.card.wake_message()
    }

    fn interrupts(&self) -> Option<u32> {
        self.card.interrupts()
    }
}

/// One of a [`Device`]'s BARs.
pub struct DeviceBar(Box<dyn Registers>);

impl Registers for DeviceBar {
    fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    fn read32(&self, offset: usize) -> u32 {
        self.0.read32(offset)
    }

    fn write32(&self, offset: usize, value: u32) {
        self.0.write32(offset, value);
    }

    fn write64(&self, offset: usize, value: u64) {
        self.0.write64(offset, value);
    }

    fn combine_writes(&self, range: std::ops::Range<usize>) -> bool {
        self.0.combine_writes(range)
    }
}

struct DriveBar {
    machine: Machine,
    drive: usize,
    index: u8,
    bytes: usize,
}

impl DriveBar {
    fn checked(&self, offset: usize) -> (RefMut<'_, Drive>, Instant) {
        assert!(offset.is_multiple_of(4) && offset < self.bytes, "no register is at {offset:#x}");
        (self.machine.drive(self.drive), self.machine.subnet().now())
    }
}

impl Registers for DriveBar {
    fn size_bytes(&self) -> usize {
        self.bytes
    }

    fn read32(&self, offset: usize) -> u32 {
        let (mut drive, now) = self.checked(offset);
        self.machine.access(|| drive.read_register(now, self.index, offset))
    }

    fn write32(&self, offset: usize, value: u32) {
        let (mut drive, now) = self.checked(offset);
        self.machine.access(|| drive.write_register(now, self.index, offset, value));
    }

    fn write64(&self, offset: usize, value: u64) {
        self.write32(offset, value as u32);
        self.write32(offset + 4, (value >> 32) as u32);
    }
}
