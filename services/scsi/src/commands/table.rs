//! Every supported command. REPORT SUPPORTED OPERATION CODES reads the same table as dispatch does.

use bareib_platform::DiskInfo;

use super::block::{
    compare_and_write, get_lba_status, pre_fetch, read, synchronize_cache, unmap, verify, write,
    write_and_verify, write_same,
};
use super::reports::Report;
use super::{
    Decoded, Plan, Request, mode_select, persistent_reserve_out, prevent_allow, reserve_or_release,
    start_stop, test_unit_ready,
};
use crate::Sense;
use crate::bytes::{Reply, number};
use crate::reservations::Access::{self, Always, Free, Passive, Persistent, Read, Write};
use crate::sense::require;

const UNMAP: u8 = 0x42;
const START_STOP_UNIT: u8 = 0x1b;
const PREVENT_ALLOW: u8 = 0x1e;
const SERVICE_ACTION: u8 = 0x1f;

pub(crate) struct Entry {
    /// The opcode, any service action, and a mask of the other bits that count (SPC-4, 6.35.3).
    usage: &'static [u8],
    access: Access,
    decode: fn(&Request<'_>) -> Decoded,
}

const fn entry(usage: &'static [u8], access: Access, decode: fn(&Request<'_>) -> Decoded) -> Entry {
    Entry { usage, access, decode }
}

const X: u8 = 0xff;

