//! A guest and a peer that do things at random: mostly right, so that they get deep into the card.
//!
//! An [`Input`] decides each move: seeded bytes in the model's tests, or the fuzzer's.

use std::time::Duration;

use bareib_connectx::{Bar, Fault, Profile};
use bareib_fabric::Adapter;
use bareib_infiniband::wire::mad::{AttributeId, Class, Method};
use bareib_infiniband::wire::packet::{Opcode, Packet, Reth};
use bareib_infiniband::wire::smp::Smp;
use bareib_infiniband::{Lid, Qpn};

use crate::card::*;
use crate::input::Input;

pub struct Guest {
    pub host: Host,
    pub random: Input,
    qps: Vec<Qp>,
    contexts: Vec<(u16, u32, Bytes)>,
    /// The rings, records and buffers.
    pub memory: std::ops::Range<u64>,
    data: u64,
    page_list: u64,
}

impl Guest {
    pub fn new(mut random: Input) -> Self {
        let names: Vec<_> = Profile::names().filter(|name| !name.starts_with("ethernet")).collect();
        let mut host = Host::started(profile(names[random.usize(..names.len())]));
        host.activate(PORT, LID);
        let (record, _) = host.create_srq();
        host.store(record, &7_u32.to_be_bytes());
        let own = host
            .plan(QP + 2, RC)
            .for_rdma()
            .with(0x14, &(QP + 2).to_be_bytes())
            .with(0x1e, &LID.0.to_be_bytes());
        let shared = host.plan(QP + 3, RC).for_rdma().with(0xac, &(1 << 24 | SRQ).to_be_bytes());
        let qps = vec![
            host.rdma_qp(QP),
            host.qp(QP + 1, UD),
            host.bring_up(own),
            host.bring_up(shared),
            host.qp(SPECIAL_QPS, MLX),
            host.qp(SPECIAL_QPS + 2, MLX),
        ];
        let ((_, ring), data) = (host.plan_ring(3), host.allocate(16384));
        let mtt = host.translate(data, 16384);
        let ((open, _), page_list) = (host.plan_region(EXPOSED, 8192), host.allocate(64));
        host.store(page_list, &(data | 1).to_be_bytes().repeat(4));
        let free = free_region(EXPOSED + 1, host.translate(data, 16384));
        host.succeed(0x0d, EXPOSED, &open);
        host.succeed(0x0d, EXPOSED + 1, &free);
        let contexts = vec![
            (0x0d, EXPOSED, open),
            (0x0d, EXPOSED + 1, free),
            (0x07, 0, init_hca()),
            (
                0x0d,
                MPT + 1,
                region(MPT + 1, 0xd00).qword(0x10, data).qword(0x2c, mtt).dword(0x38, 12),
            ),
            (0x11, 1, bytes().qword(0, mtt).qword(16, data | 1)),
            (0x13, EQ + 1, ring.clone()),
            (0x16, CQ + 1, ring),
            (
                0x35,
                SRQ + 1,
                bytes().dword(0, 3 << 24).qword(0x10, mtt).dword(0x18, PD).qword(0x28, record),
            ),
            (0x26, 1, group_entry(group(1), 2, &[QP + 1, QP])),
            (0x0c, 1, bytes().dword(0, 3 << 21 | 5 << 12 | 2 << 4)),
            (0xffa, 1, bytes().qword(0, table(20)).qword(8, RAM + (31 << 20))),
        ];
        Self {
            memory: host.events.ring..host.next_free,
            host,
            random,
            qps,
            contexts,
            data,
            page_list,
        }
    }

    /// Now and then, spoils a few fields with values from the edges of their ranges.
    pub fn spoil(&mut self, mut bytes: Bytes) -> Bytes {
        while !bytes.0.is_empty() && self.random.u8(..3) == 0 {
            let start = self.random.usize(..bytes.0.len());
            let (value, width) =
                ([0, 0xff, self.random.u8(..)][self.random.usize(..3)], 1 << self.random.u8(..4));
            bytes.0.iter_mut().skip(start).take(width).for_each(|byte| *byte = value);
        }
        bytes
    }

