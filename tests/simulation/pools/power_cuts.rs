//! Power cuts during changes, while a client writes. `POOL_SEEDS=FIRST..END` picks the seeds.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use bareib_drive::{Fault, Opcode, Profile, Status};
use bareib_simulation::nbd::Request;
use bareib_simulation::nvme::number;
use fastrand::Rng;
use serde_json::Value;

use super::{MIB, OVERHEAD_MIB, RECORDS, Site};
use crate::SECOND;

const POOL_MIB: u64 = 8;
const MARK_BYTES: usize = 4096;
const CUTS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
struct Volume {
    mib: u64,
    allow: Option<String>,
}

type Volumes = BTreeMap<String, Volume>;

struct Run {
    site: Site,
    random: Rng,
    volumes: Volumes,
    uuids: BTreeMap<String, Value>,
    /// For each volume, the byte that fills each 4 KiB that a client has written. The rest is zero.
    marks: BTreeMap<String, BTreeMap<u64, u8>>,
}

/// A write that may or may not have happened.
type Doubt = Option<(u64, u8)>;

impl Run {
    /// A command, the volume that it is about, and what there is after it.
    fn some_change(&mut self) -> (String, String, Volumes) {
        let (name, mut after) = (self.random.char('a'..='d').to_string(), self.volumes.clone());
        let command = match (after.get_mut(&name), self.random.u8(..4)) {
            (None, _) => {
                let mib = self.random.u64(1..=2);
                after.insert(name.clone(), Volume { mib, allow: None });
                format!("volume create p/{name} {mib}M")
            }
            (Some(_), 0) => {
                after.remove(&name);
                format!("volume delete {name} --force")
            }
            (Some(volume), 1) => {
                // So long that the records take several blocks.
                let others: String = (0..60)
                    .map(|_| format!(",fd00:aaaa:bbbb::{:x}", self.random.u16(1..)))
                    .collect();
                format!(
                    "volume set {name} allow={}",
                    volume.allow.insert(format!("10.0.0.2{others}"))
                )
            }
            (Some(volume), _) => {
                volume.mib += 1;
                format!("volume grow {name} {}M", volume.mib)
            }
        };
        (command, name, after)
    }

    fn some_mark(&mut self, name: &str) -> (u64, u8) {
        let last = self.volumes[name].mib * MIB / MARK_BYTES as u64 - 1;
        let unit = [0, last, self.random.u64(..=last)][self.random.usize(..3)];
        (unit * MARK_BYTES as u64, self.random.u8(1..))
    }

    fn adopt(&mut self, volumes: Volumes) {
        self.marks.retain(|name, _| volumes.contains_key(name));
        self.uuids.retain(|name, _| volumes.contains_key(name));
        self.volumes = volumes;
    }

    fn change_and_write(&mut self) {
        let (command, name, after) = self.some_change();
        match self.site.world.command(self.site.store, &command) {
            (0, _) => self.adopt(after),
            (_, refusal) => assert!(refusal.contains(" free"), "{command}: {refusal}"),
        }
        for _ in 0..3 * usize::from(self.volumes.contains_key(&name)) {
            let (offset, byte) = self.some_mark(&name);
            self.site.write(&name, offset, &[byte; MARK_BYTES]);
            self.marks.entry(name.clone()).or_default().insert(offset, byte);
        }
    }

    /// Returns whether the change was found made, although it had not been acknowledged.
    fn cut_during_a_change(&mut self) -> Option<bool> {
        let (command, name, after) = self.some_change();
        let mut client = self.volumes.contains_key(&name).then(|| self.site.nbd(&name).unwrap());
        let (store, mut doubt): (_, Doubt) = (self.site.store, None);
        let acknowledgements =
            |site: &Site| site.world[store].transcript().matches(", by the console").count();
        let failures = |site: &Site| site.world[store].transcript().matches("failed: ").count();
        let before = acknowledgements(&self.site) - failures(&self.site);
        let headers = |site: &Site| RECORDS.map(|offset| site.contents(offset, 4096));
        let old_headers = headers(&self.site);
        self.site.world[store].type_bytes(format!("{command}\r").as_bytes());

        // Saving is the shortest part of a change, so most cuts wait for it to begin.
        let awaits_saving = self.random.u8(..4) > 0;
        let mut rounds_left =
            self.random.u32(..1 << self.random.clone().u8(..if awaits_saving { 7 } else { 11 }));
        let (mut fails, deadline) = (self.random.u8(..8) == 0, self.site.world.now() + 2 * SECOND);
        // Enough to last through a move, and no more for a change that is refused.
        let mut writes = 0..40;
        while self.site.world.now() < deadline {
            if !awaits_saving || headers(&self.site) != old_headers {
                let Some(left) = rounds_left.checked_sub(1) else { break };
                rounds_left = left;
                if std::mem::take(&mut fails) {
                    let fault = Fault::Fail(Opcode::WRITE, Status::WRITE_FAULT);
                    self.site.world[store].machine.drive(0).inject(fault);
                }
            }
            if let Some(writer) = &mut client {
                if doubt.is_none() && writes.next().is_some() {
                    let (offset, byte) = *doubt.insert(self.some_mark(&name));
                    writer.submit(&Request::write(offset, &[byte; MARK_BYTES]));
                }
                _ = writer.pump(&mut self.site.world);
                if writer.next_reply().is_some_and(|reply| reply.result.is_ok()) {
                    self.marks.entry(name.clone()).or_default().extend(doubt.take());
                }
            }
            let mut is_second = false;
            self.site.world.run_until(SECOND, |_| std::mem::replace(&mut is_second, true));
        }
        let is_acknowledged = acknowledgements(&self.site) - failures(&self.site) > before;
        client.into_iter().for_each(|it| it.abort(&mut self.site.world));
        self.site.world[store].machine.drive(0).repair();
        self.site.cut_power();

        let found = self.listed();
        assert!(
            found == after || (found == self.volumes && !is_acknowledged),
            "{command}: {found:?}"
        );
        let is_made = found == after;
        self.adopt(found);
        self.check_blocks(&name, doubt);
        (!is_acknowledged).then_some(is_made)
    }

