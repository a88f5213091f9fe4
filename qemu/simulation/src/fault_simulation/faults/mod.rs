//! Everything that can go wrong. Each must be something that a node promises to survive.

mod cables;
mod card;
mod drive;
mod impairments;
mod manager;
mod partitions;
mod power;

use bareib_infiniband::PortNumber;

use super::stage::{Member, Stage};

/// Faults that have one cure.
struct Family {
    /// What the tallies call it.
    name: &'static str,
    /// Does harm, or undoes some, at a port of a member if it needs one. Returns what it did.
    strike: fn(&mut Stage, &Member, PortNumber) -> String,
    /// Ends all harm of this kind, and does nothing else that could help a node to recover.
    heal: fn(&mut Stage),
}

const FAMILIES: [Family; 7] = [
    cables::FAMILY,
    card::FAMILY,
    drive::FAMILY,
    impairments::FAMILY,
    manager::FAMILY,
    partitions::FAMILY,
    power::FAMILY,
];

pub(super) fn strike(stage: &mut Stage) {
    // Each run does without some families, or the harsh ones would mask the subtle ones.
    if stage.families.is_empty() {
        stage.families = (0..FAMILIES.len()).collect();
        stage.random.shuffle(&mut stage.families);
        stage.families.truncate(stage.random.usize(1..=FAMILIES.len()));
    }
    let family = &FAMILIES[stage.pick(&stage.families.clone())];
    let (member, port) = stage.pick(&stage.links());
    let deed = (family.strike)(stage, &member, port);
    let address = stage.world[member.host].address;
    stage.note(format_args!("{address} port {port}: {deed}"));
    stage.tally(family.name, 1);
}

pub(super) fn heal(stage: &mut Stage) {
    FAMILIES.iter().for_each(|family| (family.heal)(stage));
    stage.note("the faults end");
}
