//! The file of `plan --out`. `up --plan` makes a plan of its own, and only compares it with this.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Options;
use super::planning::Survey;
use super::reviewed::{Planned, Reviewed};
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::k8s::strategic_merge;
use crate::plan::{Action, Checked, Consent, Danger, Intent, Plan};
use crate::secrets::masking::Masker;
use crate::support::error::with_hint;
use crate::support::json::Fields;

const MAX_DIFFERENCES_SHOWN: usize = 20;
const MAKE_ANEW: &str = "review a new plan from `argoboot plan --out`";

#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    /// The version that wrote it, which is the only one that reads it.
    argoboot: String,
    /// Words for the cluster and the bootstrap.
    target: String,
    server: String,
    /// That of `kube-system`, which tells a rebuilt cluster from its predecessor.
    cluster_uid: Option<String>,
    pub intent: Intent,
    pub upgrades: bool,
    /// Hooks too.
    changes: Vec<Reviewed>,
    /// What is written beside the objects.
    side_effects: BTreeSet<String>,
    dangers: Vec<Danger>,
    /// Those that have had a yes.
    confirmed: Vec<Danger>,
}

async fn cluster_uid(api: &Api) -> Result<Option<String>> {
    match api.get(&ObjectId::namespace("kube-system"), Detail::Metadata).await {
        Err(error) if error.is_refusal() => Ok(None),
        read => Ok(read?.map(|namespace| namespace.uid().into())),
    }
}

fn target(plan: &Plan) -> String {
    let overlay = plan.next.overlay.as_ref().map(ToString::to_string).unwrap_or_default();
    format!(
        "the bootstrap `{}` in {}, with {overlay}",
        plan.bootstrap.name, plan.bootstrap.namespace
    )
}

fn side_effects(plan: &Plan) -> BTreeSet<String> {
    let mut effects = BTreeSet::new();
    effects.extend(
        plan.retired
            .iter()
            .map(|retired| format!("retiring the Helm release {}", retired.release)),
    );
    effects.extend(
        plan.unregistered
            .iter()
            .map(|name| format!("making a service account on {name}")),
    );
    effects.extend(plan.overruled.iter().map(|id| format!("stopping {id}")));
    effects
}

/// A name may have a secret in it.
fn masked(danger: &Danger, masker: &Masker) -> Danger {
    let mut masked = danger.clone();
    for text in [&mut masked.id.namespace, &mut masked.id.name, &mut masked.message] {
        *text = masker.mask(text);
    }
    masked
}

fn is_among(danger: &Danger, saved: &[Danger], masker: &Masker) -> bool {
    saved
        .iter()
        .any(|known| masked(known, masker) == masked(danger, masker))
}

/// The writes and the hooks.
fn planned(plan: &Checked) -> BTreeMap<ObjectId, Planned<'_>> {
    let mut all = BTreeMap::new();
    for id in plan.namespaces.iter().map(|name| ObjectId::namespace(name)) {
        all.insert(id.clone(), Planned::new(&id, Action::Create, None));
    }
    for change in plan
        .changes()
        .filter(|change| change.action.writes() || change.action == Action::Unknown)
    {
        let patches = change
            .patching()
            .map(|patching| strategic_merge::joined(&patching.bodies));
        let body = change.object().map(|object| object.body.clone()).or(patches);
        let mut planned = Planned::new(&change.id, change.action, body);
        if let Some(review) = plan.review(&change.id) {
            planned.fields = &review.foreseen.fields;
        }
        all.insert(change.id.clone(), planned);
    }
    for hook in plan.units.iter().flat_map(|unit| unit.due_hooks()) {
        all.insert(
            hook.id.clone(),
            Planned::new(&hook.id, Action::Create, Some(hook.body.clone())),
        );
    }
    // Taking the lock makes Argo CD's namespace, so only what the config says of it counts.
    if let Some(home) = all.remove(&ObjectId::namespace(&plan.bootstrap.namespace))
        && home.body.is_some()
    {
        all.insert(home.id.clone(), Planned::new(&home.id, Action::Create, home.body));
    }
    all
}

