//! Runs templates.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::syntax::{Callee, Command, Node, Operand, Pipeline, Template, Term};
use super::value::Value;
use super::{MAX_OUTPUT_BYTES, fields, parse};
use crate::helm::functions::{Call, Host};

/// Helm's own limit on nested `include` calls.
const MAX_CALL_DEPTH: usize = 1000;
/// Calls and blocks together. This bounds the stack.
const MAX_TOTAL_DEPTH: usize = 10_000;
const MAX_CALLERS_SHOWN: usize = 6;

/// What Go prints for a missing value. Helm erases it from each file, but not from what `include` returns.
const NO_VALUE: &str = "<no value>";

pub struct Engine<'w> {
    templates: HashMap<Rc<str>, Rc<Template>>,
    host: Host<'w>,
    call_depth: usize,
    total_depth: usize,
}

struct Frame<'t> {
    file: &'t Rc<str>,
    variables: Vec<(Rc<str>, Value)>,
    out: &'t mut String,
}

#[derive(PartialEq, Eq)]
enum Flow {
    Next,
    Break,
    Continue,
}

/// An error with the place where it arose, then the places that led there.
#[derive(Debug)]
struct Traced {
    message: String,
    places: Vec<String>,
}

impl std::fmt::Display for Traced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (origin, callers) = self.places.split_first().ok_or(std::fmt::Error)?;
        write!(f, "{origin}: {}", self.message)?;
        for caller in callers {
            write!(f, "\n  called from {caller}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Traced {}

fn trace(error: Error, file: &str, line: u32) -> Error {
    let mut traced = error.downcast().unwrap_or_else(|error| Traced {
        message: format!("{error:#}"),
        places: vec![],
    });
    let place = format!("{file}:{line}");
    if !traced.places.contains(&place) {
        // The last place is the chart's own file, which is worth more than any between.
        traced.places.truncate(MAX_CALLERS_SHOWN);
        traced.places.push(place);
    }
    traced.into()
}

impl<'w> Engine<'w> {
    pub fn new(host: Host<'w>) -> Self {
        Self {
            templates: HashMap::new(),
            host,
            call_depth: 0,
            total_depth: 0,
        }
    }

    /// Adds a file and what it defines. A later definition replaces an earlier one.
    pub fn add(&mut self, name: &str, source: &str) -> Result<()> {
        let parsed = parse::parse(name.into(), source)?;
        self.templates.insert(name.into(), Rc::new(parsed.main));
        self.define(parsed.definitions);
        Ok(())
    }

    pub fn render(&mut self, name: &str, dot: Value) -> Result<String> {
        self.host.file = name.into();
        self.include(name, dot).map(erase_no_value)
    }

    fn define(&mut self, definitions: Vec<(Rc<str>, Rc<Template>)>) {
        for (name, template) in definitions {
            if !template.is_blank() || !self.templates.contains_key(&name) {
                self.templates.insert(name, template);
            }
        }
    }

    fn include(&mut self, name: &str, dot: Value) -> Result<String> {
        let template = self
            .templates
            .get(name)
            .cloned()
            .with_context(|| format!("no template {name:?} is defined"))?;
        self.run(&template, dot)
    }

    fn tpl(&mut self, source: &str, dot: Value) -> Result<String> {
        self.host.spend(source.len() / 4)?;
        let parsed = parse::parse("the text given to tpl".into(), source)?;
        // What the text defines is visible only while it runs.
        let outer = (!parsed.definitions.is_empty()).then(|| self.templates.clone());
        self.host.spend(outer.as_ref().map_or(0, HashMap::len))?;
        self.define(parsed.definitions);
        let result = self.run(&parsed.main, dot);
        if let Some(outer) = outer {
            self.templates = outer;
        }
        result.map(erase_no_value)
    }

    fn run(&mut self, template: &Template, dot: Value) -> Result<String> {
        ensure!(
            self.call_depth < MAX_CALL_DEPTH,
            "templates call each other past the limit of {MAX_CALL_DEPTH} levels"
        );
        let mut out = String::new();
        let dot = unwrap_nil(dot);
        let mut frame = Frame {
            file: &template.file,
            variables: vec![("$".into(), dot.clone())],
            out: &mut out,
        };
        self.call_depth += 1;
        self.block(&template.body, &dot, &mut frame)?;
        self.call_depth -= 1;
        Ok(out)
    }

    fn descend<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(
            self.total_depth < MAX_TOTAL_DEPTH,
            "templates nest past the limit of {MAX_TOTAL_DEPTH} levels"
        );
        self.host.spend(1)?;
        self.total_depth += 1;
        let result = inner(self);
        self.total_depth -= 1;
        result
    }

    fn block(&mut self, nodes: &[Node], dot: &Value, frame: &mut Frame<'_>) -> Result<Flow> {
        self.descend(|engine| {
            for node in nodes {
                let flow = engine.node(node, dot, frame)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    fn write(&mut self, text: &str, frame: &mut Frame<'_>) -> Result<()> {
        ensure!(
            frame.out.len() + text.len() <= MAX_OUTPUT_BYTES,
            "the output is past the limit of 64 MiB"
        );
        frame.out.push_str(text);
        self.host.spend(text.len() / 32)
    }

    fn node(&mut self, node: &Node, dot: &Value, frame: &mut Frame<'_>) -> Result<Flow> {
        let (scope, file) = (frame.variables.len(), frame.file);
        match node {
            Node::Text(text) => self.write(text, frame)?,
            Node::Action(pipeline) => {
                let written = match self.pipeline(pipeline, dot, frame)? {
                    _ if !pipeline.variables.is_empty() => Ok(()),
                    Value::Absent => self.write(NO_VALUE, frame),
                    value => value.printed().and_then(|text| self.write(&text, frame)),
                };
                written.map_err(|error| trace(error, file, pipeline.line))?;
            }
            Node::Choice(arms, otherwise) => {
                let mut chosen = (otherwise, dot.clone());
                for arm in arms {
                    let value = self.pipeline(&arm.condition, dot, frame)?;
                    if value.is_true() {
                        chosen = (&arm.body, if arm.sets_dot { value } else { chosen.1 });
                        break;
                    }
                }
                let flow = self.block(chosen.0, &chosen.1, frame);
                frame.variables.truncate(scope);
                return flow;
            }
            Node::Range(pipeline, body, otherwise) => {
                let flow = match self.range(pipeline, body, dot, frame) {
                    Ok(true) => Ok(Flow::Next),
                    Ok(false) => self.block(otherwise, dot, frame),
                    Err(error) if error.is::<Traced>() => Err(error),
                    Err(error) => Err(trace(error, file, pipeline.line)),
                };
                frame.variables.truncate(scope);
                return flow;
            }
            Node::Invoke { name, argument, line } => {
                let dot = argument
                    .as_ref()
                    .map_or(Ok(Value::Absent), |argument| self.pipeline(argument, dot, frame))?;
                let written = self.include(name, dot).and_then(|text| self.write(&text, frame));
                written.map_err(|error| trace(error, file, *line))?;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    /// Returns whether there was anything to loop over.
    fn range(&mut self, pipeline: &Pipeline, body: &[Node], dot: &Value, frame: &mut Frame<'_>) -> Result<bool> {
        let collection = self.pipeline(pipeline, dot, frame)?;
        let indexes = (0..).map(Value::Int);
        let items: Box<dyn Iterator<Item = (Value, Value)>> = match &collection {
            Value::Absent => return Ok(false),
            Value::List(list) => Box::new(indexes.zip(list.items.iter().cloned())),
            Value::Bytes(bytes) => Box::new(indexes.zip(bytes.iter().map(|byte| Value::Int(i64::from(*byte))))),
            // A copy, since the body may change the map.
            Value::Map(map) => Box::new(
                map.entries
                    .borrow()
                    .clone()
                    .into_iter()
                    .map(|(k, v)| (Value::Text(k), v)),
            ),
            Value::Int(count) if pipeline.variables.len() < 2 => Box::new(indexes.zip((0..*count).map(Value::Int))),
            Value::Int64(count) if pipeline.variables.len() < 2 => Box::new(indexes.zip((0..*count).map(Value::Int64))),
            other => bail!("range can't iterate over a {}", other.type_name()),
        };
        self.host.spend(collection.length().unwrap_or(0))?;
        let (scope, mut has_items) = (frame.variables.len(), false);
        for (key, item) in items {
            has_items = true;
            for (name, value) in pipeline.variables.iter().rev().zip([item.clone(), key]) {
                *variable(frame, name)? = value;
            }
            let flow = self.block(body, &item, frame)?;
            frame.variables.truncate(scope);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(has_items)
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value, frame: &mut Frame<'_>) -> Result<Value> {
        let result = self.descend(|engine| {
            let mut piped = None;
            for command in &pipeline.commands {
                engine.host.site = (frame.file.clone(), pipeline.line);
                piped = Some(unwrap_nil(engine.command(command, piped, dot, frame)?));
            }
            let value = piped.unwrap_or(Value::Absent);
            for name in &pipeline.variables {
                if pipeline.assigns {
                    *variable(frame, name)? = value.clone();
                } else {
                    frame.variables.push((name.clone(), value.clone()));
                }
            }
            Ok(value)
        });
        result.map_err(|error| trace(error, frame.file, pipeline.line))
    }

    fn command(
        &mut self,
        command: &Command,
        piped: Option<Value>,
        dot: &Value,
        frame: &mut Frame<'_>,
    ) -> Result<Value> {
        if let (Term::Function(callee @ (Callee::And | Callee::Or)), []) = (&command.head.term, &*command.head.fields) {
            let mut last = None;
            for argument in &command.arguments {
                let value = self.operand(argument, &[], dot, frame)?;
                if value.is_true() == matches!(callee, Callee::Or) {
                    return Ok(value);
                }
                last = Some(value);
            }
            return piped.or(last).context("`and` and `or` need an argument");
        }
        let mut arguments = Vec::with_capacity(command.arguments.len() + usize::from(piped.is_some()));
        for argument in &command.arguments {
            arguments.push(self.operand(argument, &[], dot, frame)?);
        }
        if let Some(piped) = piped {
            arguments.push(piped);
        }
        self.operand(&command.head, &arguments, dot, frame)
    }

    /// The arguments go to the last field if there is one, and otherwise to the term.
    fn operand(&mut self, operand: &Operand, arguments: &[Value], dot: &Value, frame: &mut Frame<'_>) -> Result<Value> {
        self.host.spend(1 + frame.variables.len() / 64)?;
        let own_arguments = if operand.fields.is_empty() { arguments } else { &[] };
        let mut value = match &operand.term {
            Term::Function(callee) => self.call(*callee, own_arguments)?,
            _ if !own_arguments.is_empty() => bail!("can't give an argument to something that is not a function"),
            Term::Dot => dot.clone(),
            Term::Literal(value) => value.clone(),
            Term::Variable(name) => variable(frame, name)?.clone(),
            Term::Group(pipeline) => self.pipeline(pipeline, dot, frame)?,
        };
        for (index, name) in operand.fields.iter().enumerate() {
            let arguments = if index + 1 == operand.fields.len() {
                arguments
            } else {
                &[]
            };
            value = fields::field(
                &value,
                name,
                &mut Call {
                    host: &mut self.host,
                    arguments,
                },
            )?;
        }
        self.host.asked.lists_apis |= value.holds_api_list();
        Ok(value)
    }

    fn call(&mut self, callee: Callee, arguments: &[Value]) -> Result<Value> {
        match (callee, arguments) {
            (Callee::Library(function), _) => function.call(&mut self.host, arguments),
            (Callee::Include, [Value::Text(name), dot]) => self.include(name, dot.clone()).map(Value::from),
            (Callee::Tpl, [Value::Text(source), dot]) => self.tpl(source, dot.clone()).map(Value::from),
            (Callee::Include | Callee::Tpl, [other, _]) => Err(anyhow!("expected string; got {}", other.type_name())),
            (Callee::Include | Callee::Tpl, _) => bail!("`include` and `tpl` take two arguments"),
            (Callee::And | Callee::Or, _) => bail!("`and` and `or` need an argument"),
        }
    }
}

fn variable<'f>(frame: &'f mut Frame<'_>, name: &str) -> Result<&'f mut Value> {
    let found = frame.variables.iter_mut().rev().find(|(known, _)| &**known == name);
    found
        .map(|(_, value)| value)
        .with_context(|| format!("undefined variable {name}"))
}

fn unwrap_nil(value: Value) -> Value {
    if value.is_nil() { Value::Absent } else { value }
}

fn erase_no_value(text: String) -> String {
    if text.contains(NO_VALUE) {
        text.replace(NO_VALUE, "")
    } else {
        text
    }
}
