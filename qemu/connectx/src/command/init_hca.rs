//! INIT_HCA, by which the driver lays out the tables in ICM and chooses features.

use bareib_infiniband::wire_struct;

use super::capabilities::{LOG_DOORBELL_PAGES, LOG_FUNCTION_EQS, SYSTEM_EQS, max_log_entries};
use super::firmware::Stage;
use crate::device::Device;
use crate::hcr::Command;
use crate::icm::{Extent, Table};
use crate::violation::{Checked, require};
use crate::{Bus, Profile};

/// Each kind of object has this many cMPT entries set aside, whatever the size of its table.
const CONTROL_ENTRIES: u64 = 1 << 24;
/// Device-managed steering, and big-endian hosts.
const FLAGS_NOT_OFFERED: u32 = 1 << 6 | 1 << 1;
const FLAG_CHECKSUMS: u32 = 1 << 3;
const FLAG_COUNTS_FLOWS: u32 = 1 << 4;
/// In place of a number of EQs: the driver takes what QUERY_FUNC gives it.
const USES_SYSTEM_EQS: u8 = 0x1f;

wire_struct! {
    /// The input of INIT_HCA. Bases that share a field with a count are in units of 32 bytes.
    pub(crate) struct InitHca[0x200] {
        version: u8 = (0, 0, 8),
        clock_mhz: u16 = (0x0c, 0, 16),
        flags: u32 = (0x14, 0, 32),
        qp_base: u64 = (0x30, 0, 59),
        log_qps: u8 = (0x37, 3, 5),
        srq_base: u64 = (0x48, 0, 59),
        log_srqs: u8 = (0x4f, 3, 5),
        cq_base: u64 = (0x50, 0, 59),
        log_cqs: u8 = (0x57, 3, 5),
        wide_cqes: bool = (0x58, 1, 1),
        wide_eqes: bool = (0x58, 2, 1),
        alternate_path_base: u64 = (0x60, 0, 64),
        auxiliary_base: u64 = (0x70, 0, 64),
        eq_base: u64 = (0x80, 0, 59),
        log_eqs: u8 = (0x87, 3, 5),
        system_eqs: u16 = (0x8a, 4, 12),
        replies_base: u64 = (0x90, 0, 59),
        log_replies_per_qp: u8 = (0x97, 5, 3),
        multicast_base: u64 = (0xc0, 0, 64),
        log_multicast_entry_bytes: u8 = (0xd3, 3, 5),
        log_multicast_buckets: u8 = (0xd7, 3, 5),
        log_multicast_entries: u8 = (0xdb, 3, 5),
        mpt_base: u64 = (0xf0, 0, 64),
        has_windows: bool = (0xf8, 0, 1),
        log_mpts: u8 = (0xfb, 2, 6),
        mtt_base: u64 = (0x100, 0, 64),
        control_base: u64 = (0x108, 0, 64),
        log_doorbell_pages: u8 = (0x12a, 0, 8),
        log_doorbell_page_size: u8 = (0x12b, 0, 8),
    }
}

impl<B: Bus> Device<B> {
    pub(super) fn init_hca(&mut self, command: &Command) -> Checked {
        let icm_bytes = self.firmware.sized_icm()?;
        let settings = InitHca::from_bytes(&self.read_input(command)?);
        settings.check(&self.profile)?;
        let mut tables = [Extent::default(); _];
        for (extent, table) in tables.iter_mut().zip(Table::ALL) {
            *extent = settings.extent(table, table.reserved_entries(&self.profile.reserved))?;
        }
        lay_out(&mut tables, icm_bytes)?;
        self.audit_firmware(u64::MAX);
        self.memory.icm.open(tables)?;
        self.clear_groups().inspect_err(|_| self.memory.icm.close())?;
        (self.hca.has_wide_eqes, self.hca.has_wide_cqes) = (settings.wide_eqes, settings.wide_cqes);
        if settings.flags & FLAG_COUNTS_FLOWS != 0 {
            self.hca.flows.turn_on();
        }
        self.hca.handles_checksums = settings.flags & FLAG_CHECKSUMS != 0;
        self.hca.has_windows = settings.has_windows;
        self.hca.doorbell_pages = 1 << settings.log_doorbell_pages;
        self.hca.log_multicast_buckets = settings.log_multicast_buckets;
        (self.firmware.stage, self.firmware.settings) = (Stage::Open, settings);
        Ok(())
    }
}

