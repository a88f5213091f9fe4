//! The `[switch.NAME]` tables, and the cables between those switches.

use super::document::{Field, Parsed};
use super::node::check_name;
use crate::text::unknown;

const MAX_SWITCHES: usize = 32;

/// With every node's cables too, a switch still has ports to spare.
const MAX_TRUNKS_PER_SWITCH: usize = 128;

#[derive(Debug)]
pub(crate) struct Switches {
    /// The first has the built-in manager, the gateway, and every node that names no other.
    pub(crate) names: Vec<String>,
    /// The ends of each cable between two switches, as indices into `names`.
    pub(crate) trunks: Vec<[usize; 2]>,
}

impl Default for Switches {
    fn default() -> Self {
        Self { names: vec!["bareib switch".into()], trunks: Vec::new() }
    }
}

impl Switches {
    pub(super) fn parse(field: &Field) -> Parsed<Self> {
        let tables = field.entries()?;
        if let Some(extra) = tables.get(MAX_SWITCHES) {
            return Err(extra.mistake(format!("a scenario has {MAX_SWITCHES} switches at most")));
        }
        if tables.is_empty() {
            return Err(field.mistake("a switch needs a name: write [switch.NAME]"));
        }
        let names = tables.iter().map(|table| table.key.clone()).collect();
        let mut switches = Self { names, trunks: Vec::new() };
        for (own, table) in tables.iter().enumerate() {
            check_name(&table.key).map_err(|cause| table.mistake(cause))?;
            let [cables] = table.fields(["cables"])?;
            for cable in cables.iter().flat_map(Field::items) {
                cable.read(|name| switches.lay([own, switches.find(name)?]))?;
            }
        }
        Ok(switches)
    }

    fn lay(&mut self, ends: [usize; 2]) -> Result<(), String> {
        let count = |end| self.trunks.as_flattened().iter().filter(|it| *it == end).count();
        if ends[0] == ends[1] {
            return Err("a cable cannot lead from a switch to itself".into());
        }
        if ends.iter().any(|end| count(end) == MAX_TRUNKS_PER_SWITCH) {
            return Err(format!("a switch has {MAX_TRUNKS_PER_SWITCH} cables to others at most"));
        }
        self.trunks.push(ends);
        Ok(())
    }

    /// The index of the switch called `name`, in any case.
    pub(super) fn find(&self, name: &str) -> Result<usize, String> {
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| unknown("switch", name, &names))
    }

    /// The indices of the cables between two switches.
    pub(super) fn between(&self, one: usize, other: usize) -> Vec<usize> {
        let joins = |index: &usize| [[one, other], [other, one]].contains(&self.trunks[*index]);
        (0..self.trunks.len()).filter(joins).collect()
    }

    /// A switch to which no cables lead from the first.
    pub(super) fn unreachable(&self) -> Option<&str> {
        let mut reached = vec![0];
        let crosses = |reached: &[usize], [one, other]: [usize; 2]| {
            (reached.contains(&one) != reached.contains(&other)).then_some([one, other])
        };
        while let Some(ends) = self.trunks.iter().find_map(|ends| crosses(&reached, *ends)) {
            reached.extend(ends);
        }
        (0..self.names.len()).find(|index| !reached.contains(index)).map(|it| &*self.names[it])
    }
}
