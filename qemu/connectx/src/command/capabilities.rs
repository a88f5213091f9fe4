//! What the firmware says about itself. It advertises only what the model implements.

use bareib_infiniband::Mtu;
use bareib_infiniband::verbs::LinkLayer;

use super::init_hca::InitHca;
use crate::Bus;
use crate::device::Device;
use crate::flow::FLOW_COUNTERS;
use crate::hcr::Command;
use crate::icm::Table;
use crate::offload::large_send::LOG_MAX_LARGE_SEND_BYTES;
use crate::port::{GUIDS, PKEYS};
use crate::queue::cq_eq;
use crate::queue::receive::MAX_RECEIVE_WQE_BYTES;
use crate::queue::send::MAX_SEND_WQE_BYTES;
use crate::registers::{CLEAR_INTERRUPT, ERROR_BUFFER, ERROR_BUFFER_DWORDS};
use crate::violation::{Checked, require};

pub(super) const MAX_ICM_BYTES: u64 = 1 << 40;
/// The first half of BAR 2.
pub(crate) const LOG_DOORBELL_PAGES: u8 = 10;
pub(super) const MAX_LOG_WQES: u8 = 14;
pub(crate) const MAX_LOG_MESSAGE_BYTES: u8 = 30;

/// RC, UC, UD, SRQs, the two key violation counters, memory windows, atomics, the port check of
/// address vectors, multicast.
const FLAGS: u64 = 0b111 | 1 << 6 | 1 << 8 | 1 << 9 | 1 << 16 | 1 << 18 | 1 << 20 | 1 << 21;
/// IPoIB checksums, and LSO headers that pass 64 bytes.
const OFFLOAD_FLAGS: u64 = 1 << 7 | 1 << 15;
const FLAG_MIXED_PORT_TYPES: u64 = 1 << 12;
const FLAG_PORT_MANAGEMENT_EVENTS: u64 = 1 << 59;
/// Mixed port types, both halves of B0 steering, flow counters, sensing, 64-byte EQEs and CQEs.
const FULL_FLAGS: u64 = 1 << 12 | 1 << 41 | 1 << 42 | 1 << 48 | 1 << 55 | 1 << 61 | 1 << 62;
/// Windows of type 2B, local and remote invalidation, windows of type 2, fast registration.
const MEMORY_FLAGS: u32 = 1 << 1 | 1 << 6 | 1 << 7 | 1 << 9 | 1 << 11;
/// What firmware with system EQs has for all functions, and gives to ours.
pub(super) const SYSTEM_EQS: u16 = 1024;
pub(super) const LOG_FUNCTION_EQS: u8 = 7;
const FLAG_RESERVED_LKEY: u32 = 1 << 10;
const BOARD_ID: [u8; 16] = *b"BAREIB_MODEL\0\0\0\0";

pub(super) fn max_log_entries(table: Table) -> u8 {
    match table {
        Table::Eq | Table::EqControl => 9,
        Table::Srq | Table::SrqControl => 23,
        Table::Multicast => 17,
        _ => 24,
    }
}

/// An output mailbox that is being filled.
struct Output([u8; 0x100]);

impl Output {
    fn new() -> Self {
        Self([0; _])
    }

    fn put<const N: usize>(&mut self, offset: usize, field: [u8; N]) {
        self.0[offset..][..N].copy_from_slice(&field);
    }

    fn put_bytes(&mut self, fields: &[(usize, u8)]) {
        fields.iter().for_each(|&(offset, value)| self.0[offset] = value);
    }
}

impl<B: Bus> Device<B> {
    pub(super) fn query_firmware(&mut self, command: &Command) -> Checked {
        let [major, minor, subminor] = self.profile.firmware_version;
        let mut output = Output::new();
        output.put(0x00, self.profile.firmware_pages.to_be_bytes());
        output.put(0x02, major.to_be_bytes());
        output.put(0x04, subminor.to_be_bytes());
        output.put(0x06, minor.to_be_bytes());
        output.put_bytes(&[
            (0x0b, 3), // command interface revision
            (0x0f, 4), // log commands in flight
        ]);
        output.put(0x20, CLEAR_INTERRUPT.to_be_bytes());
        output.put(0x30, ERROR_BUFFER.to_be_bytes());
        output.put(0x38, ERROR_BUFFER_DWORDS.to_be_bytes());
        self.write_output(command, &output.0)
    }