impl InitHca {
    fn check(&self, profile: &Profile) -> Checked {
        let Self { version, flags, log_doorbell_pages, log_multicast_buckets, .. } = *self;
        require!(version == 2, CommandParameter, "the version is {version}, not 2");
        require!(
            flags & FLAGS_NOT_OFFERED == 0,
            CommandParameter,
            "flags {flags:#x} ask for what is not offered"
        );
        require!(
            profile.has_offloads() || flags & FLAG_CHECKSUMS == 0,
            CommandParameter,
            "checksum offload is not offered"
        );
        let wants_more = self.wide_cqes || self.wide_eqes || flags & FLAG_COUNTS_FLOWS != 0;
        require!(
            profile.has_full_features || !wants_more,
            CommandParameter,
            "64-byte EQEs and CQEs and flow counters are not offered"
        );
        let Self { log_eqs, system_eqs, .. } = *self;
        if log_eqs == USES_SYSTEM_EQS {
            let is_offered = profile.has_system_eqs && system_eqs == SYSTEM_EQS;
            require!(is_offered, CommandParameter, "{system_eqs} system EQs are not offered");
        } else {
            require!(log_eqs <= profile.log_eqs, IcmLayout, "the EQ table has 2^{log_eqs} entries");
        }
        require!(self.log_doorbell_page_size == 0, CommandParameter, "UAR pages must be of 4 KiB");
        require!(
            log_doorbell_pages <= LOG_DOORBELL_PAGES,
            CommandParameter,
            "2^{log_doorbell_pages} UAR pages"
        );
        let log_bytes = self.log_multicast_entry_bytes;
        require!(
            (6..=12).contains(&log_bytes),
            CommandParameter,
            "multicast entries of 2^{log_bytes} bytes"
        );
        let fits = log_multicast_buckets <= self.log_multicast_entries.min(16);
        require!(
            fits,
            CommandParameter,
            "2^{log_multicast_buckets} multicast buckets do not fit the table"
        );
        Ok(())
    }

    fn extent(&self, table: Table, reserved_entries: u64) -> Checked<Extent> {
        let mut entry_bytes = u64::from(table.entry_bytes());
        let control =
            |kind: u64| self.control_base.saturating_add(kind * CONTROL_ENTRIES * entry_bytes);
        let log_eqs = if self.log_eqs == USES_SYSTEM_EQS { LOG_FUNCTION_EQS } else { self.log_eqs };
        let (base, log_entries) = match table {
            Table::Qp => (self.qp_base << 5, self.log_qps),
            Table::AlternatePath => (self.alternate_path_base, self.log_qps),
            Table::Auxiliary => (self.auxiliary_base, self.log_qps),
            // A driver that serves no reads needs none.
            Table::Replies if self.replies_base == 0 => return Ok(Extent::default()),
            Table::Replies => (self.replies_base << 5, self.log_qps),
            Table::Srq => (self.srq_base << 5, self.log_srqs),
            Table::Cq => (self.cq_base << 5, self.log_cqs),
            Table::Eq => (self.eq_base << 5, log_eqs),
            Table::Mpt => (self.mpt_base, self.log_mpts),
            // The driver does not say how long this one is: `lay_out` lets it grow.
            Table::Mtt => (self.mtt_base, reserved_entries.ilog2() as u8),
            Table::Multicast => (self.multicast_base, self.log_multicast_entries),
            Table::QpControl => (control(0), self.log_qps),
            Table::SrqControl => (control(1), self.log_srqs),
            Table::CqControl => (control(2), self.log_cqs),
            Table::EqControl => (control(3), log_eqs),
        };
        match table {
            Table::Multicast => entry_bytes = 1 << self.log_multicast_entry_bytes,
            Table::Replies => entry_bytes <<= self.log_replies_per_qp,
            _ => {}
        }
        require!(
            log_entries <= max_log_entries(table),
            IcmLayout,
            "the {table} table has 2^{log_entries} entries"
        );
        let entries = 1 << log_entries;
        require!(
            entries >= reserved_entries,
            IcmLayout,
            "the {table} table is smaller than its reserved range"
        );
        require!(
            base.is_multiple_of(entries * entry_bytes),
            IcmLayout,
            "the {table} table at {base:#x} is not aligned to its size"
        );
        Ok(Extent { base, entry_bytes, entries, reserved_entries })
    }
}

/// Checks that the tables lie apart within ICM, and extends the MTT up to whatever follows it.
fn lay_out(tables: &mut [Extent; Table::ALL.len()], icm_bytes: u64) -> Checked {
    let mut order = Table::ALL.to_vec();
    order.retain(|&table| tables[table as usize].entries > 0);
    order.sort_by_key(|&table| tables[table as usize].base);
    for (position, &table) in order.iter().enumerate() {
        let next = order.get(position + 1);
        let limit = next.map_or(icm_bytes, |&next| tables[next as usize].base);
        let extent = &mut tables[table as usize];
        let obstacle = next.map_or("the end of ICM".to_owned(), |next| format!("the {next} table"));
        require!(extent.end() <= limit, IcmLayout, "the {table} table runs into {obstacle}");
        if table == Table::Mtt {
            extent.entries = (limit - extent.base) / extent.entry_bytes;
        }
    }
    Ok(())
}
