//! What the cards have seen of their drivers, and what follows from it for the run.

use std::collections::HashSet;

use bareib_connectx::Card;

use super::bus::GuestBus;

/// How many warnings about one card are shown. A test suite breaks some rule in a loop.
const MAX_WARNINGS: usize = 200;

/// Watches the card of one node.
pub(super) struct Watch {
    pub(super) node: String,
    tolerates_violations: bool,
    warnings: usize,
    gaps: HashSet<String>,
}

impl Watch {
    pub(super) fn new(node: &str, tolerates_violations: bool) -> Self {
        Self { node: node.to_owned(), tolerates_violations, warnings: 0, gaps: HashSet::new() }
    }

    /// Adds what is new to `warnings`, and returns what must end the run.
    pub(super) fn look(
        &mut self,
        card: &mut Card<GuestBus>,
        warnings: &mut Vec<String>,
    ) -> Option<String> {
        for gap in card.take_gaps() {
            if self.warnings <= MAX_WARNINGS && self.gaps.insert(gap.detail.clone()) {
                self.warn(
                    &format!("refused, as the card model lacks it: {}", gap.detail),
                    warnings,
                );
            }
        }
        for violation in card.take_violations() {
            let report = format!("the card model saw a violation: {violation}");
            if !self.tolerates_violations {
                return Some(report);
            }
            self.warn(&report, warnings);
        }
        None
    }

    fn warn(&mut self, text: &str, warnings: &mut Vec<String>) {
        let text = match self.warnings {
            ..MAX_WARNINGS => text,
            MAX_WARNINGS => "further warnings are not shown",
            _ => return,
        };
        self.warnings += 1;
        warnings.push(format!("warning: node {}: {text}", self.node));
    }
}