    pub(super) fn query_capabilities(&mut self, command: &Command) -> Checked {
        let reserved = self.profile.reserved;
        let mut output = Output::new();
        output.put_bytes(&[
            (0x10, MAX_LOG_WQES), // in an SRQ
            (0x11, MAX_LOG_WQES), // in a QP
            (0x12, reserved.log_qps & 0xf),
            (0x13, max_log_entries(Table::Qp)),
            (0x14, reserved.log_srqs << 4),
            (0x15, max_log_entries(Table::Srq)),
            (0x19, cq_eq::MAX_LOG_ENTRIES), // in a CQ
            (0x1a, reserved.log_cqs & 0xf),
            (0x1b, max_log_entries(Table::Cq)),
            (0x1c, cq_eq::MAX_LOG_ENTRIES), // in an EQ
            (0x1d, max_log_entries(Table::Mpt)),
            (0x1e, reserved.log_eqs & 0xf),
            (0x1f, self.profile.log_eqs.min(max_log_entries(Table::Eq))),
            (0x20, reserved.log_mtts << 4),
            (0x21, 64), // log bytes in a region
            (0x22, reserved.log_mpts & 0xf),
            (0x23, 32), // log MTT entries
            (0x29, 7),  // log reads that a QP may start
            (0x2b, 7),  // log reads that it may serve
            (0x35, 15), // ACK delay
            (0x37, self.ports.len() as u8),
            (0x38, MAX_LOG_MESSAGE_BYTES),
            (0x48, reserved.uars << 4),
            (0x49, LOG_DOORBELL_PAGES + 12 - 20), // log MiB of UAR pages
            (0x4b, 12),                           // log bytes in the smallest page
            (0x51, (MAX_SEND_WQE_BYTES / 16 - 1) as u8),
            (0x55, (MAX_RECEIVE_WQE_BYTES / 16) as u8),
            (0x61, 8), // log members of a group
            (0x63, max_log_entries(Table::Multicast)),
            (0x64, reserved.pds << 4),
            (0x65, 23), // log PDs
        ]);
        if self.profile.has_system_eqs {
            output.put(0x26, SYSTEM_EQS.to_be_bytes());
        }
        // Static rates of 2.5 to 40 Gb/s. Emulated cables ignore them.
        output.put(0x3c, 0x1f80_u16.to_be_bytes());
        let events =
            if self.profile.raises_management_events() { FLAG_PORT_MANAGEMENT_EVENTS } else { 0 };
        let full = if self.profile.has_full_features { FULL_FLAGS } else { 0 };
        let offloads = if self.profile.has_offloads() { OFFLOAD_FLAGS } else { 0 };
        let mixed = if self.profile.has_automatic_ports { FLAG_MIXED_PORT_TYPES } else { 0 };
        output.put(0x40, (FLAGS | events | full | offloads | mixed).to_be_bytes());
        if self.profile.has_offloads() {
            output.put(0x2d, [LOG_MAX_LARGE_SEND_BYTES]);
        }
        if self.profile.has_full_features {
            output.put_bytes(&[
                (0x4c, 0x80), // BlueFlame
                (0x4d, 9),    // log bytes in one of its registers
                (0x4e, 3),    // log registers on a page
                (0x4f, LOG_DOORBELL_PAGES),
                (0xb3, 1), // MAD_DEMUX
            ]);
            output.put(0x68, FLOW_COUNTERS.to_be_bytes());
        }
        output.put(0x52, (MAX_SEND_WQE_BYTES as u16).to_be_bytes());
        output.put(0x56, (MAX_RECEIVE_WQE_BYTES as u16).to_be_bytes());
        output.put(0x80, Table::Replies.entry_bytes().to_be_bytes());
        let tables = [
            Table::Qp,
            Table::Auxiliary,
            Table::AlternatePath,
            Table::Eq,
            Table::Cq,
            Table::Srq,
            Table::QpControl,
            Table::Mtt,
            Table::Mpt,
        ];
        for (offset, table) in (0x82..).step_by(2).zip(tables) {
            output.put(offset, table.entry_bytes().to_be_bytes());
        }
        let reserved_key = self.profile.reserved_lkey;
        let memory_flags = MEMORY_FLAGS | reserved_key.map_or(0, |_| FLAG_RESERVED_LKEY);
        output.put(0x94, memory_flags.to_be_bytes());
        output.put(0x98, reserved_key.unwrap_or(0).to_be_bytes());
        output.put(0xa0, MAX_ICM_BYTES.to_be_bytes());
        self.write_output(command, &output.0)
    }

