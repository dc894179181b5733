//! Tera, with each value kept whole: a template prints placeholders, its output is parsed, and then values go in.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Map, Value};
use tera::{ErrorKind, Kwargs, State, Tera};

use super::budget::{Budget, MAX_TOTAL_BYTES};
use super::provenance::{Provenance, Secrecy};
use super::tags::{self, Rewritten};
use crate::secrets::masking::{MASK, Masker, SHORTEST_PART};
use crate::support::json::{Fields, text_of, visit_scalars};
use crate::yaml::{self, Kind, Node, Position};

/// Starts and ends a placeholder. It is random, so that no user's text can pass for one.
static MARK: LazyLock<String> = LazyLock::new(|| format!("v{:016x}", rand::random::<u64>()));

const NAME: &str = "template";

/// The names that templates can use.
#[derive(Clone, Default)]
pub struct Context {
    tera: tera::Context,
    /// The same, for suggesting a name.
    names: Map<String, Value>,
    /// Roughly how many bytes each name stands for.
    sizes: BTreeMap<&'static str, usize>,
    /// Learns what templates make of secrets.
    pub masker: Masker,
}

impl Context {
    pub fn new(masker: &Masker) -> Self {
        Self {
            masker: masker.clone(),
            ..Self::default()
        }
    }

    pub fn set(&mut self, name: &'static str, value: Value) {
        self.tera.insert(name, &value);
        self.sizes.insert(
            name,
            value.to_string().len() + 16 * crate::support::json::count_nodes(&value),
        );
        self.names.insert(name.into(), value);
    }

    fn undefined(&self, line: u32, expression: &str) -> yaml::Error {
        let error = at_line(line, format!("`{expression}` is not defined"));
        let mut scope = Some(&self.names);
        for key in expression.split('.') {
            let Some(names) = scope else { break };
            match names.get(key) {
                Some(inner) => scope = inner.as_object(),
                None if key == "cluster" && !self.names.contains_key(key) => {
                    let hint = "put the value in a variable, and use that in `cluster` too";
                    return at_line(line, format!("`{expression}` isn't known yet here")).with_hint(Some(hint.into()));
                }
                None if names.is_empty() && expression.starts_with("tf.") => {
                    return error.with_hint(Some("pass --tf-outputs".into()));
                }
                None => return error.with_hint(crate::support::suggest::hint(key, names.keys().map(String::as_str))),
            }
        }
        error
    }
}

/// A value that a template has printed.
struct Held {
    /// The index of its expression.
    expression: usize,
    value: Value,
    /// A part of a secret that is too short to be found in other text.
    is_fragment: bool,
}

#[derive(Default)]
struct Run {
    held: Vec<Held>,
    undefined: Option<usize>,
}

pub struct Template {
    tera: Tera,
    parts: Rewritten,
    run: Arc<Mutex<Run>>,
    budget: Budget,
}

