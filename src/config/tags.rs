//! Finds Tera's tags in a template, and routes what they print, store and loop over through filters of ours.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::budget;
use super::code::{self, STRING};
use super::provenance::Binding;
use crate::yaml::{self, Position};

/// Tera parses each `elif` one level deeper than the last.
const MAX_BRANCHES: usize = 500;

/// An expression whose value is checked or held, and the line that it is on.
pub struct Expression {
    pub text: String,
    pub line: u32,
}

#[derive(Default)]
pub struct Rewritten {
    pub source: String,
    pub expressions: Vec<Expression>,
    /// The text of every tag, to see which names the template uses.
    pub code: String,
    /// Every tag, to tell whether an error on its line could quote a secret.
    pub tags: Vec<Expression>,
    pub bindings: Vec<Binding>,
    /// The first thing in it that isn't supported.
    pub refusal: Option<yaml::Error>,
}

/// A `{% set NAME %}` block that hasn't ended yet.
struct Capture {
    keyword: String,
    name: String,
    /// Where its code starts in that of all tags.
    start: usize,
}

#[derive(Default)]
struct Rewriter {
    result: Rewritten,
    line: u32,
    template_bytes: usize,
    captures: Vec<Capture>,
    /// For each open `if`, how many `elif`s it and those around it have had.
    branches: Vec<usize>,
    /// The parameters of all components.
    parameters: Vec<String>,
}

/// A raw block, a comment, or a tag with its trim marks and its code, in which strings may hold anything.
static TAG: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let code = format!(r#"(?:{STRING}|[^"'`])*?"#);
    let raw = r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}";
    Regex::new(&format!(
        r"(?s){raw}|\{{#.*?#\}}|(\{{\{{-?)({code})(-?\}}\}})|(\{{%-?)({code})(-?%\}})"
    ))
    .ok()
});

static NAME: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?-u)(^|[\s(])((?:vars|secrets|cluster|tf)(?:\.\w+)+)(\s|\)|$)"#).ok());

pub fn has_tags(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub fn rewrite(template: &str) -> Rewritten {
    let Some(tag) = &*TAG else { return Rewritten::default() };
    let mut rewriter = Rewriter {
        line: 1,
        template_bytes: template.len(),
        ..Rewriter::default()
    };
    let mut counted = 0;
    let source = tag.replace_all(template, |found: &Captures<'_>| {
        let start = found.get_match().start();
        rewriter.line += template[counted..start].matches('\n').count() as u32;
        counted = start;
        let code = found.get(2).or(found.get(5)).map_or("", |code| code.as_str());
        if code.trim().is_empty() {
            return found[0].to_owned();
        }
        rewriter.note(code);
        if found.get(2).is_some() {
            format!(
                "{} {} {}",
                &found[1],
                rewriter.through("argoboot_hold", code),
                &found[3]
            )
        } else {
            format!("{} {} {}", &found[4], rewriter.statement(code), &found[6])
        }
    });
    let mut result = rewriter.result;
    // A component can be called with anything.
    result.bindings.push(Binding {
        names: rewriter.parameters,
        code: result.code.clone(),
        iterates: false,
    });
    Rewritten {
        source: source.into_owned(),
        ..result
    }
}

impl Rewriter {
    fn note(&mut self, code: &str) {
        self.result.code.extend([code, "\n"]);
        self.result.tags.push(Expression {
            text: code.into(),
            line: self.line,
        });
        if budget::has_too_many_concatenations(code) {
            self.refuse(
                "this joins strings past the limit of 64 in one tag",
                "split it up with `set`",
            );
        }
    }

    fn refuse(&mut self, message: &str, hint: &str) {
        let error = yaml::Error::new(
            Position {
                line: self.line,
                column: 1,
            },
            message,
        );
        self.result.refusal.get_or_insert(error.with_hint(Some(hint.into())));
    }

    fn through(&mut self, filter: &str, code: &str) -> String {
        self.result.expressions.push(Expression {
            text: code.trim().into(),
            line: self.line,
        });
        format!(
            "({}) | {filter}(id={})",
            budget::meter(code),
            self.result.expressions.len() - 1
        )
    }

