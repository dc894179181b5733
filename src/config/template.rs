//! Tera, with each value kept whole: a template prints placeholders, its output is parsed, and then values go in.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Map, Value};
use tera::{ErrorKind, Kwargs, State, Tera};

use super::tags::{self, Expression};
use crate::masking::Masker;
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
                None => return error.with_hint(crate::suggest::hint(key, names.keys().map(String::as_str))),
            }
        }
        error
    }
}

#[derive(Default)]
struct Run {
    /// Each printed value, with the index of its expression.
    held: Vec<(usize, Value)>,
    undefined: Option<usize>,
}

pub struct Template {
    tera: Tera,
    expressions: Vec<Expression>,
    run: Arc<Mutex<Run>>,
}

fn lock(run: &Mutex<Run>) -> MutexGuard<'_, Run> {
    run.lock().unwrap_or_else(PoisonError::into_inner)
}

fn at_line(line: u32, message: impl Into<String>) -> yaml::Error {
    yaml::Error::new(Position { line, column: 1 }, message)
}

impl Template {
    pub fn compile(source: &str) -> Result<Self, yaml::Error> {
        let rewritten = tags::rewrite(source);
        if let Some(line) = rewritten.filter_block {
            let hint = "filter the value, as in `{{ x | upper }}`";
            return Err(at_line(line, "`{% filter %}` blocks aren't supported").with_hint(Some(hint.into())));
        }
        let (mut tera, run) = (Tera::default(), Arc::<Mutex<Run>>::default());
        for (name, holds) in [("argoboot_hold", true), ("argoboot_defined", false)] {
            let run = run.clone();
            tera.register_filter(name, move |value: tera::Value, arguments: Kwargs, _: &State<'_>| {
                let (id, mut run) = (arguments.must_get::<usize>("id")?, lock(&run));
                if value.is_undefined() {
                    run.undefined = Some(id);
                    return Err(tera::Error::message("undefined"));
                } else if !holds {
                    return Ok(value);
                }
                run.held
                    .push((id, serde_json::to_value(&value).map_err(tera::Error::message)?));
                Ok(format!("{0}{1}{0}", *MARK, run.held.len() - 1).into())
            });
        }
        tera.register_filter("b64_encode", |text: &str, _: Kwargs, _: &State<'_>| {
            crate::json::base64(text)
        });
        tera.register_filter("json_encode", |value: tera::Value, _: Kwargs, _: &State<'_>| {
            serde_json::to_string(&value).map_err(tera::Error::message)
        });
        tera.add_raw_template(NAME, &rewritten.source)
            .map_err(|error| explain(&error))?;
        Ok(Self {
            tera,
            expressions: rewritten.expressions,
            run,
        })
    }

    /// Renders a YAML file.
    pub fn render_documents(&self, context: &Context) -> Result<Vec<Node>, yaml::Error> {
        let (text, held) = self.render(context)?;
        let mut documents = yaml::parse_documents(&text)?;
        for document in &mut documents {
            document.rewrite_scalars(&mut |node| self.substitute(node, &held))?;
        }
        Ok(documents)
    }

    fn render(&self, context: &Context) -> Result<(String, Vec<(usize, Value)>), yaml::Error> {
        let rendered = self.tera.render(NAME, &context.tera);
        let run = std::mem::take(&mut *lock(&self.run));
        if let Some(expression) = run.undefined.and_then(|id| self.expressions.get(id)) {
            return Err(context.undefined(expression.line, &expression.text));
        }
        // What a filter makes of a secret is a secret too.
        let is_secret = |id: usize| self.expressions.get(id).is_some_and(|e| e.text.starts_with("secrets."));
        for (id, value) in &run.held {
            if is_secret(*id) {
                context.masker.add_all(value);
            }
        }
        Ok((rendered.map_err(|error| explain(&error))?, run.held))
    }

    /// A scalar that is exactly one placeholder becomes the value itself, of whatever type.
    fn substitute(&self, node: &mut Node, held: &[(usize, Value)]) -> Result<(), yaml::Error> {
        let Some(text) = node.text().filter(|text| text.contains(&*MARK)) else {
            return Ok(());
        };
        let index = text
            .strip_prefix(&*MARK)
            .and_then(|rest| rest.strip_suffix(&*MARK)?.parse::<usize>().ok());
        *node = match index.and_then(|index| held.get(index)) {
            Some((_, value)) if !value.is_string() => Node::from_json(value.clone(), node.at),
            _ => Node {
                kind: Kind::Text(self.expand(text, held)?),
                at: node.at,
            },
        };
        Ok(())
    }

    fn expand(&self, text: &str, held: &[(usize, Value)]) -> Result<String, yaml::Error> {
        let mut out = String::new();
        for (position, piece) in text.split(&*MARK).enumerate() {
            let index = piece.parse::<usize>().ok().filter(|_| position % 2 == 1);
            match index.and_then(|index| Some((index, held.get(index)?))) {
                None => out.push_str(piece),
                // Text captured by `{% set %}` holds earlier placeholders.
                Some((index, (_, Value::String(text)))) => out.push_str(&self.expand(text, &held[..index])?),
                Some((_, (_, value @ (Value::Number(_) | Value::Bool(_))))) => out.push_str(&value.to_string()),
                Some((_, (id, _))) => {
                    let (line, text) = self.expressions.get(*id).map_or((1, ""), |e| (e.line, e.text.as_str()));
                    let hint = "make it the whole value, or use the join or json_encode filter";
                    let message = format!("`{text}` is a map, a list or null, so it can't be part of a string");
                    return Err(at_line(line, message).with_hint(Some(hint.into())));
                }
            }
        }
        Ok(out)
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
    template.substitute(node, &held).map_err(here)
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
