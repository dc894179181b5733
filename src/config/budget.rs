//! Limits on what a Tera template may do. Tera has none, so the template is rewritten to report to these filters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tera::{Error, Kwargs, State, Tera, TeraResult, Value};

use super::code;

const MAX_TURNS: usize = 2_000_000;
const MAX_TIME: Duration = Duration::from_secs(10);
/// For one value that a template makes, beyond the size of what it is given.
const MAX_VALUE_BYTES: usize = 4 << 20;
pub const MAX_TOTAL_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 100;
/// Each `~` copies all that is to its left.
const MAX_CONCATENATIONS: usize = 64;
/// What a value takes beyond its text.
const BYTES_PER_VALUE: usize = 16;
/// The filters whose result can be several times their input.
const GROWING: [&str; 11] = [
    "replace",
    "join",
    "indent",
    "split",
    "str",
    "escape",
    "escape_html",
    "escape_xml",
    "newlines_to_br",
    "json_encode",
    "b64_encode",
];

/// Clones share one account.
#[derive(Clone)]
pub struct Budget(Arc<Mutex<Spent>>);

struct Spent {
    started: Instant,
    max_value_bytes: usize,
    turns: usize,
    bytes: usize,
    /// What each `set` last stored.
    stored: HashMap<usize, usize>,
}

impl Spent {
    fn new(given_bytes: usize) -> Self {
        Self {
            started: Instant::now(),
            max_value_bytes: MAX_VALUE_BYTES + 2 * given_bytes,
            turns: 0,
            bytes: 0,
            stored: HashMap::new(),
        }
    }
}

fn past(what: &str, limit: &str) -> Error {
    Error::message(format!("{what} past the limit of {limit}"))
}

/// Stops early, since a value can hold another many times over.
fn add_size(value: &Value, depth: usize, limit: usize, size: &mut usize) -> TeraResult<()> {
    *size += BYTES_PER_VALUE + value.as_str().map_or(0, str::len);
    if depth > MAX_DEPTH {
        return Err(past("a value nests", "100 levels"));
    } else if *size > limit {
        return Err(past("a value grows", "4 MiB"));
    }
    for item in value.as_array().unwrap_or_default() {
        add_size(item, depth + 1, limit, size)?;
    }
    for (key, entry) in value.as_map().into_iter().flatten() {
        *size += key.as_str().map_or(0, str::len);
        add_size(entry, depth + 1, limit, size)?;
    }
    Ok(())
}

/// What a filter would add, where that isn't bounded by a small multiple of its input.
fn growth(filter: &str, value: &Value, arguments: &Kwargs) -> TeraResult<usize> {
    let text = value.as_str().unwrap_or_default();
    let argument = |name: &'static str| arguments.get::<&str>(name).ok().flatten().unwrap_or_default();
    let (times, each) = match filter {
        "replace" => (
            text.matches(argument("from")).count(),
            argument("to").len().saturating_sub(argument("from").len()),
        ),
        "join" => (value.len().unwrap_or(0), argument("sep").len()),
        "indent" => (
            text.lines().count(),
            arguments.get::<usize>("width")?.unwrap_or(4).min(1000),
        ),
        "split" => (text.matches(argument("pat")).count(), BYTES_PER_VALUE),
        _ => (0, 0),
    };
    Ok(times.saturating_mul(each))
}

