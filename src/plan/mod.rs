//! What a run will do, and the decisions behind it. Nothing here does I/O.

pub mod cascade;
mod ceded;
mod complete;
pub mod conflicts;
pub mod consent;
pub mod danger;
mod decide;
pub mod diff;
mod draft;
pub mod dropped;
#[cfg(test)]
mod examples;
pub mod graph;
mod hooks;
pub mod immutable;
mod model;
mod namespaces;
pub mod order;
mod password;
mod patch_undo;
pub mod patches;
mod prune;
mod redis_hook;
pub mod reservations;
pub mod review;
pub mod rollback;
mod stages;
mod stuck_pods;
pub mod teardown;
mod tier;
mod unknowns;
mod volume_secrets;

pub use complete::{Adoption, Surroundings};
pub use danger::{Allowance, Consent, Danger, Harm};
pub use decide::drift;
pub use draft::draft;
pub use model::{Action, Change, Effect, Facts, Intent, NotMade, Plan, Purpose, Removal, Retirement, UnitPlan};
pub use prune::Warrant;
pub use stages::{Agreed, Checked, Draft, Findings, Rejection};
pub use unknowns::Unknowns;

/// At most `limit` of the names, and how many more there are.
pub fn first_of(mut names: Vec<String>, limit: usize) -> String {
    let rest = names.len().saturating_sub(limit);
    names.truncate(limit);
    if rest > 0 {
        format!("{} and {rest} more", names.join(", "))
    } else {
        names.join(", ")
    }
}
