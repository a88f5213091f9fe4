//! Real cards: which ones the host has, and what keeps VFIO from giving them to a node.

mod address;
mod checks;
mod device;
#[cfg(test)]
mod tests;

pub(crate) use address::PciAddress;
use checks::Examination;
use device::Device;

use crate::error::{Error, Result};
use crate::host::facts::Facts;
use crate::host::finding::{Finding, Verdict};
use crate::scenario::{DEFAULT_MIB, Node};

const DEVICES: &str = "/sys/bus/pci/devices";

/// What `bareib doctor` says of the host's cards, and whether one of them is ready for a node.
pub(crate) fn survey(host: &Facts) -> (Vec<Finding>, bool) {
    let (mut findings, mut has_ready_card) = (Vec::new(), false);
    for device in Device::all_in(host, DEVICES).filter(Device::is_mellanox_adapter) {
        match device.model() {
            Ok(model) => {
                let checks =
                    Examination { card: device, memory_mib: DEFAULT_MIB, has_display: false }
                        .findings();
                has_ready_card |= !checks.iter().any(Finding::is_lack);
                findings.push(Verdict::Ok.on("card", format!("{}: {model}", device.address)));
                findings.extend(checks);
            }
            Err(reason) => findings.push(Verdict::Note.on("card", reason)),
        }
    }
    if findings.is_empty() {
        findings.push(Verdict::Note.on("card", "none on this host; only `passthrough` needs one"));
    }
    (findings, has_ready_card)
}

/// Fails, with the cure, unless every node that asks for a real card can have it.
pub(crate) fn check(host: &Facts, nodes: &[Node]) -> Result<()> {
    let mut groups = Vec::new();
    for node in nodes {
        let Some(address) = node.passthrough else { continue };
        let refuse = |why| Error::Setup(format!("node {} cannot have its card: {why}", node.name));
        let card = Device { host, address };
        card.model().map_err(refuse)?;
        let (memory_mib, has_display) = (node.memory_mib, node.iso.is_some());
        let findings = Examination { card, memory_mib, has_display }.findings();
        let lacks = findings.iter().filter(|finding| finding.is_lack());
        let lacks: String = lacks.map(|lack| format!("\n{lack}")).collect();
        if !lacks.is_empty() {
            return Err(refuse(format!("{address} is not ready{lacks}")));
        }
        if let Some((_, other)) = groups.iter().find(|(group, _)| *group == card.group()) {
            return Err(refuse(format!(
                "{address} is in one IOMMU group with the card of node {other}, and a group goes \
                 to one node: move a card to another slot"
            )));
        }
        groups.push((card.group(), &node.name));
    }
    Ok(())
}