impl Budget {
    pub fn attach(tera: &mut Tera) -> Self {
        let budget = Self(Arc::new(Mutex::new(Spent::new(0))));
        let own = budget.clone();
        tera.register_filter("argoboot_turn", move |captured: usize, _: Kwargs, _: &State<'_>| {
            own.spend(1, captured).map(|()| false)
        });
        let own = budget.clone();
        tera.register_filter("argoboot_over", move |items: Value, _: Kwargs, _: &State<'_>| {
            own.spend(items.len().unwrap_or(0), 0).map(|()| items)
        });
        let own = budget.clone();
        tera.register_filter("argoboot_item", move |item: Value, _: Kwargs, _: &State<'_>| {
            own.keep(&item).map(|()| item)
        });
        let own = budget.clone();
        tera.register_filter("argoboot_set", move |value: Value, arguments: Kwargs, _: &State<'_>| {
            own.store(arguments.must_get("id")?, &value).map(|()| value)
        });
        for filter in GROWING {
            let own = budget.clone();
            tera.register_filter(
                format!("argoboot_{filter}"),
                move |value: Value, arguments: Kwargs, state: &State<'_>| {
                    own.size(&value, growth(filter, &value, &arguments)?)?;
                    state.call_filter(filter, &value, arguments)
                },
            );
        }
        budget
    }

    fn spent(&self) -> MutexGuard<'_, Spent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For each render. `given_bytes` is the size of what the template can read.
    pub fn reset(&self, given_bytes: usize) {
        *self.spent() = Spent::new(given_bytes);
    }

    fn size(&self, value: &Value, mut size: usize) -> TeraResult<usize> {
        let limit = self.spent().max_value_bytes;
        add_size(value, 0, limit, &mut size)?;
        self.spend(0, 0).map(|()| size)
    }

    /// For a value that stays in memory until the render ends.
    pub fn keep(&self, value: &Value) -> TeraResult<()> {
        self.spend(0, self.size(value, 0)?)
    }

    fn store(&self, id: usize, value: &Value) -> TeraResult<()> {
        let size = self.size(value, 0)?;
        {
            let mut spent = self.spent();
            spent.bytes -= spent.stored.insert(id, size).unwrap_or(0);
        }
        self.spend(0, size)
    }

    pub fn spend(&self, turns: usize, bytes: usize) -> TeraResult<()> {
        let mut spent = self.spent();
        (spent.turns, spent.bytes) = (spent.turns + turns, spent.bytes + bytes);
        if spent.turns > MAX_TURNS {
            Err(past("its loops go", "2 million turns"))
        } else if spent.bytes > MAX_TOTAL_BYTES {
            Err(past("what it makes is", "64 MiB"))
        } else if spent.started.elapsed() > MAX_TIME {
            Err(past("it runs", "10 seconds"))
        } else {
            Ok(())
        }
    }
}

/// A tag's body that counts one turn of a loop. `captured` is how much text the turn may add to a `set` block.
pub fn turn(captured: usize) -> String {
    format!("if {captured} | argoboot_turn %}}{{% endif")
}

pub fn has_too_many_concatenations(code: &str) -> bool {
    code::tokens(code).iter().filter(|token| **token == "~").count() > MAX_CONCATENATIONS
}

/// The code, with its growing filters and its list comprehensions accounted for.
pub fn meter(code: &str) -> String {
    /// Where an open bracket stands in the output, and how far its comprehension has got.
    struct Bracket {
        inside: usize,
        is_comprehension: bool,
        is_in_source: bool,
    }
    let (mut out, mut brackets, mut previous) = (String::new(), Vec::<Bracket>::new(), "");
    for token in code::tokens(code) {
        if let Some(bracket) = brackets.last_mut().filter(|_| previous != ".") {
            if token == "for" {
                out.insert(bracket.inside, '(');
                out.push_str(") | argoboot_item ");
                bracket.is_comprehension = true;
            } else if ["if", "]"].contains(&token) && std::mem::take(&mut bracket.is_in_source) {
                out.push_str(") | argoboot_over ");
            }
        }
        if previous == "|" && GROWING.contains(&token) {
            out.push_str("argoboot_");
        }
        out.push_str(token);
        match (token, brackets.last_mut()) {
            ("[" | "(" | "{", _) => brackets.push(Bracket {
                inside: out.len(),
                is_comprehension: false,
                is_in_source: false,
            }),
            ("]" | ")" | "}", _) => {
                brackets.pop();
            }
            ("in", Some(bracket)) if bracket.is_comprehension => {
                out.push_str(" (");
                (bracket.is_comprehension, bracket.is_in_source) = (false, true);
            }
            _ => {}
        }
        if !token.trim().is_empty() {
            previous = token;
        }
    }
    out
}
