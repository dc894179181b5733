//! Which of a template's expressions make something of a secret.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::code::{self, Reference};
use crate::masking::Masker;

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
}

pub struct Provenance<'p> {
    context: &'p Map<String, Value>,
    masker: &'p Masker,
    locals: BTreeMap<&'p str, Secrecy>,
}

impl<'p> Provenance<'p> {
    /// A name has the worst that any binding gives it, wherever in the template that stands.
    pub fn new(bindings: &'p [Binding], context: &'p Map<String, Value>, masker: &'p Masker) -> Self {
        let mut provenance = Self {
            context,
            masker,
            locals: BTreeMap::new(),
        };
        loop {
            let before = provenance.locals.clone();
            for binding in bindings {
                let secrecy = provenance.of(&binding.code);
                for name in binding.names.iter().filter(|_| secrecy > Secrecy::Plain) {
                    let known = provenance.locals.entry(name).or_insert(secrecy);
                    *known = secrecy.max(*known);
                }
            }
            if provenance.locals == before {
                return provenance;
            }
        }
    }

    pub fn of(&self, code: &str) -> Secrecy {
        let references = code::references(code);
        match references.iter().map(|reference| self.of_reference(reference)).max() {
            None | Some(Secrecy::Plain) => Secrecy::Plain,
            Some(Secrecy::Holds) if code::only_picks(code) => Secrecy::Holds,
            Some(_) => Secrecy::Derived,
        }
    }

    fn of_reference(&self, reference: &Reference) -> Secrecy {
        let Some((name, keys)) = reference.split_first() else {
            return Secrecy::Plain;
        };
        if let Some(local) = self.locals.get(name.as_str()) {
            return *local;
        }
        if ["secrets", "__tera_context"].contains(&name.as_str()) {
            return Secrecy::Holds;
        }
        let mut value = self.context.get(name).unwrap_or(&Value::Null);
        for key in keys {
            value = match (value, key.parse::<usize>()) {
                (Value::Object(_), _) => &value[key],
                (Value::Array(_), Ok(index)) => &value[index],
                _ => break,
            };
        }
        if self.masker.is_in(value) {
            Secrecy::Holds
        } else {
            Secrecy::Plain
        }
    }
}
