//! What a benchmark needs beyond steps: CPU times, and boots with other settings.

use std::time::{Duration, Instant};

use super::{Session, ready_timeout};
use crate::error::{Error, Result};
use crate::guest::Guest;
use crate::host::process::cpu_time;
use crate::scenario::{Command, Node};
use crate::subnet::Boot;
use crate::text::last_lines;

impl Session<'_> {
    /// What a node's QEMU has used.
    pub(crate) fn guest_cpu_time(&self, node: usize) -> Result<Duration> {
        cpu_time(self.guests[node].process_id(), "")
    }

    /// Reads what a node's own CPUs have used, without the threads that emulate its drives. It can
    /// be called during a step.
    pub(crate) fn processor_meter(&self, node: usize) -> impl Fn() -> Result<Duration> + use<> {
        let id = self.guests[node].process_id();
        move || cpu_time(id, "CPU ")
    }

    /// What the cards' models and the fabric have used.
    pub(crate) fn model_cpu_time(&self) -> Result<Duration> {
        self.subnet.cpu_time()
    }

    /// The register writes, DMA reads and interrupts of a node's card so far.
    pub(crate) fn card_costs(&self, node: usize) -> [u64; 3] {
        self.subnet.change(|fabric, _| {
            let counters = fabric.adapter_mut(self.card(node)).counters();
            [counters.register_writes, counters.dma_reads, counters.interrupts]
        })
    }

    /// Leaves the nodes alone for `duration`.
    pub(crate) fn wait(&mut self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < duration {
            self.listen()?;
        }
        Ok(())
    }

    /// Cuts a node's power, and starts it as `successor`, which may differ only in its `args`.
    pub(crate) fn replace(&mut self, node: usize, successor: &Node) -> Result<()> {
        self.stop(node)?;
        self.guests[node] = self.boot(node, successor, Boot::Cold)?;
        Ok(())
    }

    /// Waits until every node answers and has its link.
    pub(crate) fn await_ready(&mut self) -> Result<()> {
        self.wait_until_ready(ready_timeout(self.scenario)?)
    }

    /// Like [`replace`](Self::replace), while `watcher` runs `script`, which must print something as
    /// it begins. Returns the time from QEMU's start until the script prints `sign`.
    pub(crate) fn time_boot(
        &mut self,
        node: usize,
        successor: &Node,
        (watcher, script, sign): (usize, &str, &str),
        timeout: Duration,
    ) -> Result<Duration> {
        self.stop(node)?;
        self.guests[watcher].start_command(Guest::MAIN, script);
        let (deadline, mut output) = (Instant::now() + timeout, Vec::new());
        while output.is_empty() && Instant::now() < deadline {
            // `listen` would take the stopped node for a fault.
            self.take_output();
            crate::interrupt::check()?;
            output = self.guests[watcher].take_reply(Guest::MAIN).0;
        }

        self.guests[node] = self.boot(node, successor, Boot::Cold)?;
        let (start, mut time) = (Instant::now(), None);
        let problem =
            self.await_reply(&Command::new(watcher, script), Guest::MAIN, timeout, &mut |bytes| {
                output.extend(bytes);
                if time.is_none() && String::from_utf8_lossy(&output).contains(sign) {
                    time = Some(start.elapsed());
                }
            })?;
        let time = time.ok_or_else(|| {
            let (problem, output) = (problem.unwrap_or_default(), last_lines(&output, 10));
            Error::Failed(format!(
                "`{script}` did not see {} start: {problem}{output}",
                successor.name
            ))
        })?;
        self.await_ready().map(|()| time)
    }
}