    pub(super) fn query_function(&mut self, command: &Command) -> Checked {
        require!(self.profile.has_system_eqs, CommandOpcode, "system EQs are not offered");
        let function = command.modifier;
        require!(function == 0, CommandParameter, "there is no function {function}");
        let mut output = Output::new();
        output.put(0x04, self.profile.reserved_eqs().to_be_bytes());
        output.put(0x06, (1_u16 << LOG_FUNCTION_EQS).to_be_bytes());
        output.put(0x0b, [self.profile.reserved.uars & 0xf]);
        self.write_output(command, &output.0)
    }

    pub(super) fn query_adapter(&mut self, command: &Command) -> Checked {
        let mut output = Output::new();
        // The vendor data is a string with the bytes of each dword reversed.
        for (offset, dword) in (0xf0..).step_by(4).zip(BOARD_ID.as_chunks().0) {
            output.put(offset, u32::from_le_bytes(*dword).to_be_bytes());
        }
        self.write_output(command, &output.0)
    }

    pub(super) fn query_port(&mut self, command: &Command) -> Checked {
        let port = &self.ports[self.named_port(command.modifier)?];
        // The supported protocol, and whether Ethernet is the one suggested.
        let protocols = match port.link_layer {
            LinkLayer::InfiniBand if self.profile.has_automatic_ports => 0x1b,
            LinkLayer::InfiniBand => 0x01,
            _ => 0x0a,
        };
        // Both protocols, and sensing by default.
        let sensing = if self.profile.has_full_features { 0x13 } else { 0 };
        let mut output = Output::new();
        output.put_bytes(&[
            (0x00, protocols | sensing | u8::from(port.is_link_up()) << 7),
            (0x01, Mtu::BYTES_4096.0),
            (0x06, port.info.width_supported),
            (0x07, (GUIDS.ilog2() << 4 | PKEYS.ilog2()) as u8),
            (0x0a, 0x77), // log VLANs and log MAC addresses
            (0x0b, 8),    // data lanes
        ]);
        output.put(0x02, 9600_u16.to_be_bytes()); // Ethernet MTU
        let guid = port.guids[0].0;
        output.put(0x10, (guid >> 40 << 24 | guid & 0xff_ffff).to_be_bytes()); // MAC address
        self.write_output(command, &output.0[..0x40])
    }

    pub(super) fn query_hca(&mut self, command: &Command) -> Checked {
        self.write_output(command, &InitHca { clock_mhz: 427, ..self.firmware.settings }.to_bytes())
    }

    /// Variant 0 sets a page size that the model has no use for, and 2 reads a port's GUID.
    pub(super) fn static_configuration(&mut self, command: &Command) -> Checked {
        if command.variant == 0 {
            return self.read_input::<0x100>(command).map(drop);
        }
        require!(
            command.variant == 2,
            CommandParameter,
            "variant {} is not offered",
            command.variant
        );
        let guid = self.ports[self.named_port(command.modifier >> 8 & 0xff)?].guids[0].0;
        let mut output = Output::new();
        output.put(0x14, ((guid >> 32) as u32).to_be_bytes());
        output.put(0x1c, (guid as u32).to_be_bytes());
        self.write_output(command, &output.0)
    }
}