/// Takes a template's output, up to the limit.
struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TOTAL_BYTES {
            return Err(std::io::ErrorKind::StorageFull.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn lock(run: &Mutex<Run>) -> MutexGuard<'_, Run> {
    run.lock().unwrap_or_else(PoisonError::into_inner)
}

fn at_line(line: u32, message: impl Into<String>) -> yaml::Error {
    yaml::Error::new(Position { line, column: 1 }, message)
}

/// The text with its values in place. The error is the index of an expression whose value can't be part of a string.
fn expand(text: &str, held: &[Held], masker: &Masker) -> Result<String, usize> {
    let (mut out, mut has_fragment) = (String::new(), false);
    for (position, piece) in text.split(&*MARK).enumerate() {
        let index = piece.parse::<usize>().ok().filter(|_| position % 2 == 1);
        let Some(held) = index.and_then(|index| held.get(index)) else {
            out.push_str(piece);
            continue;
        };
        match &held.value {
            Value::String(text) => out.push_str(text),
            value @ (Value::Number(_) | Value::Bool(_)) => out.push_str(&value.to_string()),
            _ => return Err(held.expression),
        }
        has_fragment |= held.is_fragment;
    }
    if has_fragment {
        masker.add_derived(&out);
    }
    Ok(out)
}

fn add_filters(tera: &mut Tera, run: &Arc<Mutex<Run>>, budget: &Budget) {
    for (name, holds) in [("argoboot_hold", true), ("argoboot_defined", false)] {
        let (run, budget) = (run.clone(), budget.clone());
        tera.register_filter(name, move |value: tera::Value, arguments: Kwargs, _: &State<'_>| {
            let (expression, mut run) = (arguments.must_get::<usize>("id")?, lock(&run));
            if value.is_undefined() {
                run.undefined = Some(expression);
                return Err(tera::Error::message("undefined"));
            } else if !holds {
                return Ok(value);
            }
            budget.keep(&value)?;
            // What a component returns has placeholders of its own.
            let value = match value.as_str() {
                Some(text) => expand_early(text, &run)?.into(),
                None => serde_json::to_value(&value).map_err(tera::Error::message)?,
            };
            budget.spend(0, value.text("").len())?;
            run.held.push(Held {
                expression,
                value,
                is_fragment: false,
            });
            Ok(format!("{0}{1}{0}", *MARK, run.held.len() - 1).into())
        });
    }
    let run = run.clone();
    tera.register_filter("argoboot_expand", move |text: &str, _: Kwargs, _: &State<'_>| {
        expand_early(text, &lock(&run))
    });
    tera.register_filter("b64_encode", |text: &str, _: Kwargs, _: &State<'_>| {
        crate::support::json::base64(text)
    });
    tera.register_filter("json_encode", |value: tera::Value, _: Kwargs, _: &State<'_>| {
        serde_json::to_string(&value).map_err(tera::Error::message)
    });
}

/// For text that the template has captured, and may go on to filter.
fn expand_early(text: &str, run: &Run) -> tera::TeraResult<String> {
    expand(text, &run.held, &Masker::default())
        .map_err(|_| tera::Error::message("a map, a list or null can't be part of a string"))
}

impl Template {
    pub fn compile(source: &str) -> Result<Self, yaml::Error> {
        let mut parts = tags::rewrite(source);
        if let Some(refusal) = parts.refusal.take() {
            return Err(refusal);
        }
        let (mut tera, run) = (Tera::default(), Arc::<Mutex<Run>>::default());
        let budget = Budget::attach(&mut tera);
        add_filters(&mut tera, &run, &budget);
        tera.add_raw_template(NAME, &parts.source)
            .map_err(|error| explain(&error))?;
        Ok(Self {
            tera,
            parts,
            run,
            budget,
        })
    }

    /// Renders a YAML file.
    pub fn render_documents(&self, context: &Context) -> Result<Vec<Node>, yaml::Error> {
        let (text, held) = self.render(context)?;
        let mut documents = yaml::parse_file(&text)?;
        for document in &mut documents {
            document.rewrite_scalars(&mut |node| self.substitute(node, &held, &context.masker))?;
        }
        Ok(documents)
    }

    fn render(&self, context: &Context) -> Result<(String, Vec<Held>), yaml::Error> {
        self.budget.reset(context.sizes.values().sum());
        let mut output = Bounded(Vec::new());
        let rendered = self.tera.render_to(NAME, &context.tera, &mut output);
        let mut run = std::mem::take(&mut *lock(&self.run));
        if let Some(expression) = run.undefined.and_then(|id| self.parts.expressions.get(id)) {
            return Err(context.undefined(expression.line, &expression.text));
        }
        let mut error = rendered.err().map(|error| explain(&error));
        if !context.masker.is_empty() {
            let provenance = Provenance::new(&self.parts.bindings, &context.names, &context.masker);
            self.learn_secrets(&mut run.held, &provenance, &context.masker);
            if let Some(error) = &mut error {
                self.hide_quotations(error, &provenance);
            }
        }
        match error {
            Some(error) => Err(error),
            None => Ok((String::from_utf8_lossy(&output.0).into_owned(), run.held)),
        }
    }

