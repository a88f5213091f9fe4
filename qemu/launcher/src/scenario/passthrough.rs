//! The `passthrough` key, and what it rules out: a real card is not on the emulated fabric.

use super::document::Parsed;
use super::keys::Keys;
use super::node::Node;
use crate::passthrough::PciAddress;

/// Reads a node's `passthrough`. No two nodes may name one card.
pub(super) fn parse(keys: &Keys, earlier: &[Node]) -> Parsed<Option<PciAddress>> {
    let Some(field) = &keys.passthrough else { return Ok(None) };
    if keys.card.is_some() {
        return Err(field.mistake("`passthrough` takes the place of `card`: give only one of them"));
    }
    let address = field.read(str::parse)?;
    match earlier.iter().find(|node| node.passthrough == Some(address)) {
        Some(owner) => Err(field.mistake(format!("node {} already has {address}", owner.name))),
        None => Ok(Some(address)),
    }
}

/// Fails for a node with a real card. `what` cannot reach it.
pub(super) fn require_model(node: &Node, what: &str) -> Result<(), String> {
    match node.passthrough {
        Some(_) => Err(format!("node {} has a real card, which {what} cannot reach", node.name)),
        None => Ok(()),
    }
}

/// Fails if `what`, which works on the emulated fabric, would find nothing there.
pub(crate) fn require_fabric(nodes: &[Node], what: &str) -> Result<(), String> {
    let has_real_card = nodes.iter().any(|node| node.passthrough.is_some());
    match has_real_card && nodes.iter().all(|node| node.card.is_none()) {
        true => Err(format!("{what} works on the emulated fabric, and every card here is real")),
        false => Ok(()),
    }
}
