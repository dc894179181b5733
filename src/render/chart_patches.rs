//! A chart's `patches`, which Kustomize applies. The objects reach it through a pipe, and so never the disk.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::hook::Hook;
use super::{Object, Role};
use crate::config::spec::PatchTarget;
use crate::config::{Patch, Place, Source, kustomize};
use crate::k8s::object::Kind;
use crate::secrets::masking::Masker;
use crate::support::error::with_hint;
use crate::support::json::{Fields, map_at, without_zeros};
use crate::yaml::Numbers;

/// Marks what a target selects, followed by the patch's number.
const MATCH_ANNOTATION: &str = "argoboot/matches-";
/// Kustomize drops an object that has this, and Helm installs it.
const LOCAL_ANNOTATION: &str = "config.kubernetes.io/local-config";
const HIDDEN_LOCAL_ANNOTATION: &str = "argoboot/local-config";

pub struct ChartPatch {
    target: Option<PatchTarget>,
    body: Value,
    place: Place,
}

/// Patches have to be in a file, so each secret in them is replaced by a word that is put back afterwards.
#[derive(Default)]
struct StandIns(BTreeMap<String, Value>);

impl StandIns {
    fn hide(&mut self, value: &mut Value, masker: &Masker) {
        match value {
            Value::Object(entries) => {
                for inner in entries.values_mut() {
                    self.hide(inner, masker);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.hide(item, masker);
                }
            }
            // One that is as short as a name is more likely the name of something to patch.
            Value::String(text) if masker.find(text).iter().any(|range| range.len() >= 8) => {
                let word = format!("secret{:032x}", rand::random::<u128>());
                self.0.insert(word.clone(), std::mem::replace(value, word.into()));
            }
            _ => {}
        }
    }

    fn restore(&self, value: &mut Value) {
        match value {
            Value::Object(entries) => {
                for inner in entries.values_mut() {
                    self.restore(inner);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.restore(item);
                }
            }
            Value::String(word) if let Some(secret) = self.0.get(word) => *value = secret.clone(),
            _ => {}
        }
    }
}

impl ChartPatch {
    pub fn all(patches: &[Patch]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for patch in patches {
            for body in patch.bodies()? {
                if patch.target.is_none() && (body.name().is_empty() || body.text("/kind").is_empty()) {
                    let hint = "add one, as in `target: {kind: Deployment, name: web}`";
                    return Err(patch.place.error(with_hint("this patch has no `target`", hint)));
                }
                all.push(Self {
                    target: patch.target.clone(),
                    body,
                    place: patch.place.clone(),
                });
            }
        }
        Ok(all)
    }

    pub fn as_input(&self) -> Value {
        json!([self.target, self.body])
    }

    fn may_select_crds(&self) -> bool {
        let kind = match &self.target {
            Some(target) => target.kind.as_deref().unwrap_or("."),
            None => self.body.text("/kind"),
        };
        kind == "CustomResourceDefinition" || !kind.chars().all(|c| c.is_ascii_alphanumeric())
    }

    /// As an entry of a kustomization's `patches`.
    fn entry(&self, mut body: Value) -> Value {
        // Kustomize wants these even where the target makes it ignore them.
        if self.target.is_some() && body.is_object() {
            map_at(&mut body, &[]).entry("kind").or_insert("Any".into());
            map_at(&mut body, &["metadata"]).entry("name").or_insert("any".into());
        }
        let target = self
            .target
            .as_ref()
            .map(|target| Value::from(without_zeros(&json!(target)).as_object().cloned().unwrap_or_default()));
        json!({"target": target, "patch": body.to_string()})
    }
}

async fn build(bodies: &[Value], patches: Vec<Value>) -> Result<Vec<Value>> {
    let folder = kustomize::private_folder()?;
    let kustomization = json!({"resources": ["/dev/stdin"], "patches": patches, "sortOptions": {"order": "fifo"}});
    std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())?;
    let input: String = bodies
        .iter()
        .map(|body| format!("---\n{}", crate::yaml::emit(body, crate::yaml::Dialect::Unfolded)))
        .collect();
    let options = ["--load-restrictor=LoadRestrictionsNone".into()];
    let output = Source::secret(
        "Kustomize's output",
        kustomize::build(folder.path(), &options, input.as_bytes()).await?,
    );
    let mut built = Vec::new();
    for document in output.parse()?.into_iter().filter(|document| !document.is_null()) {
        built.push(document.into_json(Numbers::Integer)?);
    }
    Ok(built)
}

