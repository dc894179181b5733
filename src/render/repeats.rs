//! Objects that several units define. If they agree, one unit holds the object and the others note that they share it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Content, Desired};
use crate::k8s::object::ObjectId;
use crate::state::{SharedObject, State, UnitId};
use crate::support::error::with_hint;

/// Who defines an object, and its hash.
type Definitions = BTreeMap<ObjectId, (String, Option<String>)>;

/// The objects of the releases that weren't rendered.
fn recalled(desired: &Desired, state: &State) -> Definitions {
    let mut definitions = Definitions::new();
    for unit in desired
        .units
        .iter()
        .filter(|unit| !matches!(unit.content, Content::Rendered(_)))
    {
        for entry in state.units.get(&unit.id).into_iter().flat_map(|stored| &stored.objects) {
            definitions.insert(
                entry.id.clone(),
                (format!("the chart {}", unit.label), entry.hash().map(String::from)),
            );
        }
    }
    definitions
}

/// The releases that weren't rendered, and that share an object which nobody defines in the same way any more.
pub fn let_down(desired: &Desired, state: &State) -> BTreeSet<UnitId> {
    let mut let_down = BTreeSet::new();
    for unit in desired
        .units
        .iter()
        .filter(|unit| matches!(unit.content, Content::Unchanged))
    {
        let shared = state.release(&unit.id).map_or(&[][..], |record| &record.shared);
        if shared.is_empty() {
            continue;
        }
        let recalled = recalled(desired, state);
        for SharedObject { id, hash } in shared {
            let is_recalled = recalled.get(id).is_some_and(|(_, other)| other.as_ref() == Some(hash));
            if !is_recalled
                && !desired
                    .objects()
                    .any(|object| object.id == *id && state.key.hash(&object.body) == *hash)
            {
                let_down.insert(unit.id.clone());
            }
        }
    }
    let_down
}

/// Two sources for one object would undo each other on every run, unless they agree.
pub fn drop_repeats(desired: &mut Desired, state: &State) -> Result<()> {
    let mut seen = recalled(desired, state);
    for unit in &mut desired.units {
        let Content::Rendered(rendering) = &mut unit.content else {
            continue;
        };
        let mut own = BTreeSet::new();
        for object in std::mem::take(&mut rendering.objects) {
            if object.hook().is_some() {
                rendering.objects.push(object);
                continue;
            }
            let hash = state.key.hash(&object.body);
            match (seen.get(&object.id), &mut rendering.release) {
                (None, _) => {
                    seen.insert(object.id.clone(), (object.source.clone(), Some(hash)));
                    own.insert(object.id.clone());
                    rendering.objects.push(object);
                }
                (Some((source, other)), _) if other.as_ref() != Some(&hash) => {
                    let message = format!("{} is defined twice, by {source} and by {}", object.id, object.source);
                    return Err(with_hint(message, "remove one of them"));
                }
                (Some(_), Some((record, _))) if !own.contains(&object.id) => {
                    record.shared.push(SharedObject { id: object.id, hash });
                }
                (Some(_), _) => {}
            }
        }
    }
    Ok(())
}
