//! A parsed template.

use std::rc::Rc;

use super::value::Value;
use crate::helm::functions::Function;

pub struct Template {
    /// The file that the text came from, which for a `define` is not its name.
    pub file: Rc<str>,
    pub body: Vec<Node>,
}

impl Template {
    /// A blank template doesn't replace an earlier one of the same name.
    pub fn is_blank(&self) -> bool {
        self.body
            .iter()
            .all(|node| matches!(node, Node::Text(text) if text.trim().is_empty()))
    }
}

pub enum Node {
    Text(Box<str>),
    Action(Pipeline),
    /// An `if` or `with` and its `else if` and `else with` arms, then the `else` body.
    Choice(Vec<Arm>, Vec<Node>),
    Range(Pipeline, Vec<Node>, Vec<Node>),
    Invoke {
        name: Rc<str>,
        argument: Option<Pipeline>,
        line: u32,
    },
    Break,
    Continue,
}

pub struct Arm {
    pub sets_dot: bool,
    pub condition: Pipeline,
    pub body: Vec<Node>,
}

pub struct Pipeline {
    pub line: u32,
    pub variables: Vec<Rc<str>>,
    /// `=` and not `:=`.
    pub assigns: bool,
    pub commands: Vec<Command>,
}

pub struct Command {
    pub head: Operand,
    pub arguments: Vec<Operand>,
}

pub struct Operand {
    pub term: Term,
    pub fields: Vec<Rc<str>>,
}

pub enum Term {
    Dot,
    Literal(Value),
    Variable(Rc<str>),
    Function(Callee),
    Group(Box<Pipeline>),
}

#[derive(Clone, Copy)]
pub enum Callee {
    And,
    Or,
    Include,
    Tpl,
    Library(&'static Function),
}
