//! What to do with one object that the config has.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{Action, Change, Effect, Facts};
use crate::k8s::object::{Kind, MANAGER, OVERLAY_ANNOTATION, ObjectId};
use crate::live::{Syncing, ownership};
use crate::render::Object;
use crate::render::ignore::Pattern;
use crate::secrets::masking::Masker;
use crate::state::secret_location::SecretLocation;
use crate::state::{Entry, Lifecycle, Probe, our_fields, placeholder_keys, secret_location};
use crate::support::error::with_hint;
use crate::support::json::{Fields, child_pointer, map_at};

pub struct Decision {
    pub change: Change,
    pub entry: Entry,
    /// Whose it is, if it exists and isn't ours to write.
    pub conflict: Option<String>,
    /// The Application that keeps a change in the config from being made.
    pub withheld_by: Option<ObjectId>,
}

/// What the objects of a unit have in common.
#[derive(Clone, Copy)]
pub struct Circumstances<'c> {
    /// Why an object may differ from the last run's.
    pub why: &'c str,
    /// The Application that syncs the whole release.
    pub application: Option<&'c ObjectId>,
}

/// Whose an object is now.
#[derive(Clone, Copy)]
enum Presence<'p> {
    Absent,
    Ours(&'p Value),
    Foreign(&'p Value),
    /// Argo CD syncs it.
    Synced(&'p Value),
    /// Argo CD once did.
    Abandoned(&'p Value),
}

impl<'p> Presence<'p> {
    fn of(facts: Facts<'p>, id: &ObjectId, is_synced: bool) -> Result<Self> {
        let Some(live) = facts.snapshot.metadata(id)? else {
            return Ok(Self::Absent);
        };
        let before = facts.previous.entry(id);
        let is_marked = is_synced || facts.snapshot.syncing(id)? != Syncing::Never;
        // What Argo CD makes from Git has neither our label nor the UID that we know.
        let is_from_git = is_marked && (before.is_some() || facts.intent.reclaims);
        let is_ours = ownership::is_ours(
            live,
            &facts.bootstrap.name,
            before.and_then(|entry| entry.uid.as_deref()),
        );
        Ok(if !is_ours && !is_from_git {
            Self::Foreign(live)
        } else if is_synced {
            Self::Synced(live)
        } else if is_marked {
            Self::Abandoned(live)
        } else {
            Self::Ours(live)
        })
    }

    fn live(self) -> Option<&'p Value> {
        match self {
            Self::Absent => None,
            Self::Ours(live) | Self::Foreign(live) | Self::Synced(live) | Self::Abandoned(live) => Some(live),
        }
    }
}

pub fn object(facts: Facts<'_>, mut object: Object, unit: Circumstances<'_>) -> Result<Decision> {
    let (id, hash) = (object.id.clone(), facts.previous.key.hash(&object.body));
    let before = facts.previous.entry(&id);
    let syncer = unit.application.cloned().or(facts.snapshot.syncing(&id)?.application());
    let presence = Presence::of(facts, &id, syncer.is_some())?;
    let conflict = match presence {
        Presence::Foreign(live) if !facts.intent.adopts => Some(ownership::describe_owner(live)),
        _ => None,
    };

    // `down` leaves CRDs with the marks of an Argo CD that is gone.
    let is_left_over = unit.application.is_none()
        && !matches!(presence, Presence::Foreign(_))
        && id.known_kind().holds_data()
        && before.is_none_or(|before| before.life == Lifecycle::Recovered);
    if let Some(application) = syncer.filter(|_| !facts.intent.reclaims && !is_left_over) {
        let entry = handed_over_entry(&object, before, presence.live());
        let change = handed_over(&id, &application);
        let withheld_by = Some(application).filter(|_| entry.hash().is_some_and(|applied| applied != hash));
        return Ok(Decision {
            change,
            entry,
            conflict,
            withheld_by,
        });
    }
    if let Some(live) = presence.live().filter(|live| live.is_being_deleted()) {
        let message = format!(
            "{id} is being deleted, and is held by {}",
            live.at("/metadata/finalizers")
        );
        bail!(with_hint(message, "run this again once it is gone"));
    }

    let mut intact = before.cloned();
    let (action, reason): (Action, String) = match (presence, before.map(|entry| (entry, &entry.life))) {
        (Presence::Absent, Some((entry, Lifecycle::Applied { hash: applied, .. }))) if *applied == hash => {
            if facts.previous.may_have_expired(entry) {
                (Action::Unchanged, String::new())
            } else if entry.expires {
                (Action::Repair, "it expired, and was never seen to succeed".into())
            } else {
                (Action::Repair, "it was deleted".into())
            }
        }
        (Presence::Absent, _) => (Action::Create, String::new()),
        (Presence::Foreign(live), _) => (Action::Adopt, ownership::describe_owner(live)),
        (Presence::Synced(_), _) => (Action::Adopt, "it is taken back from Argo CD".into()),
        (Presence::Abandoned(_), _) => (Action::Adopt, "no Application syncs it any more".into()),
        (Presence::Ours(live), Some((entry, Lifecycle::Applied { hash: applied, .. }))) if *applied == hash => {
            intact = if_intact(facts, entry, &object)?;
            match intact {
                Some(_) => (Action::Unchanged, String::new()),
                None => (Action::Repair, drift(ownership::last_writer(live))),
            }
        }
        (Presence::Ours(_), Some((_, Lifecycle::Pending { hash: begun }))) if *begun == hash => {
            (Action::Update, "an earlier run didn't finish".into())
        }
        (Presence::Ours(_), Some((_, Lifecycle::Applied { .. } | Lifecycle::Pending { .. } | Lifecycle::Leaving))) => {
            (Action::Update, unit.why.into())
        }
        (Presence::Ours(_), None | Some((_, Lifecycle::Recovered | Lifecycle::HandedOver))) => {
            (Action::Update, "the state has no record of it".into())
        }
    };

    let change = Change::new(&id, action, reason);
    if let Some(mut entry) = intact.filter(|_| action == Action::Unchanged) {
        if entry.fields.is_none()
            && let Some(live) = presence.live()
        {
            entry.fields = Probe::of(&id, &object.body).field_names(live, facts.masker);
        }
        return Ok(Decision {
            change,
            entry: Entry {
                checks: object.checks,
                ..entry
            },
            conflict,
            withheld_by: None,
        });
    }
    let (entry, probe) = (
        pending_entry(&object, hash, before, facts.masker),
        Probe::of(&id, &object.body),
    );
    // Outside the hash, so that no object is written for this alone.
    if let Some(name) = facts.overlay {
        map_at(&mut object.body, &["metadata", "annotations"]).insert(OVERLAY_ANNOTATION.into(), name.into());
    }
    if let Some(live) = presence.live() {
        yield_placeholders(&mut object, live);
        object.claimed_fields = before.and_then(|before| forgotten_fields(before, live));
    }
    let change = Change {
        effect: Effect::Apply(Box::new(object), probe),
        ..change
    };
    Ok(Decision {
        change,
        entry,
        conflict,
        withheld_by: None,
    })
}

/// The entry to keep, if nobody has touched our fields.
fn if_intact(facts: Facts<'_>, entry: &Entry, object: &Object) -> Result<Option<Entry>> {
    let key = &facts.previous.key;
    let seen = if entry.needs_content() {
        facts.snapshot.whole(&entry.id)?
    } else {
        facts.snapshot.metadata(&entry.id)?
    };
    let Some(live) = seen.filter(|live| entry.is_intact(key, live)) else {
        return Ok(None);
    };
    let Lifecycle::Applied {
        hash,
        probe: Probe::Values(_),
        ..
    } = &entry.life
    else {
        return Ok(Some(entry.clone()));
    };

    // Format 1's probe may have missed something, so the object itself is compared before the probe is replaced.
    let probe = Probe::of(&object.id, &object.body);
    if probe.settings(live) != probe.settings(&object.body) {
        return Ok(None);
    }
    let life = Lifecycle::Applied {
        hash: hash.clone(),
        fingerprint: probe.fingerprint(key, live),
        probe,
    };
    Ok(Some(Entry { life, ..entry.clone() }))
}

/// The fields that we set, where others may hold them without having changed them: in an object that was restored, and
/// in one that Argo CD rewrites.
fn forgotten_fields(before: &Entry, live: &Value) -> Option<Value> {
    let is_restored = before.uid.as_deref() != Some(live.uid()) || our_fields(live).is_null();
    if !is_restored && !before.id.known_kind().is_argocd_resource() {
        return None;
    }
    serde_json::from_str(before.fields.as_deref()?).ok()
}

fn new_entry(object: &Object, uid: Option<String>, life: Lifecycle) -> Entry {
    let expires = object.id.is(Kind::Job) && !object.body.at("/spec/ttlSecondsAfterFinished").is_null();
    Entry {
        checks: object.checks.clone(),
        expires,
        ..Entry::new(&object.id, uid, life)
    }
}

fn pending_entry(object: &Object, hash: String, before: Option<&Entry>, masker: &Masker) -> Entry {
    let mut entry = new_entry(
        object,
        before.and_then(|before| before.uid.clone()),
        Lifecycle::Pending { hash },
    );
    entry.fields = before.and_then(|before| before.fields.clone());
    // Until the write succeeds, the live object still has its secrets where they were.
    entry.secrets = before.map(|before| before.secrets.clone()).unwrap_or_default();
    if before.is_some_and(|before| before.life == Lifecycle::Recovered) {
        entry.secrets.push(SecretLocation::anywhere());
    }
    for location in secret_location::find(&object.id, &object.body, masker) {
        if !entry.secrets.contains(&location) {
            entry.secrets.push(location);
        }
    }
    entry
}

fn handed_over_entry(object: &Object, before: Option<&Entry>, live: Option<&Value>) -> Entry {
    match before.filter(|before| !before.is_unfinished()) {
        Some(before) => Entry {
            checks: object.checks.clone(),
            ..before.clone()
        },
        None => new_entry(object, live.map(|live| live.uid().into()), Lifecycle::HandedOver),
    }
}

pub fn drift(writer: Option<&str>) -> String {
    writer.map_or("a field that argoboot set was changed or removed".into(), |writer| {
        format!("it was changed by {}", ownership::tool_of(writer))
    })
}

pub fn handed_over(id: &ObjectId, application: &ObjectId) -> Change {
    Change::new(
        id,
        Action::HandedOver,
        format!("Argo CD's Application {} syncs it", application.name),
    )
}

/// Once a controller has filled an empty key, applying the empty value would wipe its work.
fn yield_placeholders(object: &mut Object, live: &Value) {
    for key in placeholder_keys(&object.id, &object.body) {
        let fills =
            |entry: &Value| entry["manager"] != MANAGER && !entry["fieldsV1"]["f:data"][format!("f:{key}")].is_null();
        // An installer's value would go with its fields when they are adopted.
        if ownership::main_entries(live).any(|entry| fills(entry) && !ownership::is_installer(entry.text("/manager"))) {
            let placeholder = Pattern::new(&child_pointer("/data", &key));
            placeholder.remove_from(&mut object.body);
            object.ignored.push(placeholder);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::argocd::TRACKING_ANNOTATION;
    use crate::cluster::Detail;
    use crate::k8s::object::OWNER_LABEL;
    use crate::plan::Intent;
    use crate::plan::examples::{Example, applied, body};
    use crate::state::{Unit, UnitId};

    const LIVES: [&str; 7] = [
        "none",
        "applied",
        "older",
        "pending",
        "recovered",
        "handed over",
        "leaving",
    ];
    const PRESENCES: [&str; 5] = ["absent", "intact", "touched", "foreign", "synced"];

    fn decide(life: &str, presence: &str, intent: Intent) -> Result<Decision> {
        let (mut example, wanted) = (
            Example {
                intent,
                ..Example::new()
            },
            body("v1", "ConfigMap", "a"),
        );
        let (id, key, mut live) = (ObjectId::of(&wanted), example.state.key.clone(), applied(&wanted));
        let (hash, probe, fingerprint) = (key.hash(&wanted), Probe::Fields, Probe::Fields.fingerprint(&key, &live));
        let life = match life {
            "applied" => Some(Lifecycle::Applied {
                hash,
                probe,
                fingerprint,
            }),
            "older" => Some(Lifecycle::Applied {
                hash: "older".into(),
                probe,
                fingerprint,
            }),
            "pending" => Some(Lifecycle::Pending { hash }),
            "recovered" => Some(Lifecycle::Recovered),
            "handed over" => Some(Lifecycle::HandedOver),
            "leaving" => Some(Lifecycle::Leaving),
            _ => None,
        };
        let objects = life
            .map(|life| Entry::new(&id, Some("1".into()), life))
            .into_iter()
            .collect();
        example.state.units.insert(
            UnitId::Manifests,
            Unit {
                objects,
                ..Unit::default()
            },
        );
        match presence {
            "touched" => live["metadata"]["managedFields"][0]["fieldsV1"] = json!({}),
            "foreign" => live["metadata"]["labels"][OWNER_LABEL] = "another".into(),
            "synced" => live["metadata"]["annotations"][TRACKING_ANNOTATION] = "app:/ConfigMap:argocd/a".into(),
            _ => {}
        }
        match presence {
            "not read" => {}
            "absent" => example.snapshot.set(id, Detail::Metadata, None),
            _ => example.has(&live),
        }
        object(
            example.facts(),
            Object::new(wanted, "a test"),
            Circumstances {
                why: "why",
                application: None,
            },
        )
    }

    #[test]
    fn each_lifecycle_and_presence_has_its_action() -> Result<()> {
        use Action::{Adopt, Create, HandedOver, Repair, Unchanged, Update};
        for life in LIVES {
            let expected = match life {
                "applied" => [Repair, Unchanged, Repair, Adopt, HandedOver],
                _ => [Create, Update, Update, Adopt, HandedOver],
            };
            for (presence, action) in PRESENCES.into_iter().zip(expected) {
                let decision = decide(life, presence, Intent::default())?;
                assert_eq!(decision.change.action, action, "{life}, {presence}");
                assert_eq!(decision.conflict.is_some(), presence == "foreign", "{life}, {presence}");
                assert_eq!(
                    decision.withheld_by.is_some(),
                    (life, presence) == ("older", "synced"),
                    "{life}, {presence}"
                );
            }
        }
        Ok(())
    }

    #[test]
    fn whatever_is_applied_is_pending_first_and_nothing_is_decided_unread() -> Result<()> {
        for (adopts, reclaims) in [(false, false), (false, true), (true, false), (true, true)] {
            for life in LIVES {
                assert!(
                    decide(
                        life,
                        "not read",
                        Intent {
                            adopts,
                            reclaims,
                            renames: false
                        }
                    )
                    .is_err()
                );
                for presence in PRESENCES {
                    let Decision {
                        change,
                        entry,
                        conflict,
                        ..
                    } = decide(
                        life,
                        presence,
                        Intent {
                            adopts,
                            reclaims,
                            renames: false,
                        },
                    )?;
                    assert_eq!(change.action.applies(), change.object().is_some());
                    assert_eq!(change.action.applies(), entry.is_unfinished());
                    assert_eq!(change.action == Action::HandedOver, presence == "synced" && !reclaims);
                    assert_eq!(conflict.is_some(), presence == "foreign" && !adopts);
                }
            }
        }
        Ok(())
    }
}