/// The commonest come first.
#[rustfmt::skip]
static COMMANDS: &[Entry] = &[
    entry(&[0x28, 0x18, X, X, X, X, 0, X, X, 0], Read, read),
    entry(&[0x2a, 0x18, X, X, X, X, 0, X, X, 0], Write, write),
    entry(&[0x88, 0x18, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Read, read),
    entry(&[0x8a, 0x18, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Write, write),
    entry(&[0x35, 0, X, X, X, X, 0, X, X, 0], Write, synchronize_cache),
    entry(&[0x91, 0, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Write, synchronize_cache),
    entry(&[0x08, 0x1f, X, X, X, 0], Read, read),
    entry(&[0x0a, 0x1f, X, X, X, 0], Write, write),
    entry(&[0xa8, 0x18, X, X, X, X, X, X, X, X, 0, 0], Read, read),
    entry(&[0xaa, 0x18, X, X, X, X, X, X, X, X, 0, 0], Write, write),
    entry(&[0x89, 0x18, X, X, X, X, X, X, X, X, 0, 0, 0, X, 0, 0], Write, compare_and_write),
    entry(&[UNMAP, 0, 0, 0, 0, 0, 0, X, X, 0], Write, unmap),
    entry(&[0x41, 0x08, X, X, X, X, 0, X, X, 0], Write, write_same),
    entry(&[0x93, 0x09, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Write, write_same),
    entry(&[0x2f, 0x16, X, X, X, X, 0, X, X, 0], Read, verify),
    entry(&[0xaf, 0x16, X, X, X, X, X, X, X, X, 0, 0], Read, verify),
    entry(&[0x8f, 0x16, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Read, verify),
    entry(&[0x2e, 0x12, X, X, X, X, 0, X, X, 0], Write, write_and_verify),
    entry(&[0xae, 0x12, X, X, X, X, X, X, X, X, 0, 0], Write, write_and_verify),
    entry(&[0x8e, 0x12, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Write, write_and_verify),
    entry(&[0x34, 0x02, X, X, X, X, 0, X, X, 0], Read, pre_fetch),
    entry(&[0x90, 0x02, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Read, pre_fetch),
    entry(&[0x00, 0, 0, 0, 0, 0], Passive, test_unit_ready),
    entry(&[0x03, 0x01, 0, 0, X, 0], Always, |it| Ok(Plan::report(Report::Sense, &it.cdb[4..5]))),
    entry(&[0x12, 0x01, X, X, X, 0], Always, |it| Ok(Plan::report(Report::Inquiry, &it.cdb[3..5]))),
    entry(&[0xa0, 0, X, 0, 0, 0, X, X, X, X, 0, 0], Always, |it| Ok(Plan::report(Report::Luns, &it.cdb[6..10]))),
    entry(&[0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0], Free, |_| Ok(Plan::report(Report::Capacity10, &[8]))),
    entry(&[0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, X, X, X, X, 0, 0], Free, |it| Ok(Plan::report(Report::Capacity16, &it.cdb[10..14]))),
    entry(&[0x9e, 0x12, X, X, X, X, X, X, X, X, X, X, X, X, 0, 0], Read, get_lba_status),
    entry(&[0x1a, 0x08, X, X, X, 0], Read, |it| Ok(Plan::report(Report::Modes, &it.cdb[4..5]))),
    entry(&[0x5a, 0x18, X, X, 0, 0, 0, X, X, 0], Read, |it| Ok(Plan::report(Report::Modes, &it.cdb[7..9]))),
    entry(&[0x15, 0x10, 0, 0, X, 0], Write, mode_select),
    entry(&[0x55, 0x10, 0, 0, 0, 0, 0, X, X, 0], Write, mode_select),
    entry(&[START_STOP_UNIT, 0x01, 0, 0, 0x05, 0], Write, start_stop),
    entry(&[PREVENT_ALLOW, 0, 0, 0, 0x01, 0], Write, prevent_allow),
    entry(&[0x16, 0, 0, 0, 0, 0], Free, reserve_or_release),
    entry(&[0x17, 0, 0, 0, 0, 0], Free, reserve_or_release),
    entry(&[0x56, 0, 0, 0, 0, 0, 0, 0, 0, 0], Free, reserve_or_release),
    entry(&[0x57, 0, 0, 0, 0, 0, 0, 0, 0, 0], Free, reserve_or_release),
    entry(&[0x5e, 0, 0, 0, 0, 0, 0, X, X, 0], Persistent, persistent_reserve_in),
    entry(&[0x5e, 1, 0, 0, 0, 0, 0, X, X, 0], Persistent, persistent_reserve_in),
    entry(&[0x5e, 2, 0, 0, 0, 0, 0, X, X, 0], Persistent, persistent_reserve_in),
    entry(&[0x5e, 3, 0, 0, 0, 0, 0, X, X, 0], Persistent, persistent_reserve_in),
    entry(&[0x5f, 0, 0, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 1, X, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 2, X, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 3, 0, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 4, X, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 5, X, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 6, 0, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0x5f, 7, 0, 0, 0, X, X, X, X, 0], Persistent, persistent_reserve_out),
    entry(&[0xa3, 0x0c, 0x87, X, X, X, X, X, X, X, 0, 0], Read, |it| Ok(Plan::report(Report::Opcodes, &it.cdb[6..10]))),
    entry(&[0xa3, 0x0d, 0x80, 0, 0, 0, X, X, X, X, 0, 0], Read, |it| Ok(Plan::report(Report::Functions, &it.cdb[6..10]))),
];

fn persistent_reserve_in(request: &Request<'_>) -> Decoded {
    Ok(Plan::report(Report::Reservations, &request.cdb[7..9]))
}

fn has_service_actions(opcode: u8) -> bool {
    matches!(opcode, 0x5e | 0x5f | 0x9e | 0xa3)
}

impl Entry {
    /// The entry for a CDB.
    #[inline]
    pub(crate) fn find(cdb: &[u8; 16], disk: &DiskInfo) -> Result<&'static Self, Sense> {
        Self::lookup(disk, cdb[0], (cdb[1] & SERVICE_ACTION).into()).ok_or_else(|| {
            if has_service_actions(cdb[0]) {
                Sense::invalid_field(1)
            } else {
                Sense::INVALID_OPCODE
            }
        })
    }

    #[inline]
    fn lookup(disk: &DiskInfo, opcode: u8, action: u64) -> Option<&'static Self> {
        let matches =
            |it: &&Self| it.usage[0] == opcode && it.action().is_none_or(|it| it == action);
        COMMANDS.iter().find(matches).filter(|it| it.is_offered(disk))
    }

    fn is_offered(&self, disk: &DiskInfo) -> bool {
        self.usage[0] != UNMAP || disk.max_deallocate_blocks > 0
    }

    fn action(&self) -> Option<u64> {
        has_service_actions(self.usage[0]).then_some(self.usage[1].into())
    }

    /// Starting the unit and allowing removal hinder no holder of a reservation (SBC-3, 4.17).
    #[inline]
    pub(crate) fn access(&self, cdb: &[u8; 16]) -> Access {
        match cdb[0] {
            START_STOP_UNIT if cdb[4] & 0xf1 == 0x01 => Free,
            PREVENT_ALLOW if cdb[4] & 0x03 == 0 => Free,
            _ => self.access,
        }
    }

    #[inline]
    pub(crate) fn decode(&self, request: &Request<'_>) -> Decoded {
        const ACA_OR_LINK: u8 = 0x05;
        let control = self.usage.len() - 1;
        require(request.cdb[control] & ACA_OR_LINK == 0, control as u8)?;
        (self.decode)(request)
    }
}

/// REPORT SUPPORTED OPERATION CODES (SPC-4, 6.35).
pub(super) fn report(cdb: &[u8; 16], disk: &DiskInfo, reply: &mut Reply<'_>) -> Result<(), Sense> {
    const UNSUPPORTED: u8 = 1;
    const SUPPORTED: u8 = 3;
    /// It has only its length, as no timeout is promised.
    const TIMEOUTS: [u8; 12] = [0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (has_timeouts, option, opcode) = (cdb[2] >> 7, cdb[2] & 7, cdb[3]);
    let timeouts = if has_timeouts == 1 { &TIMEOUTS[..] } else { &[] };
    if option == 0 {
        reply.counted(4, |reply| {
            for entry in COMMANDS.iter().filter(|it| it.is_offered(disk)) {
                let flags = has_timeouts << 1 | u8::from(entry.action().is_some());
                reply.bytes(&[entry.usage[0], 0]).number(2, entry.action().unwrap_or(0));
                reply.bytes(&[0, flags]).number(2, entry.usage.len() as u64).bytes(timeouts);
            }
        });
        return Ok(());
    }
    let action = number(&cdb[4..6]);
    let entry = Entry::lookup(disk, opcode, action);
    let has_no_actions = entry.is_some() && !has_service_actions(opcode);
    let is_valid = match option {
        1 => !has_service_actions(opcode),
        2 => !has_no_actions,
        other => other == 3,
    };
    require(is_valid, 2)?;
    match entry.filter(|_| !(option == 3 && has_no_actions && action != 0)) {
        Some(entry) => {
            reply.bytes(&[0, has_timeouts << 7 | SUPPORTED]).number(2, entry.usage.len() as u64);
            reply.bytes(entry.usage).bytes(timeouts)
        }
        None => reply.bytes(&[0, UNSUPPORTED, 0, 0]),
    };
    Ok(())
}
