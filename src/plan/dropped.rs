//! Makes sure that what the config has dropped goes, and that what it has given up to a controller stays.
//!
//! An apply removes a field that it leaves out only if no other manager holds it, and always if none does. So both are
//! settled in `managedFields` first, which changes no value, and the apply then does it all in one write.

use serde_json::{Value, json};

use super::{Action, Plan};
use crate::k8s::field_set::{self, FieldPath};
use crate::k8s::object::MANAGER;
use crate::live::Snapshot;
use crate::live::ownership::is_replaced_by_adoption;
use crate::render::Object;
use crate::render::ignore::{self, Steps};
use crate::state::{is_our_entry, our_fields};
use crate::support::json::Fields;

/// Holds the fields that argoboot has let go of, until somebody else sets them.
pub const SPARED_MANAGER: &str = "argoboot-spared";
/// It rewrites an Application's spec in normal form, and so comes to hold lists that it didn't set.
const NORMALISER: &str = "argocd-application-controller";
/// Built-in maps in which each key stands alone.
const OPEN_MAPS: [&str; 5] = ["f:metadata", "f:labels", "f:annotations", "f:data", "f:binaryData"];
/// The server fills each of these from the other, so one can't go alone.
const TWINS: [[&str; 2]; 2] = [
    ["f:serviceAccountName", "f:serviceAccount"],
    ["f:serviceAccount", "f:serviceAccountName"],
];

struct Dropped {
    path: FieldPath,
    members: Value,
    /// Whether a manager that has only added to it keeps what it added.
    spares_additions: bool,
}

struct Walk<'w> {
    object: &'w Object,
    dropped: Vec<Dropped>,
    given_up: Vec<FieldPath>,
}

/// The `managedFields` that `live` needs before the object is applied, unless it has them. With `adopts`, the
/// installers' fields count as ours.
pub fn managers_for(object: &Object, live: &Value, adopts: bool) -> Option<Vec<Value>> {
    let is_ours = |entry: &Value| is_our_entry(entry) || (adopts && is_replaced_by_adoption(entry));
    let before = live.items("/metadata/managedFields");
    let mut set_by_us = object.claimed_fields.clone().unwrap_or_else(|| json!({}));
    for entry in before {
        if is_ours(entry) {
            field_set::unite(&mut set_by_us, &entry["fieldsV1"]);
        } else if entry["manager"] == NORMALISER
            && let Some(spec) = entry["fieldsV1"].get("f:spec")
        {
            field_set::insert(&mut set_by_us, &["f:spec".into()], spec);
        }
    }
    field_set::remove(&mut set_by_us, &["f:status".into()]);
    let walk = Walk::over(object, &set_by_us);

    let (mut managers, mut claimed, mut spared) = (before.to_vec(), json!({}), json!({}));
    for field in &walk.dropped {
        let mut is_held_by_us = false;
        for entry in managers.iter_mut().filter(|entry| entry["subresource"] != "status") {
            let Some(theirs) = field_set::get(&entry["fieldsV1"], &field.path) else {
                continue;
            };
            if is_ours(entry) {
                is_held_by_us = true;
            } else if !field.spares_additions || field_set::share_a_leaf(&field.members, theirs) {
                field_set::remove(&mut entry["fieldsV1"], &field.path);
            }
        }
        if !is_held_by_us {
            field_set::insert(&mut claimed, &field.path, &field.members);
        }
    }
    for path in &walk.given_up {
        for entry in managers.iter_mut().filter(|entry| is_ours(entry)) {
            if let Some(members) = field_set::remove(&mut entry["fieldsV1"], path) {
                field_set::insert(&mut spared, path, &members);
            }
        }
    }
    add_fields(&mut managers, object, (MANAGER, "Apply"), claimed);
    add_fields(&mut managers, object, (SPARED_MANAGER, "Update"), spared);
    if managers == before {
        return None;
    }
    managers.retain(|entry| !field_set::is_leaf(&entry["fieldsV1"]));
    Some(managers)
}

