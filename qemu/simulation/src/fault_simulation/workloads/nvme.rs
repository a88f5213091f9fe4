//! The disk workload's clients for NVMe. Like Linux, they give up on a target that falls silent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use bareib_platform::Instant;

use super::blocks::{AREA_BYTES, Answers, DiskClient};
use crate::ledger::{Errand, nvme_answer};
use crate::nvme::{Command, Controller, Error, TcpTerms, Terms, Transport};
use crate::rdma::Kit;
use crate::{Host, HostId, World};

const KEEP_ALIVE: Duration = Duration::from_secs(5);
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// The export waits for its drive or has no room, or the controller has just ended.
const PASSING_REFUSALS: [u16; 2] = [0x181, 0x182];

pub(super) struct Association<const IS_RDMA: bool> {
    controller: Controller,
    /// Errands by their numbers: those that wait for the bring-up, and those that are out.
    waiting: Vec<(u64, Command)>,
    out: BTreeMap<(usize, u16), u64>,
    last_number: u64,
    /// When it last had nothing out, or got an answer.
    content_at: Instant,
}

impl<const IS_RDMA: bool> DiskClient for Association<IS_RDMA> {
    const NAME: &str = if IS_RDMA { "NVMe over RDMA" } else { "NVMe over TCP" };
    const TALLY: &str = if IS_RDMA { "nvme_rdma_bytes_checked" } else { "nvme_tcp_bytes_checked" };

    fn open(world: &mut World, from: HostId, address: IpAddr) -> Option<Self> {
        let mut random = fastrand::Rng::with_seed(world.now().as_nanos());
        let tcp = TcpTerms {
            digests: random.u8(..4),
            capsule_bytes: 8192 << random.u8(..4),
            pdu_bytes: 4 * random.usize(100..32768),
        };
        let transport = if IS_RDMA { Transport::Rdma } else { Transport::Tcp(tcp) };
        let terms = Terms {
            queues: random.usize(1..=2),
            keep_alive: KEEP_ALIVE,
            ..Terms::new(address, transport, "data")
        };
        let controller = Controller::dial(world, from, terms)?;
        Some(Self {
            controller,
            waiting: Vec::new(),
            out: BTreeMap::new(),
            last_number: 0,
            content_at: world.now(),
        })
    }

    fn begin(&mut self, errand: &Errand, block_bytes: usize) -> u64 {
        // NBD and iSER have the first two areas of the disk.
        let base = (2 + u64::from(IS_RDMA)) * AREA_BYTES as u64;
        self.last_number += 1;
        self.waiting.push((self.last_number, errand.for_nvme(base, block_bytes)));
        self.last_number
    }

    fn answers(&mut self, world: &mut World) -> (Answers, bool) {
        let Self { controller, waiting, out, .. } = self;
        let mut outcome = controller.pump(world);
        if outcome.is_ok() && controller.is_ready() && !waiting.is_empty() {
            for (number, command) in waiting.drain(..) {
                let queue = number as usize % controller.io.len();
                out.insert((queue, controller.io[queue].submit(command)), number);
            }
            outcome = controller.pump(world);
        }
        if let Err(Error::Refused(status)) = outcome {
            assert!(PASSING_REFUSALS.contains(&status), "refused with {status:#x}");
            return (Vec::new(), false);
        }
        let ended =
            out.keys().filter_map(|&(queue, id)| Some((queue, controller.io[queue].take(id)?)));
        let ended: Vec<_> = ended.collect();
        if !ended.is_empty() || waiting.len() + out.len() == 0 {
            self.content_at = world.now();
        }
        let answers = ended
            .into_iter()
            .map(|(queue, it)| (out.remove(&(queue, it.id)).unwrap(), nvme_answer(it)));
        (answers.collect(), outcome.is_ok() && world.now() < self.content_at + STALL_LIMIT)
    }

    fn abort(self, world: &mut World) {
        self.controller.close(world);
    }

    fn tidy(host: &mut Host) {
        Kit::tidy(host);
    }
}
