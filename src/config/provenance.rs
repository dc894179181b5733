//! Which of a template's expressions make something of a secret.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::code::{self, ANY_KEY, Reference};
use crate::secrets::masking::Masker;
use crate::support::json::{text_of, visit_scalars};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    Plain,
    /// It may hold secrets, each just as it is known already.
    Holds,
    /// It is worked out from a secret.
    Derived,
}

/// A `set`, a `for` or a component's parameters: names that get their values from some code.
pub struct Binding {
    pub names: Vec<String>,
    pub code: String,
    /// Whether the last name takes each item in turn.
    pub iterates: bool,
}

/// What a name may stand for.
#[derive(Clone, Default)]
struct Origin<'p> {
    /// Parts of the context.
    values: Vec<&'p Value>,
    is_derived: bool,
}

pub struct Provenance<'p> {
    context: &'p Map<String, Value>,
    masker: &'p Masker,
    locals: BTreeMap<&'p str, Origin<'p>>,
}

fn pick<'v>(values: Vec<&'v Value>, key: &str) -> Vec<&'v Value> {
    let mut picked = Vec::new();
    for value in values {
        match (value, key.parse::<usize>()) {
            (Value::Object(entries), _) if key == ANY_KEY => picked.extend(entries.values()),
            (Value::Object(entries), _) => picked.extend(entries.get(key)),
            (Value::Array(items), Ok(index)) => picked.extend(items.get(index)),
            (Value::Array(items), Err(_)) => picked.extend(items),
            _ => picked.push(value),
        }
    }
    picked
}

impl<'p> Provenance<'p> {
    /// A name stands for all that any binding gives it, wherever in the template that is.
    pub fn new(bindings: &'p [Binding], context: &'p Map<String, Value>, masker: &'p Masker) -> Self {
        let mut provenance = Self {
            context,
            masker,
            locals: BTreeMap::new(),
        };
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for binding in bindings {
                has_grown |= provenance.bind(binding);
            }
        }
        provenance
    }

    /// Returns whether that has added anything.
    fn bind(&mut self, binding: &'p Binding) -> bool {
        let (is_derived, mut has_grown) = (self.of(&binding.code) == Secrecy::Derived, false);
        let mut values = Vec::new();
        if let Some(reference) = code::references(&binding.code)
            .first()
            .filter(|_| code::only_picks(&binding.code))
        {
            values = self.origin(reference).values;
        }
        if binding.iterates {
            values = pick(values, ANY_KEY);
        }
        for name in binding.names.iter().rev() {
            let local = self.locals.entry(name).or_default();
            has_grown |= is_derived && !local.is_derived;
            local.is_derived |= is_derived;
            let mut known: HashSet<*const Value> =
                local.values.iter().map(|value| std::ptr::from_ref(*value)).collect();
            for value in values
                .drain(..)
                .filter(|value| known.insert(std::ptr::from_ref(*value)))
            {
                local.values.push(value);
                has_grown = true;
            }
        }
        has_grown
    }

    fn origin(&self, reference: &Reference) -> Origin<'p> {
        let Some((name, keys)) = reference.split_first() else {
            return Origin::default();
        };
        let mut origin = self.locals.get(name.as_str()).cloned().unwrap_or_default();
        origin.values.extend(self.context.get(name));
        origin.is_derived |= name == "__tera_context";
        for key in keys {
            origin.values = pick(origin.values, key);
        }
        origin
    }

    pub fn of(&self, code: &str) -> Secrecy {
        let mut secrecy = Secrecy::Plain;
        for reference in code::references(code) {
            let origin = self.origin(&reference);
            if origin.is_derived {
                return Secrecy::Derived;
            } else if origin.values.iter().any(|value| self.masker.is_in(value)) {
                secrecy = Secrecy::Holds;
            }
        }
        if secrecy == Secrecy::Holds && !code::only_picks(code) {
            Secrecy::Derived
        } else {
            secrecy
        }
    }

    /// The texts that the code can pass on as they are: its own strings, and those that it is given.
    pub fn given_texts(&self, code: &str) -> HashSet<String> {
        let mut texts = HashSet::new();
        for word in code::words(code)
            .into_iter()
            .filter(|word| word.starts_with(['"', '\'', '`']))
        {
            texts.insert(word.trim_matches(['"', '\'', '`']).to_owned());
        }
        for reference in code::references(code) {
            for value in self.origin(&reference).values {
                visit_scalars(value, "", &mut |_, scalar| {
                    texts.insert(text_of(scalar));
                });
            }
        }
        texts
    }
}