/// The fields that the object drops, and that somebody holds in `applied` all the same.
pub fn survivors(object: &Object, before: &Value, applied: &Value) -> Value {
    let mut set_by_us = object.claimed_fields.clone().unwrap_or_else(|| json!({}));
    field_set::unite(&mut set_by_us, &our_fields(before)["fieldsV1"]);
    let mut survivors = json!({});
    for field in Walk::over(object, &set_by_us).dropped {
        for entry in applied.items("/metadata/managedFields") {
            let theirs = field_set::get(&entry["fieldsV1"], &field.path).filter(|_| entry["subresource"] != "status");
            if !is_our_entry(entry) && theirs.is_some_and(|theirs| field_set::share_a_leaf(&field.members, theirs)) {
                field_set::insert(&mut survivors, &field.path, &field.members);
            }
        }
    }
    survivors
}

/// For the objects of which neither `managedFields` nor the state says what we set.
pub fn untraceable_note(plan: &Plan, snapshot: &Snapshot) -> Option<String> {
    let mut names = Vec::new();
    for change in plan
        .changes()
        .filter(|change| matches!(change.action, Action::Update | Action::Repair))
    {
        if let Some((object, live)) = change.object().zip(snapshot.if_read(&change.id))
            && object.claimed_fields.is_none()
            && our_fields(live).is_null()
        {
            names.push(change.id.to_string());
        }
    }
    (!names.is_empty()).then(|| {
        let names = super::first_of(names, 5);
        format!("these were restored without a record of their fields, so any that the config has dropped since then stay: {names}")
    })
}

pub fn add_fields(managers: &mut Vec<Value>, object: &Object, (manager, operation): (&str, &str), fields: Value) {
    if field_set::is_leaf(&fields) {
        return;
    }
    let is_same = |entry: &&mut Value| entry["manager"] == manager && entry["operation"] == operation;
    match managers.iter_mut().find(is_same) {
        Some(entry) => field_set::unite(&mut entry["fieldsV1"], &fields),
        None => managers.push(field_set::entry(manager, operation, &object.id.api_version, fields)),
    }
}

impl<'w> Walk<'w> {
    fn over(object: &'w Object, set_by_us: &Value) -> Self {
        let mut walk = Self {
            object,
            dropped: Vec::new(),
            given_up: Vec::new(),
        };
        let ignored: Vec<Steps<'_>> = object.ignored.iter().map(ignore::Pattern::steps).collect();
        walk.visit(set_by_us, &object.body, &ignored, &[]);
        walk
    }

    fn visit(&mut self, set: &Value, wanted: &Value, ignored: &[Steps<'_>], parent: &[String]) {
        for (member, members) in field_set::children(set) {
            let path: FieldPath = [parent, std::slice::from_ref(member)].concat();
            let field = member.strip_prefix("f:");
            if field.is_some_and(|field| ignored.iter().any(|steps| ignore::ends_at(steps, field))) {
                self.given_up.push(path);
                continue;
            }
            let mut ignored_below: Vec<Steps<'_>> = Vec::new();
            for steps in ignored {
                ignored_below.extend(match field {
                    Some(field) => ignore::below_key(steps, field),
                    None => {
                        field_set::position(wanted, member).and_then(|at| ignore::below_item(steps, at, &wanted[at]))
                    }
                });
            }
            if let Some(part) = field_set::part(wanted, member) {
                self.visit(members, part, &ignored_below, &path);
            } else if field.is_some() && self.goes_piecemeal(member, members, &ignored_below) {
                self.visit(members, &Value::Null, &ignored_below, &path);
            } else {
                self.drop_field(path, members, wanted);
            }
        }
    }

    /// Otherwise it is a built-in struct, which would be invalid with only its defaults left.
    fn goes_piecemeal(&self, member: &str, members: &Value, ignored: &[Steps<'_>]) -> bool {
        let is_list = field_set::children(members).any(|(member, _)| !member.starts_with("f:"));
        !field_set::is_leaf(members)
            && (is_list || self.object.id.is_custom() || OPEN_MAPS.contains(&member) || !ignored.is_empty())
    }

    fn drop_field(&mut self, path: FieldPath, members: &Value, wanted: &Value) {
        let Some((member, parent)) = path.split_last() else {
            return;
        };
        for [field, twin] in TWINS {
            let is_of_pod = parent.last().is_some_and(|holder| holder == "f:spec") && !self.object.id.is_custom();
            if member == field && is_of_pod && field_set::part(wanted, twin).is_none() {
                self.dropped.push(Dropped {
                    path: [parent, &[twin.to_owned()]].concat(),
                    members: json!({}),
                    spares_additions: false,
                });
            }
        }
        self.dropped.push(Dropped {
            spares_additions: member.starts_with("f:"),
            members: members.clone(),
            path,
        });
    }
}
