//! Tokens to a syntax tree. Unknown functions and variables are errors here, even in a branch that never runs.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::lex::{Lexer, Token};
use super::syntax::{Arm, Callee, Command, Node, Operand, Pipeline, Template, Term};
use super::value::Value;
use crate::helm::functions;

const MAX_NESTING: usize = 200;

pub struct Parsed {
    pub main: Template,
    pub definitions: Vec<(Rc<str>, Rc<Template>)>,
}

pub fn parse(file: Rc<str>, source: &str) -> Result<Parsed> {
    let mut parser = Parser {
        lexer: Lexer::new(source),
        token: Token::End,
        file: file.clone(),
        variables: vec!["$".into()],
        definitions: Vec::new(),
        nesting: 0,
        loops: 0,
    };
    let body = parser.advance().and_then(|_| match parser.list()? {
        (body, Ending::Input) => Ok(body),
        (_, Ending::End) => bail!("unexpected {{{{ end }}}}"),
        (_, Ending::Else) => bail!("unexpected {{{{ else }}}}"),
    });
    let body = body.map_err(|error| anyhow!("{file}:{}: {error}", parser.lexer.line))?;
    Ok(Parsed {
        main: Template { file, body },
        definitions: parser.definitions,
    })
}

/// What ended a list of nodes.
#[derive(PartialEq, Eq)]
enum Ending {
    Input,
    End,
    Else,
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    file: Rc<str>,
    variables: Vec<Rc<str>>,
    definitions: Vec<(Rc<str>, Rc<Template>)>,
    nesting: usize,
    loops: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.next_token()?))
    }

    /// Steps over a keyword or symbol, if it is next.
    fn eat(&mut self, wanted: &str) -> Result<bool> {
        let is_next = matches!(self.token, Token::Word(text) | Token::Symbol(text) if text == wanted);
        if is_next {
            self.advance()?;
        }
        Ok(is_next)
    }

    fn close(&mut self) -> Result<()> {
        ensure!(matches!(self.token, Token::Close), "expected `}}}}`");
        self.advance()?;
        Ok(())
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting += 1;
        ensure!(
            self.nesting <= MAX_NESTING,
            "the template nests past the limit of {MAX_NESTING} levels"
        );
        let result = inner(self);
        self.nesting -= 1;
        result
    }

    fn list(&mut self) -> Result<(Vec<Node>, Ending)> {
        let mut nodes = Vec::new();
        loop {
            match self.advance()? {
                Token::End => return Ok((nodes, Ending::Input)),
                Token::Text(text) => nodes.push(Node::Text(text.into())),
                _ if self.eat("end")? => return self.close().map(|()| (nodes, Ending::End)),
                _ if self.eat("else")? => return Ok((nodes, Ending::Else)),
                _ if self.nesting == 0 && self.eat("define")? => {
                    let name = self.template_name()?;
                    self.close()?;
                    self.nested(|parser| parser.define(name))?;
                }
                _ => nodes.push(self.nested(Self::action)?),
            }
        }
    }

    fn list_to_end(&mut self) -> Result<Vec<Node>> {
        let (nodes, ending) = self.list()?;
        ensure!(ending == Ending::End, "expected {{{{ end }}}}");
        Ok(nodes)
    }

    fn else_body(&mut self, ending: &Ending) -> Result<Vec<Node>> {
        match ending {
            Ending::End => Ok(Vec::new()),
            Ending::Else => self.close().and_then(|()| self.list_to_end()),
            Ending::Input => bail!("unexpected end of file: an {{{{ end }}}} is missing"),
        }
    }

    fn action(&mut self) -> Result<Node> {
        let (scope, line) = (self.variables.len(), self.lexer.line);
        let node = match self.token {
            Token::Word(keyword @ ("if" | "with")) => self.choice(keyword)?,
            Token::Word("range") => {
                self.advance()?;
                let pipeline = self.closed_pipeline(2)?;
                self.loops += 1;
                let (body, ending) = self.list()?;
                self.loops -= 1;
                Node::Range(pipeline, body, self.else_body(&ending)?)
            }
            Token::Word(keyword @ ("break" | "continue")) => {
                ensure!(self.loops > 0, "{{{{ {keyword} }}}} outside {{{{ range }}}}");
                self.advance()?;
                self.close()?;
                if keyword == "break" {
                    Node::Break
                } else {
                    Node::Continue
                }
            }
            Token::Word(keyword @ ("template" | "block")) => {
                self.advance()?;
                let name = self.template_name()?;
                let argument = if matches!(self.token, Token::Close) {
                    None
                } else {
                    Some(self.pipeline(1)?)
                };
                self.close()?;
                if keyword == "block" {
                    self.define(name.clone())?;
                }
                return Ok(Node::Invoke { name, argument, line });
            }
            _ => return self.closed_pipeline(1).map(Node::Action),
        };
        self.variables.truncate(scope);
        Ok(node)
    }

    fn choice(&mut self, keyword: &str) -> Result<Node> {
        let mut arms = Vec::new();
        let mut ending = Ending::Else;
        while ending == Ending::Else && self.eat(keyword)? {
            let condition = self.closed_pipeline(1)?;
            let body;
            (body, ending) = self.list()?;
            arms.push(Arm {
                sets_dot: keyword == "with",
                condition,
                body,
            });
        }
        Ok(Node::Choice(arms, self.else_body(&ending)?))
    }

    fn template_name(&mut self) -> Result<Rc<str>> {
        match self.advance()? {
            Token::Literal(Value::Text(name)) => Ok(name),
            _ => bail!("expected a quoted template name"),
        }
    }

    fn define(&mut self, name: Rc<str>) -> Result<()> {
        let outer = (
            std::mem::replace(&mut self.variables, vec!["$".into()]),
            std::mem::take(&mut self.loops),
        );
        let template = Template {
            file: self.file.clone(),
            body: self.list_to_end()?,
        };
        (self.variables, self.loops) = outer;
        let is_repeat = self
            .definitions
            .iter()
            .any(|(other, earlier)| *other == name && !earlier.is_blank());
        ensure!(
            !is_repeat || template.is_blank(),
            "multiple definition of template {name:?}"
        );
        self.definitions.push((name, Rc::new(template)));
        Ok(())
    }

    fn closed_pipeline(&mut self, max_variables: usize) -> Result<Pipeline> {
        let pipeline = self.pipeline(max_variables)?;
        self.close().map(|()| pipeline)
    }

    fn pipeline(&mut self, max_variables: usize) -> Result<Pipeline> {
        let mut pipeline = Pipeline {
            line: self.lexer.line,
            variables: vec![],
            assigns: false,
            commands: vec![],
        };
        // A leading variable is either being declared, or is the first operand.
        let mut first_term = None;
        while let Token::Variable(name) = self.token {
            self.advance()?;
            let Token::Symbol(symbol @ ("," | ":=" | "=")) = self.token else {
                ensure!(pipeline.variables.is_empty(), "range can only initialize variables");
                first_term = Some(self.variable(name)?);
                break;
            };
            self.advance()?;
            pipeline.variables.push(name.into());
            self.variables.push(name.into());
            pipeline.assigns = symbol == "=";
            ensure!(pipeline.variables.len() <= max_variables, "too many declarations");
            if symbol != "," {
                break;
            }
        }
        while first_term.is_some() || !matches!(self.token, Token::Close | Token::Symbol(")")) {
            let head = self.operand(first_term.take())?;
            let mut arguments = Vec::new();
            while !matches!(self.token, Token::Close | Token::Symbol(")" | "|")) {
                ensure!(self.lexer.after_space, "operands need a space between them");
                arguments.push(self.operand(None)?);
            }
            self.eat("|")?;
            pipeline.commands.push(Command { head, arguments });
        }
        ensure!(!pipeline.commands.is_empty(), "missing value for command");
        Ok(pipeline)
    }

    fn operand(&mut self, term: Option<Term>) -> Result<Operand> {
        let mut fields = Vec::new();
        let term = match term {
            Some(term) => term,
            None => self.term(&mut fields)?,
        };
        while let (Token::Field(name), false) = (&self.token, self.lexer.after_space) {
            fields.push((*name).into());
            self.advance()?;
        }
        Ok(Operand { term, fields })
    }

    fn term(&mut self, fields: &mut Vec<Rc<str>>) -> Result<Term> {
        Ok(match self.advance()? {
            Token::Dot => Term::Dot,
            Token::Field(name) => {
                fields.push(name.into());
                Term::Dot
            }
            Token::Literal(value) => Term::Literal(value),
            Token::Variable(name) => self.variable(name)?,
            Token::Word("true") => Term::Literal(Value::Bool(true)),
            Token::Word("false") => Term::Literal(Value::Bool(false)),
            Token::Word("nil") => Term::Literal(Value::Absent),
            Token::Word("and") => Term::Function(Callee::And),
            Token::Word("or") => Term::Function(Callee::Or),
            Token::Word("include") => Term::Function(Callee::Include),
            Token::Word("tpl") => Term::Function(Callee::Tpl),
            Token::Word(name) => {
                let function = functions::find(name).with_context(|| format!("function {name:?} not defined"))?;
                Term::Function(Callee::Library(function))
            }
            Token::Symbol("(") => {
                let pipeline = self.nested(|parser| parser.pipeline(1))?;
                ensure!(self.eat(")")?, "unclosed left parenthesis");
                Term::Group(Box::new(pipeline))
            }
            _ => bail!("expected a value or a function"),
        })
    }

    fn variable(&self, name: &str) -> Result<Term> {
        let known = self.variables.iter().rev().find(|known| &***known == name);
        known
            .cloned()
            .map(Term::Variable)
            .with_context(|| format!("undefined variable {name:?}"))
    }
}