    fn listed(&mut self) -> Volumes {
        let read = |it: Value| {
            let name = it["name"].as_str().unwrap().to_owned();
            assert_eq!(it["up"], true, "{it}");
            assert_eq!(*self.uuids.entry(name.clone()).or_insert(it["uuid"].clone()), it["uuid"]);
            let allow = it["settings"]["allow"].as_str().map(String::from);
            (name, Volume { mib: it["size_bytes"].as_u64().unwrap() / MIB, allow })
        };
        assert_eq!(self.site.list("pool list")[0]["up"], true);
        self.site.list("volume list").into_iter().map(read).collect()
    }

    /// Reads each volume by way of the GPT, as another system would.
    fn check_blocks(&mut self, written: &str, doubt: Doubt) {
        let block_bytes = self.site.namespace.block_bytes as u64;
        let entries = self.site.contents(2 * block_bytes, 256 * 128);
        let backup = (POOL_MIB + OVERHEAD_MIB) * MIB - block_bytes - 256 * 128;
        assert!(entries == self.site.contents(backup, 256 * 128));
        let used: Vec<_> = entries.chunks(128).skip(1).filter(|it| it[..16] != [0; 16]).collect();
        assert_eq!(used.len(), self.volumes.len());
        for entry in used {
            let (name, first) = (char::from(entry[56]).to_string(), number(&entry[32..40]));
            let bytes = (number(&entry[40..48]) + 1 - first) * block_bytes;
            assert_eq!(bytes, self.volumes[&name].mib * MIB);
            let data = self.site.contents(first * block_bytes, bytes);
            let marks = self.marks.entry(name.clone()).or_default();
            for (offset, unit) in (0..).step_by(MARK_BYTES).zip(data.chunks(MARK_BYTES)) {
                let due = marks.get(&offset).copied().unwrap_or(0);
                match doubt.filter(|it| name == written && it.0 == offset) {
                    None => assert!(unit == [due; MARK_BYTES], "{name} at {offset}"),
                    Some((_, byte)) => {
                        assert!(
                            unit.iter().all(|it| [due, byte].contains(it)),
                            "{name} at {offset}"
                        );
                        self.site.write(&name, offset, &[due; MARK_BYTES]);
                    }
                }
            }
        }
    }
}

fn run(seed: u64) -> Vec<bool> {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    let profile = Profile::random(&mut random, (POOL_MIB + OVERHEAD_MIB) * MIB);
    let mut site = Site::on(profile, ["", "fua=flush"][random.usize(..2)]);
    site.world[site.store].type_bytes(b"pool init p --force\r");
    site.world.run_for(SECOND / random.u32(50..50_000));
    site.cut_power();
    site.ok("pool init p --force");
    let (volumes, uuids, marks) = Default::default();
    let mut run = Run { site, random, volumes, uuids, marks };
    let cut = |_| {
        (0..run.random.usize(..4)).for_each(|_| run.change_and_write());
        run.cut_during_a_change()
    };
    (0..CUTS).filter_map(cut).collect()
}

#[test]
fn a_power_cut_leaves_the_old_state_or_the_new_and_every_volume_its_own_blocks() {
    let seeds = std::env::var("POOL_SEEDS").map_or(0..100, |text| {
        let (first, end) = text.split_once("..").expect("POOL_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let outcomes: Vec<_> = seeds.map(|seed| (seed, catch_unwind(|| run(seed)).ok())).collect();
    let failed: Vec<_> = outcomes.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
    assert!(failed.is_empty(), "{} of {} seeds failed: {failed:?}", failed.len(), outcomes.len());
    let cuts: Vec<_> = outcomes.iter().flat_map(|it| it.1.iter().flatten()).collect();
    let made = cuts.iter().filter(|is_made| ***is_made).count();
    println!("of {} changes that were cut short, {made} were made", cuts.len());
    assert!(made.min(cuts.len() - made) >= outcomes.len() / 4, "the cuts miss the changes");
}
