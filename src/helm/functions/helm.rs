//! Functions that check a chart's input or ask about the cluster.

use std::collections::btree_map::Entry;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::{Call, Function, Lookup, function};
use crate::helm::semver::{Constraint, Version};
use crate::helm::template::value::{MapKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("fail", 1..=1, |c| bail!("{}", c.text(0)?)),
    function("required", 2..=2, |c| match c.get(1)? {
        Value::Text(text) if text.is_empty() => bail!("{}", c.text(0)?),
        value if value.is_nil() => bail!("{}", c.text(0)?),
        value => Ok(value.clone()),
    }),
    function("semver", 1..=1, |c| Ok(Value::Version(Rc::new(c.text(0)?.parse()?)))),
    function("semverCompare", 2..=2, |c| {
        Ok(c.text(0)?
            .parse::<Constraint>()?
            .allows(&c.text(1)?.parse::<Version>()?)
            .into())
    }),
    // Helm doesn't resolve names either, unless it is told to.
    function("getHostByName", 1..=1, |c| c.text(0).map(|_| "".into())),
    function("lookup", 4..=4, lookup),
];

fn lookup(call: &mut Call<'_, '_>) -> Result<Value> {
    let [api_version, kind, namespace, name] = [0, 1, 2, 3].map(|index| call.text(index).map(String::from));
    let lookup = Lookup {
        api_version: api_version?,
        kind: kind?,
        namespace: namespace?,
        name: name?,
    };
    call.host.spend(1_000)?;
    call.host.has_secrets |= lookup.kind == "Secret";
    let found = match call.host.asked.lookups.entry(lookup) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let found = call.host.cluster.lookup(new.key())?;
            new.insert(found)
        }
    };
    Ok(if found.is_null() {
        Value::map::<&str>(MapKind::Any, [])
    } else {
        (&*found).into()
    })
}