    fn command(&mut self, opcode: u16, modifier: u32, input: Bytes) {
        let input = self.spoil(input);
        self.host.store(INBOX, &[0; 0x200]);
        self.host.store(INBOX, &input.0);
        let mut arguments = bytes().qword(0, INBOX).dword(8, modifier).dword(12, opcode.into());
        if self.random.u8(..4) == 0 {
            arguments = self.spoil(arguments);
        }
        let input = u64::from(arguments.get(0)) << 32 | u64::from(arguments.get(4));
        self.host.toggle = self.host.read(HCR + 0x18) & 1 << 21 != 0;
        self.host.post(arguments.get(12) & 0x40_ffff, input, arguments.get(8));
        self.host.now += self.host.card.profile().command_time * 200;
    }

    fn smp(&mut self) -> Bytes {
        let attribute = AttributeId(self.random.u16(0x10..0x19));
        let mut smp = Smp::new(Method(self.random.u8(1..3)), attribute, self.random.u32(..2));
        smp.class = [Class::SUBNET_DIRECTED, Class::SUBNET_LID_ROUTED][self.random.usize(..2)];
        smp.data[17] = LID.0 as u8;
        self.spoil(bytes().put(0, &smp.to_bytes()))
    }

    fn buffer(&mut self) -> Bytes {
        let length = [0, 256, 288, self.random.usize(..5000)][self.random.usize(..4)];
        segment(length, key(MPT + u32::from(self.random.u8(..8) == 0)), self.data)
    }

    /// Of the region that is open from the start, or of the one for fast registration.
    fn remote_key(&mut self) -> u32 {
        key(EXPOSED + u32::from(self.random.u8(..4) == 0))
    }

    fn rdma_request(&mut self, data: &Bytes) -> (u32, Bytes) {
        let (variant, fast_key) = (self.random.u32(..2), key(EXPOSED + 1));
        match self.random.u8(..8) {
            0 | 1 => (work::WRITE + variant, remote(0, data).dword(16, self.remote_key())),
            2 | 3 => (work::READ, remote(0, data).dword(16, self.remote_key())),
            4 => (work::COMPARE_SWAP + variant, atomically(8, [1, 0], self.data)),
            5 => (work::REGISTER, registration(fast_key, self.page_list, 8192)),
            6 => (work::INVALIDATE, invalidation(fast_key)),
            _ => (work::SEND_INVALIDATE, reliable(data).dword(4, fast_key)),
        }
    }

