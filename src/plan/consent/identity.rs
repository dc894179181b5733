//! Whether a config is the one that this cluster was bootstrapped with.

use anyhow::{Result, bail};

use crate::config::Config;
use crate::plan::{Action, Plan};
use crate::state::{Overlay, State};
use crate::support::error::with_hint;

/// How the config's idea of this cluster differs from what it was bootstrapped as.
pub fn mismatch(state: &State, config: &Config) -> Option<String> {
    let overlay = Overlay::of(config.chosen_environment.as_deref());
    let difference = if let Some((was, now)) = state.cluster_name.as_ref().zip(config.spec.cluster.name.as_ref())
        && was != now
    {
        format!("the name `{was}`, and the config says `{now}`")
    } else if let Some(was) = state.environment.as_ref().filter(|was| *was != config.environment()) {
        format!(
            "the environment `{was}`, and the config says `{}`",
            config.environment()
        )
    } else {
        format!(
            "{}, and this run has {overlay}",
            state.overlay.as_ref().filter(|was| **was != overlay)?
        )
    };
    Some(format!(
        "this cluster was bootstrapped with {difference}: check that it is the cluster you mean"
    ))
}

/// A spoke's pipeline that forgot `name` would take the hub's own bootstrap, or another spoke's, for its own.
pub fn refuse_unnamed_guest(plan: &Plan, config: &Config) -> Result<()> {
    let is_managed_hub = config.spec.argocd.eks_capability && config.spec.cluster.name.is_some();
    if config.installs_argocd() || is_managed_hub || config.spec.name.is_some() {
        return Ok(());
    }
    for change in plan.changes() {
        let undoes_patch = change.patching().is_some_and(|patching| patching.outcome.is_none());
        if undoes_patch
            || change.action == Action::Keep
            || (change.action == Action::Prune && plan.next.entry(&change.id).is_some())
        {
            bail!(with_hint(
                format!(
                    "the bootstrap `default` here has {}, which this config doesn't",
                    change.id
                ),
                "give this config its own `name`; if that bootstrap is this config's, set `name: default`"
            ));
        }
    }
    Ok(())
}
