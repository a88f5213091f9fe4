//! Brings about what a `fault` step names.

use std::fmt::Display;
use std::time::Duration;

use bareib_fabric::AdapterId;
use bareib_infiniband::{Lid, PortNumber};

use super::Session;
use super::steps::Problem;
use crate::error::{Cannot, Result};
use crate::scenario::{Cables, Fault, Manager};
use crate::subnet::{Boot, guid_of};

impl Session<'_> {
    pub(super) fn inject(
        &mut self,
        fault: &Fault,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        self.guests.iter_mut().for_each(|guest| guest.console.has_lost_link = false);
        Ok(match *fault {
            Fault::Cable { ref cables, plugged } => self.set_cables(cables, plugged),
            Fault::Restart { node, boot } => {
                self.restart(node, boot)?;
                let event = format!("{} to answer", self.guests[node].name);
                self.await_guest(node, &event, timeout, |guest| guest.console.answers)?
            }
            Fault::Card { node, fault } => {
                let card = self.card(node);
                self.subnet.change(|fabric, _| fabric.adapter_mut(card).inject(fault));
                None
            }
            Fault::DriveWarning { node, drive, bits } => {
                let monitor = self.guests[node].monitor.as_mut().expect("the node has drives");
                problem(monitor.set_drive_warnings(drive, bits))
            }
            Fault::Manager { runs } => self.set_manager(runs, timeout, record)?,
            Fault::Lid { node, port, lid } => self.change_lid(node, port, lid, timeout, record)?,
            Fault::BuiltinManagerLid(lid) => {
                problem(self.subnet.change(|fabric, now| fabric.set_manager_lid(now, lid)))
            }
            Fault::Impair { ref cables, impairment } => {
                problem(self.subnet.change(|fabric, _| match cables {
                    None => fabric.impair(impairment),
                    Some(Cables::OfNode { node, ports }) => ports.iter().try_for_each(|port| {
                        fabric.impair(impairment.on_link(self.card(*node), *port))
                    }),
                    Some(Cables::Trunks(trunks)) => trunks.iter().try_for_each(|trunk| {
                        fabric.impair(impairment.on_trunk(self.subnet.trunks[*trunk]))
                    }),
                }))
            }
            Fault::EndImpairments => {
                self.subnet.change(|fabric, _| fabric.clear_impairments());
                None
            }
        })
    }

    pub(super) fn card(&self, node: usize) -> AdapterId {
        self.chassis[node].card.expect("the scenario's parser has seen the card")
    }

    fn set_cables(&self, cables: &Cables, plugged: bool) -> Problem {
        problem(self.subnet.change(|fabric, now| match cables {
            Cables::OfNode { node, ports } if plugged => {
                ports.iter().try_for_each(|port| fabric.plug(now, self.card(*node), *port))
            }
            Cables::OfNode { node, ports } => {
                ports.iter().for_each(|port| fabric.pull(now, self.card(*node), *port));
                Ok(())
            }
            Cables::Trunks(trunks) => {
                trunks
                    .iter()
                    .for_each(|it| fabric.set_trunk(now, self.subnet.trunks[*it], plugged));
                Ok(())
            }
        }))
    }

    pub(super) fn restart(&mut self, node: usize, boot: Boot) -> Result<()> {
        self.stop(node)?;
        let mut guest = self.boot(node, &self.scenario.nodes[node], boot)?;
        guest.succeed(&mut self.guests[node]);
        if let Some(attachment) = self.attachment.as_ref().filter(|it| it.node == node) {
            *attachment.serial.lock() = guest.serial_port()?;
        }
        self.guests[node] = guest;
        Ok(())
    }

    /// Ends a node's QEMU. It must boot again before the session next listens.
    pub(super) fn stop(&mut self, node: usize) -> Result<()> {
        // What the node has done wrong so far must not be wiped with its memory.
        self.subnet.audit();
        self.guests[node].kill();
        // The streams of a killed process close, so this ends.
        while !self.guests[node].has_stopped() {
            self.take_output();
        }
        if self.guests[node].console.last_words.is_some() {
            self.listen()?;
        }
        self.lose_jobs(node);
        self.guests[node].console.finish_log().cannot("write a log")
    }

    fn set_manager(
        &mut self,
        runs: bool,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        self.manager_runs = runs;
        match self.scenario.manager {
            Manager::OpenSm(host) => return self.restart_opensm(host, ":", timeout, record),
            _ if runs => self.subnet.change(|fabric, now| fabric.start_manager(now)),
            _ => self.subnet.change(|fabric, _| fabric.stop_manager()),
        }
        Ok(None)
    }

    fn change_lid(
        &mut self,
        node: usize,
        port: PortNumber,
        lid: Lid,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let Manager::OpenSm(host) = self.scenario.manager else {
            let card = self.card(node);
            return Ok(problem(self.subnet.change(|it, now| it.set_lid(now, card, port, lid))));
        };
        let port_guid = guid_of(&self.scenario.nodes[node].name).0 + u64::from(port.0);
        let edit = format!("set_opensm_lid {port_guid:#018x} {:#06x}", lid.0);
        self.restart_opensm(host, &edit, timeout, record)
    }

    /// Stops OpenSM, runs the script `meanwhile`, and starts OpenSM again if it is meant to run.
    fn restart_opensm(
        &mut self,
        host: usize,
        meanwhile: &str,
        timeout: Duration,
        record: &mut dyn FnMut(&[u8]),
    ) -> Result<Problem> {
        let start = if self.manager_runs { " && start_opensm" } else { "" };
        self.duty(host, &format!("stop_opensm; {meanwhile}{start}"), timeout, record)
    }
}

fn problem(outcome: std::result::Result<(), impl Display>) -> Problem {
    outcome.err().map(|cause| cause.to_string())
}
