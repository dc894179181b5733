//! The functions that templates can call: Go's own, Sprig's and Helm's.

mod call;
mod casing;
mod certificates;
mod compare;
mod crypto;
mod dates;
mod dicts;
mod encoding;
mod helm;
mod host;
mod keys;
mod lists;
pub mod methods;
mod numbers;
mod paths;
mod patterns;
mod random;
mod secrets;
mod strings;
mod toml_text;

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

pub use call::Call;
pub use host::{Asked, ClusterView, Host, Lookup, Seed};
pub use patterns::translate as translate_pattern;

use super::template::MAX_OUTPUT_BYTES;
use super::template::value::Value;

/// As an upper bound on arguments: no limit.
const ANY: usize = usize::MAX;

pub struct Function {
    /// Names with a space between them. Most `must` variants are aliases, since a panic fails a render too.
    names: &'static str,
    arguments: std::ops::RangeInclusive<usize>,
    run: fn(&mut Call<'_, '_>) -> Result<Value>,
}

const fn function(
    names: &'static str,
    arguments: std::ops::RangeInclusive<usize>,
    run: fn(&mut Call<'_, '_>) -> Result<Value>,
) -> Function {
    Function { names, arguments, run }
}

impl Function {
    pub fn call(&self, host: &mut Host<'_>, arguments: &[Value]) -> Result<Value> {
        let name = || self.names.split(' ').next().unwrap_or_default();
        ensure!(
            self.arguments.contains(&arguments.len()),
            "wrong number of arguments for {}",
            name()
        );
        let value = (self.run)(&mut Call { host, arguments }).with_context(name)?;
        let cost = |value: &Value| match value {
            Value::List(list) => list.items.len(),
            Value::Map(map) => map.entries.borrow().len() / 8,
            _ => value.length().unwrap_or(0) / 32,
        };
        host.spend(cost(&value) + arguments.iter().map(cost).sum::<usize>() / 4)?;
        if std::mem::take(&mut host.has_drawn) {
            secrets::note_generated(&host.asked.generated, &value);
        } else if host.asked.generates {
            secrets::follow(&host.asked.generated, name(), arguments, &value);
        }
        if host.has_secrets {
            secrets::follow(host.masker, name(), arguments, &value);
        }
        fits(value.length().unwrap_or(0)).map(|()| value)
    }
}

static BY_NAME: LazyLock<HashMap<&'static str, &'static Function>> = LazyLock::new(|| {
    let groups: [&'static [Function]; 14] = [
        casing::FUNCTIONS,
        certificates::FUNCTIONS,
        compare::FUNCTIONS,
        crypto::FUNCTIONS,
        dates::FUNCTIONS,
        dicts::FUNCTIONS,
        encoding::FUNCTIONS,
        helm::FUNCTIONS,
        lists::FUNCTIONS,
        numbers::FUNCTIONS,
        paths::FUNCTIONS,
        patterns::FUNCTIONS,
        random::FUNCTIONS,
        strings::FUNCTIONS,
    ];
    groups
        .into_iter()
        .flatten()
        .flat_map(|function| function.names.split(' ').map(move |name| (name, function)))
        .collect()
});

pub fn find(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name).copied()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

/// Checks a size before it is allocated.
fn fits(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_OUTPUT_BYTES, "the result is past the limit of 64 MiB");
    Ok(())
}