impl SavedPlan {
    pub(super) async fn of(api: &Api, plan: &Checked, survey: &Survey, options: &Options) -> Result<Self> {
        let (masker, mut all) = (survey.facts().masker, planned(plan));
        for unit in plan.units.iter().filter(|unit| survey.unknowns.touches(unit)) {
            for hook in &unit.hooks {
                let optional = Planned::new(&hook.id, Action::Unknown, Some(hook.body.clone()));
                all.entry(hook.id.clone()).or_insert(optional);
            }
        }
        let (mut changes, whole) = (Vec::new(), [String::new()]);
        for planned in all.values() {
            let fields = survey.unknowns.of(&planned.id);
            // Then it is its very presence that is unknown.
            let is_whole = planned.action == Action::Unknown && planned.body.is_none() && fields.is_empty();
            changes.push(Reviewed::new(planned, if is_whole { &whole } else { fields }, masker));
        }
        Ok(Self {
            argoboot: crate::VERSION.into(),
            target: target(plan),
            server: api.endpoint.server.clone(),
            cluster_uid: cluster_uid(api).await?,
            intent: options.intent,
            upgrades: options.upgrades,
            changes,
            side_effects: side_effects(plan),
            dangers: plan.dangers().iter().map(|danger| masked(danger, masker)).collect(),
            confirmed: Vec::new(),
        })
    }

    fn parse(path: &Path) -> Result<Value> {
        let document: Value = serde_json::from_str(&crate::config::read_file(path)?).unwrap_or_default();
        ensure!(
            document["argoboot"].is_string(),
            "{} is not a plan that argoboot saved",
            path.display()
        );
        Ok(document)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let document = Self::parse(path)?;
        let version = document.text("/argoboot");
        ensure!(
            version == crate::VERSION,
            with_hint(format!("argoboot {version} saved {}", path.display()), MAKE_ANEW)
        );
        serde_json::from_value(document).with_context(|| format!("the plan in {} is damaged", path.display()))
    }

    /// It replaces an earlier plan, and no other file.
    pub fn write(&self, path: &Path) -> Result<()> {
        if path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            Self::parse(path).context("--out would overwrite a file")?;
        }
        let document = json!(self);
        std::fs::write(path, format!("{document:#}\n")).with_context(|| format!("can't write {}", path.display()))
    }

    pub(super) async fn refuse_if_stale(&self, api: &Api, plan: &Checked, masker: &Masker) -> Result<()> {
        let is_same_cluster = match self.cluster_uid.as_ref().zip(cluster_uid(api).await?) {
            Some((was, is)) => *was == is,
            None => self.server == api.endpoint.server,
        };
        let mut differences = if !is_same_cluster {
            vec![format!("it is for another cluster, which was at {}", self.server)]
        } else if self.target != target(plan) {
            vec![format!("it is for {}, and this is {}", self.target, target(plan))]
        } else {
            self.differences(plan, masker)
        };
        if differences.is_empty() {
            return Ok(());
        }
        let rest = differences.len().saturating_sub(MAX_DIFFERENCES_SHOWN);
        if rest > 0 {
            differences.splice(MAX_DIFFERENCES_SHOWN.., [format!("and {rest} more")]);
        }
        bail!(with_hint(
            format!(
                "the saved plan is stale, so nothing was changed:\n  {}",
                differences.join("\n  ")
            ),
            MAKE_ANEW
        ))
    }

    fn differences(&self, plan: &Checked, masker: &Masker) -> Vec<String> {
        let (mut differences, mut now) = (Vec::new(), planned(plan));
        for danger in plan.dangers().iter().filter(|danger| !self.has_danger(danger, masker)) {
            differences.push(format!("this now needs confirmation: {danger}"));
        }
        for reviewed in &self.changes {
            let found = now.remove(&reviewed.id).or_else(|| {
                let id = now.keys().find(|id| reviewed.is_for(id, masker))?.clone();
                now.remove(&id)
            });
            let difference = match found {
                Some(planned) => reviewed.difference(&planned, masker),
                None if reviewed.action == Action::Unknown => None,
                None => Some("it would no longer change".into()),
            };
            differences.extend(difference.map(|words| format!("{}: {words}", reviewed.id)));
        }
        differences.extend(
            now.keys()
                .map(|id| format!("{id}: it would change, and isn't in the plan")),
        );
        for effect in side_effects(plan).symmetric_difference(&self.side_effects) {
            differences.push(format!("only one of the plans has {effect}"));
        }
        differences
    }

    pub(super) fn has_danger(&self, danger: &Danger, masker: &Masker) -> bool {
        is_among(danger, &self.dangers, masker)
    }

    pub(super) fn confirms(&self, danger: &Danger, masker: &Masker) -> bool {
        is_among(danger, &self.confirmed, masker)
    }

    pub fn confirm(&mut self, consent: &Consent) {
        self.confirmed = self
            .dangers
            .iter()
            .filter(|danger| consent.covers(danger))
            .cloned()
            .collect();
    }

    /// Whether it has dangers, and all have had a yes.
    pub fn is_confirmed(&self) -> bool {
        !self.dangers.is_empty() && self.confirmed == self.dangers
    }
}