    /// Whatever is made of a secret is a secret too.
    fn learn_secrets(&self, held: &mut [Held], provenance: &Provenance<'_>, masker: &Masker) {
        let mut judged: BTreeMap<usize, (Secrecy, HashSet<String>)> = BTreeMap::new();
        for held in held {
            let code = self.parts.expressions.get(held.expression).map_or("", |it| &it.text);
            let (secrecy, given) = judged
                .entry(held.expression)
                .or_insert_with(|| match provenance.of(code) {
                    Secrecy::Plain => (Secrecy::Plain, HashSet::new()),
                    secrecy => (secrecy, provenance.given_texts(code)),
                });
            if *secrecy == Secrecy::Plain {
                continue;
            }
            // Even what only picks makes something new if it takes a string apart.
            visit_scalars(&held.value, "", &mut |_, scalar| {
                if (scalar.is_string() || scalar.is_number()) && !given.contains(&text_of(scalar)) {
                    masker.add_derived(&text_of(scalar));
                }
            });
            held.is_fragment = text_of(&held.value).trim().len() < SHORTEST_PART && masker.is_in(&held.value);
        }
    }

    /// Tera quotes the value that a filter can't take.
    fn hide_quotations(&self, error: &mut yaml::Error, provenance: &Provenance<'_>) {
        let tag_line = self
            .parts
            .tags
            .iter()
            .map(|tag| tag.line)
            .filter(|line| *line <= error.at.line)
            .max();
        for tag in self.parts.tags.iter().filter(|tag| Some(tag.line) == tag_line) {
            if provenance.of(&tag.text) != Secrecy::Derived {
                continue;
            } else if tag.text.contains("throw") {
                error.message = format!("the template threw an error that is made from a secret: {MASK}");
            } else if let Some((first, last)) = error.message.find(['`', '"']).zip(error.message.rfind(['`', '"'])) {
                error.message.replace_range(first..=last, MASK);
            }
        }
    }

    /// A scalar that is exactly one placeholder becomes the value itself, of whatever type.
    fn substitute(&self, node: &mut Node, held: &[Held], masker: &Masker) -> Result<(), yaml::Error> {
        let Some(text) = node.text().filter(|text| text.contains(&*MARK)) else {
            return Ok(());
        };
        let index = text
            .strip_prefix(&*MARK)
            .and_then(|rest| rest.strip_suffix(&*MARK)?.parse::<usize>().ok());
        *node = match index.and_then(|index| held.get(index)) {
            Some(Held { value, .. }) if !value.is_string() => Node::from_json(value.clone(), node.at),
            _ => Node {
                kind: Kind::Text(expand(text, held, masker).map_err(|expression| self.not_text(expression))?),
                at: node.at,
            },
        };
        Ok(())
    }

    fn not_text(&self, expression: usize) -> yaml::Error {
        let (line, text) = self
            .parts
            .expressions
            .get(expression)
            .map_or((1, ""), |it| (it.line, it.text.as_str()));
        let hint = "make it the whole value, or use the join or json_encode filter";
        at_line(
            line,
            format!("`{text}` is a map, a list or null, so it can't be part of a string"),
        )
        .with_hint(Some(hint.into()))
    }
}

/// Renders one string of the config in place.
pub fn render_scalar(node: &mut Node, context: &Context) -> Result<(), yaml::Error> {
    let Some(source) = node.text().filter(|text| tags::has_tags(text)) else {
        return Ok(());
    };
    let at = node.at;
    let here = |error: yaml::Error| yaml::Error {
        at: Position {
            line: at.line + error.at.line.max(1) - 1,
            ..at
        },
        ..error
    };
    let template = Template::compile(source).map_err(here)?;
    let (text, held) = template.render(context).map_err(here)?;
    node.kind = Kind::Text(text);
    template.substitute(node, &held, &context.masker).map_err(here)
}

fn explain(error: &tera::Error) -> yaml::Error {
    match error.kind() {
        ErrorKind::SyntaxError(report) => {
            let hint =
                "if this `{{ }}` is for Helm or Argo CD, wrap it in {% raw %} and {% endraw %}, or use a plain file";
            at_line(
                report.span().start_line as u32,
                format!("template error: {}", report.message()),
            )
            .with_hint(Some(hint.into()))
        }
        // Only `Bounded` fails a write.
        ErrorKind::Io(_) => at_line(1, "its output is past the limit of 64 MiB"),
        ErrorKind::RenderingError(report) => at_line(report.span().start_line as u32, report.message()),
        _ => at_line(
            1,
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: "),
        ),
    }
}