    fn bind(&mut self, names: &str, code: &str) {
        let iterates = names.trim_start().starts_with("for");
        let names = code::words(names)
            .into_iter()
            .skip(1)
            .filter(|word| code::is_name(word));
        self.result.bindings.push(Binding {
            names: names.map(String::from).collect(),
            code: code.into(),
            iterates,
        });
    }

    /// What goes between `{%` and `%}`, which may be several tags.
    fn statement(&mut self, code: &str) -> String {
        match code::words(code)[..] {
            [keyword @ ("if" | "elif"), ..] => return self.condition(keyword, code),
            ["endif", ..] => {
                self.branches.pop();
            }
            ["set" | "set_global", _, "=", ..] => return self.assignment(code),
            // These would change our placeholders, and not the values.
            ["filter", ..] | ["set" | "set_global", _, "|", ..] => {
                self.refuse(
                    "a filter on a block, as in `{% filter %}`, isn't supported",
                    "filter the value, as in `{{ x | upper }}`",
                );
            }
            [keyword @ ("set" | "set_global"), name, ..] => self.captures.push(Capture {
                keyword: keyword.into(),
                name: name.into(),
                start: self.result.code.len(),
            }),
            ["endset", ..] => return self.end_of_capture(code),
            ["for", ..] => return self.start_of_loop(code),
            ["component", ..] => return self.start_of_component(code),
            _ => {}
        }
        budget::meter(code)
    }

    fn condition(&mut self, keyword: &str, code: &str) -> String {
        match self.branches.last_mut() {
            Some(count) if keyword == "elif" => *count += 1,
            // Each holds the count of those around it too, so that deep nesting needs no sum.
            _ => self.branches.push(self.branches.last().copied().unwrap_or(0)),
        }
        if self.branches.last().is_some_and(|count| *count > MAX_BRANCHES) {
            self.refuse(
                "this `if` has branches past the limit of 500",
                "look the value up in a map",
            );
        }
        // Tera takes an undefined name as false, so a typo would silently switch a block off.
        let is_optional = ["defined", "default"].iter().any(|word| code.contains(word));
        let Some(name) = NAME.as_ref().filter(|_| !is_optional) else {
            return budget::meter(code);
        };
        let checked = name.replace_all(code, |path: &Captures<'_>| {
            format!(
                "{}({}){}",
                &path[1],
                self.through("argoboot_defined", &path[2]),
                &path[3]
            )
        });
        budget::meter(&checked)
    }

    fn assignment(&mut self, code: &str) -> String {
        let (target, value) = code.split_once('=').unwrap_or((code, ""));
        self.bind(target, value);
        if code::only_picks(value) {
            return code.into();
        }
        format!("{target}= {}", self.through("argoboot_set", value))
    }

    fn end_of_capture(&mut self, code: &str) -> String {
        let Some(Capture { keyword, name, start }) = self.captures.pop() else {
            return code.into();
        };
        let inner = self.result.code[start..].to_owned();
        self.bind(&format!("{keyword} {name}"), &inner);
        let text = self.through("argoboot_set", &format!("{name} | argoboot_expand"));
        format!("{code} %}}{{% {keyword} {name} = {text}")
    }

    fn start_of_loop(&mut self, code: &str) -> String {
        let tokens = code::tokens(code);
        let (names, source) = tokens.split_at(tokens.iter().position(|token| *token == "in").map_or(0, |at| at + 1));
        self.bind(&names[..names.len().saturating_sub(1)].concat(), &source.concat());
        let captured = if self.captures.is_empty() {
            0
        } else {
            self.template_bytes
        };
        format!("{} %}}{{% {}", budget::meter(code), budget::turn(captured))
    }

    fn start_of_component(&mut self, code: &str) -> String {
        let mut tags = format!("{code} %}}{{% {}", budget::turn(self.template_bytes));
        let mut depth = 0;
        for pair in code::words(code).windows(2) {
            depth += i32::from(["(", "[", "{"].contains(&pair[0])) - i32::from([")", "]", "}"].contains(&pair[0]));
            if let ["(" | "," | "...", name] = pair
                && depth == 1
                && code::is_name(name)
            {
                tags += &format!(" %}}{{% set {name} = {}", self.through("argoboot_set", name));
                self.parameters.push((*name).into());
            }
        }
        tags
    }
}