/// Which of the patches select something among `bodies`, once `earlier` has been applied.
async fn matching(bodies: &[Value], earlier: &[Value], patches: &[ChartPatch]) -> Result<Vec<bool>> {
    let mark = |number: usize| format!("{MATCH_ANNOTATION}{number}");
    let mut entries = earlier.to_vec();
    for (number, patch) in patches.iter().enumerate().filter(|(_, patch)| patch.target.is_some()) {
        entries.push(patch.entry(json!({"metadata": {"annotations": {mark(number): "yes"}}})));
    }
    let marked = build(bodies, entries).await?;
    let mut matches = Vec::new();
    for (number, patch) in patches.iter().enumerate() {
        matches.push(patch.target.is_none() || marked.iter().any(|body| body.annotation(&mark(number)).is_some()));
    }
    Ok(matches)
}

/// Kustomize passes over a target that selects nothing, so a second build asks it what each selects.
async fn refuse_unmatched(bodies: &[Value], entries: &[Value], patches: &[ChartPatch]) -> Result<()> {
    let mut outlines = Vec::new();
    for body in bodies {
        outlines.push(json!({"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": body["metadata"]}));
    }
    for (number, is_matched) in matching(&outlines, &[], patches).await?.into_iter().enumerate() {
        // It may select by what an earlier patch sets.
        if !is_matched && matching(bodies, &entries[..number], &patches[number..=number]).await? != [true] {
            let hint = "`argoboot render` shows each object's kind, name and namespace, as the chart gives them";
            return Err(patches[number]
                .place
                .error(with_hint("this patch matches no object of the chart", hint)));
        }
    }
    Ok(())
}

/// Kustomize would write a null annotation as text.
fn for_kustomize(mut body: Value) -> Value {
    rename_annotation(&mut body, LOCAL_ANNOTATION, HIDDEN_LOCAL_ANNOTATION);
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
        for value in annotations.values_mut().filter(|value| value.is_null()) {
            *value = "".into();
        }
    }
    body
}

fn rename_annotation(body: &mut Value, from: &str, to: &str) {
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations")
        && let Some(value) = annotations.remove(from)
    {
        annotations.insert(to.into(), value);
    }
}

pub async fn apply(objects: Vec<Object>, patches: &[ChartPatch], masker: &Masker) -> Result<Vec<Object>> {
    // CRDs are most of a chart's bytes, and Kustomize takes no object without a name.
    let sends_crds = patches.iter().any(ChartPatch::may_select_crds);
    let (mut sent, mut result): (Vec<Object>, Vec<Object>) = objects
        .into_iter()
        .partition(|object| !object.id.name.is_empty() && (sends_crds || !object.id.is(Kind::Crd)));
    let (mut stand_ins, mut entries) = (StandIns::default(), Vec::new());
    for patch in patches {
        let mut body = patch.body.clone();
        stand_ins.hide(&mut body, masker);
        entries.push(patch.entry(body));
    }
    let bodies: Vec<Value> = sent.iter().map(|object| for_kustomize(object.body.clone())).collect();
    let (patched, matched) = tokio::join!(
        build(&bodies, entries.clone()),
        refuse_unmatched(&bodies, &entries, patches)
    );
    let place = patches
        .first()
        .map(|patch| &patch.place)
        .context("there are no patches")?;
    let patched = patched.map_err(|error| {
        let complaint = sent
            .iter()
            .fold(format!("{error:#}"), |text, object| object.scrub(&text));
        place.error(crate::support::error::problem(
            format!("can't apply the patches: {complaint}"),
            crate::support::error::hint_of(&error),
        ))
    })?;
    matched?;

    for mut body in patched {
        stand_ins.restore(&mut body);
        rename_annotation(&mut body, HIDDEN_LOCAL_ANNOTATION, LOCAL_ANNOTATION);
        let mut object = Object::new(body, place.to_string());
        if let Some(index) = sent.iter().position(|before| before.id == object.id) {
            let before = sent.swap_remove(index);
            (object.source, object.role) = (before.source, before.role);
        }
        if object.role != Role::Prerequisite {
            object.role = Hook::of(&object.body).map_or(Role::Resource, Role::Hook);
        }
        result.push(object);
    }
    Ok(result)
}