    /// A packet of an RDMA request or of its response.
    fn rdma_packet(&mut self, packets: u32) -> Packet<'static> {
        let length = [0, 8, 256, 1024, 2048, 5000][self.random.usize(..6)];
        let reth = Reth { key: self.remote_key(), ..exposed(0, length as u32) };
        let payload = &[7; 1024][..length.min(1024)];
        let opcode = Opcode(self.random.u8(0x06..0x18));
        let plain = packet(opcode, QP, psn(packets), payload);
        let packet = match opcode.0 {
            0x06 | 0x0a | 0x0b => naming(opcode, packets, reth, payload),
            0x0c | 0x15 => read_request(packets, reth),
            0x0d..=0x12 => response(opcode, packets, payload),
            0x13 | 0x14 => Packet { bth: plain.bth, ..fetch_add(packets, reth, 1) },
            0x16 | 0x17 => Packet { invalidated_key: Some(reth.key), ..plain },
            _ => plain,
        };
        Packet { immediate: matches!(opcode.0, 0x09 | 0x0b).then_some(1), ..packet }
    }

    fn post_send(&mut self, index: usize) {
        let data = self.buffer();
        let send = work::SEND + self.random.u32(..2);
        let (opcode, body) = match index {
            1 if self.random.bool() => (send, multicast(Lid::FIRST_MULTICAST, group(1), &data)),
            1 => (send, unreliable([LID, PEER][self.random.usize(..2)], QP + 1, &data)),
            0 | 2 | 3 if self.random.bool() => self.rdma_request(&data),
            _ => (send, reliable(&data)),
        };
        let body = self.spoil(body);
        self.host.queue_send(&mut self.qps[index], opcode, &body);
        self.host.ring_send(&self.qps[index]);
    }

    fn arrive(&mut self, qpn: u32) {
        let packets = self.random.u32(..6) >> self.random.u8(..3);
        let (psn, smp) = (psn(packets), self.smp());
        let mut packet = match self.random.u8(..6) {
            0 => {
                acknowledgement([0x1f, 0x21, 0x60, self.random.u8(..)][self.random.usize(..4)], psn)
            }
            1 => packet(Opcode([0, 1, 2, 4][self.random.usize(..4)]), qpn, psn, &[7; 1024]),
            2 => datagram(qpn, &smp.0),
            3 => datagram(0, &smp.0),
            _ => {
                let mut packet = self.rdma_packet(packets);
                packet.bth.destination = Qpn(qpn);
                packet
            }
        };
        packet.lrh.virtual_lane = if packet.bth.destination.0 == 0 { 15 } else { 0 };
        let mut wire = Vec::new();
        packet.emit(&mut wire);
        let wire = self.spoil(Bytes(wire));
        for _ in 0..=u8::from(self.random.u8(..8) == 0) {
            self.host.card.receive(self.host.now, PORT, &wire.0);
        }
    }

    fn touch_registers(&mut self) {
        let places = [
            0,
            0x1f020,
            0x7c7f8,
            0x7d008,
            HCR,
            0xf03f8,
            u64::from(PAGE) * 4096 + 0x10,
            7 * 4096 + 0x800,
            (1 << 20) - 16,
            (8 << 20) - 16,
            u64::MAX - 31,
        ];
        let offset = places[self.random.usize(..places.len())] + self.random.u64(..8) * 4;
        let mut value = self.spoil(bytes().dword(0, 1 << 28 | 2 << 24 | CQ).dword(4, 0)).0;
        value.resize([0, 1, 4, 4, 8, 8, 16][self.random.usize(..7)], 0);
        let (card, now, bar) =
            (&mut self.host.card, self.host.now, Bar::ALL[self.random.usize(..2)]);
        match self.random.u8(..20) {
            0 => card.write_config(now, offset.saturating_add(0x20), &value),
            1 => card.read_config(now, offset, &mut value),
            2..6 => card.read_bar(now, bar, offset, &mut value),
            _ => card.write_bar(now, bar, offset, &value),
        }
    }

    pub fn step(&mut self) {
        let index = self.random.usize(..self.qps.len());
        let number = self.qps[index].number;
        match self.random.u16(..1000) {
            0..250 => self.post_send(index),
            250..400 => {
                let list = self.buffer();
                let list = self.spoil(list);
                self.host.post_scatter(&mut self.qps[index], &list);
            }
            400..650 => self.arrive(number),
            650..750 => self.touch_registers(),
            750..830 => {
                let qp = &mut self.qps[index];
                (qp.sends, qp.receives) = (0, 0);
                self.host.store(qp.ring, &[0xff; 8192]);
                self.host.store(qp.record, &[0; 4]);
                for opcode in [0x21, 0x19, 0x1a, 0x1b] {
                    self.command(opcode, number, self.qps[index].mailbox(0));
                }
            }
            830..880 => {
                let (opcode, modifier, input) =
                    self.contexts[self.random.usize(..self.contexts.len())].clone();
                // The command that destroys each kind of object.
                let undo = [(0x0d, 0x0f), (0x13, 0x14), (0x16, 0x17), (0x35, 0x36)];
                if let Some(&(_, destroy)) = undo.iter().find(|pair| pair.0 == opcode) {
                    self.command(destroy, modifier, bytes());
                }
                self.command(opcode, modifier, input);
            }
            880..910 => {
                let opcode = [self.random.u16(0x0b..0x44), self.random.u16(0xff6..0x1000)]
                    [usize::from(self.random.u8(..8) == 0)];
                self.command(opcode, number, self.qps[index].mailbox(0x7e));
            }
            910..920 => {
                let smp = self.smp();
                self.command(0x24, 1, smp);
            }
            920..950 => {
                let address = [
                    self.random.u64(self.memory.clone()),
                    self.host.mtt + self.random.u64(8192..8600),
                ][usize::from(self.random.u8(..8) == 0)];
                self.host.store(address, &[self.random.u8(..); 4]);
            }
            950..960 => {
                let faults = [
                    Fault::StallSending,
                    Fault::ResumeSending,
                    Fault::ResumeSending,
                    Fault::LatePayloads,
                    Fault::DatagramSendError,
                ];
                self.host.card.inject(faults[self.random.usize(..faults.len())]);
            }
            _ => {
                (0..1024).map_while(|_| self.host.next_completion()).for_each(drop);
                (0..256).map_while(|_| self.host.next_event()).for_each(drop);
            }
        }
        self.host.now += Duration::from_micros(self.random.u64(..2000));
        for _ in 0..self.random.usize(..10) {
            self.host.card.transmit(self.host.now, &mut Vec::new());
        }
    }
}
