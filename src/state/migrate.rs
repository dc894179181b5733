//! Brings a state that an earlier release stored up to the current format.

use super::State;
use crate::render::check::{Depth, Rule};

/// Format 2 only added to format 1, so the same types read both.
pub fn from_format_1(state: &mut State) {
    let entries = state.units.values_mut().flat_map(|unit| &mut unit.objects);
    for check in entries.flat_map(|entry| &mut entry.checks) {
        // This is how format 1 stored `wait: true`.
        if check.rule == Rule::Own && check.id.known_kind().is_app() {
            check.rule = Rule::Apps(Depth::Tree);
        }
    }
}
