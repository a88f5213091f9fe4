//! The key-value example beside stock Redis, as `redis-benchmark` loads them.

use super::rig::{Pair, Rig, Sample};
use super::workloads::{Workload, serve};
use crate::error::Result;

/// It is a folder only if this command was built from a clone that is still there.
pub(super) const EXAMPLE: &str = concat!(env!("BAREIB_SOURCE"), "/examples/kv");
pub(super) const SETTINGS: &str = "allow=192.168.77.0/24 export.kv=nvme0";
const REQUESTS_PER_SECOND: u32 = 2500;

/// The server's CPU time for each request of one of the program's tests, with its usual 50 clients.
pub(super) struct Requests {
    pub(super) test: &'static str,
}

impl Workload for Requests {
    fn unit(&self) -> &'static str {
        "µs"
    }

    fn prepare(&self, rig: &mut Rig, pair: Pair) -> Result<()> {
        // Without snapshots, which would only add to its time.
        serve(rig, pair, "redis-server --protected-mode no --save ''", "-t sport 6379")?;
        // The key that the program reads.
        let script = format!("redis-cli -h {} set key:__rand_int__ xxx", pair.server.address());
        rig.command(pair.client, &script).map(drop)
    }

    fn run(&self, rig: &mut Rig, pair: Pair, seconds: u32, _: u32) -> Result<Sample> {
        let (address, requests) = (pair.server.address(), seconds * REQUESTS_PER_SECOND);
        let command = format!("redis-benchmark -h {address} -n {requests} -t {} --csv", self.test);
        let has_finished = |output: &str| {
            output.contains(&format!("\n\"{}\",", self.test.to_uppercase())).then(|| vec![0.0])
        };
        let before = rig.processor_time(pair.server)?;
        let sample = rig.measure(pair, (&command, seconds), has_finished)?;
        let time = rig.processor_time(pair.server)?.saturating_sub(before);
        Ok(Sample { value: 1e6 * time.as_secs_f64() / f64::from(requests), ..sample })
    }
}
