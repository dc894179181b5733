//! Splits a template into text and the tokens inside `{{ }}`.

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::value::Value;
use crate::yaml::parse_integer;

pub enum Token<'a> {
    Text(&'a str),
    Open,
    Close,
    Word(&'a str),
    Variable(&'a str),
    Field(&'a str),
    Dot,
    Literal(Value),
    /// One of `|`, `(`, `)`, `,`, `=` and `:=`.
    Symbol(&'a str),
    End,
}

pub struct Lexer<'a> {
    rest: &'a str,
    in_action: bool,
    pub line: u32,
    /// Whether space came before the last token: `$a.b` is one operand, and `$a .b` is two.
    pub after_space: bool,
}

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            rest: source,
            in_action: false,
            line: 1,
            after_space: false,
        }
    }

    pub fn next_token(&mut self) -> Result<Token<'a>> {
        if self.in_action {
            self.action_token()
        } else {
            self.text_token()
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += memchr::memchr_iter(b'\n', taken.as_bytes()).count() as u32;
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, skip: usize, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.len() - self.rest[skip..].trim_start_matches(wanted).len())
    }

    fn skip_space(&mut self) -> bool {
        !self.take_while(0, |c| SPACE.contains(&c)).is_empty()
    }

    fn at_trimming_open(&self) -> bool {
        self.rest
            .strip_prefix("{{-")
            .is_some_and(|rest| rest.starts_with(SPACE))
    }

    fn text_token(&mut self) -> Result<Token<'a>> {
        loop {
            if self.rest.is_empty() {
                return Ok(Token::End);
            }
            if !self.rest.starts_with("{{") {
                let text = self.take(memmem::find(self.rest.as_bytes(), b"{{").unwrap_or(self.rest.len()));
                match if self.at_trimming_open() {
                    text.trim_end_matches(SPACE)
                } else {
                    text
                } {
                    "" => continue,
                    text => return Ok(Token::Text(text)),
                }
            }
            self.take(if self.at_trimming_open() { 4 } else { 2 });
            let Some(comment) = self.rest.strip_prefix("/*") else {
                self.in_action = true;
                return Ok(Token::Open);
            };
            self.take(comment.find("*/").context("unclosed comment")? + 4);
            let has_space = self
                .rest
                .strip_prefix(SPACE)
                .is_some_and(|rest| rest.starts_with("-}}"));
            self.after_space = has_space && self.skip_space();
            ensure!(self.close(), "comment ends before closing delimiter");
        }
    }

    fn close(&mut self) -> bool {
        if self.after_space && self.rest.starts_with("-}}") {
            self.take(3);
            self.skip_space();
        } else if self.rest.starts_with("}}") {
            self.take(2);
        } else {
            return false;
        }
        self.in_action = false;
        true
    }

    fn action_token(&mut self) -> Result<Token<'a>> {
        self.after_space = self.skip_space();
        if self.close() {
            return Ok(Token::Close);
        }
        let is_name = |c: char| c == '_' || c.is_alphanumeric();
        let mut ahead = self.rest.chars();
        Ok(
            match (ahead.next().context("unclosed action: `}}` is missing")?, ahead.next()) {
                (':', Some('=')) => Token::Symbol(self.take(2)),
                ('|' | '(' | ')' | ',' | '=', _) => Token::Symbol(self.take(1)),
                ('"', _) => Token::Literal(Value::from_bytes(self.quoted(b'"')?)),
                ('\'', _) => match String::from_utf8_lossy(&self.quoted(b'\'')?)
                    .chars()
                    .collect::<Vec<char>>()[..]
                {
                    [c] => Token::Literal(Value::Int(i64::from(u32::from(c)))),
                    _ => bail!("malformed character constant"),
                },
                ('`', _) => {
                    let raw = self.take(self.rest[1..].find('`').context("unterminated raw quoted string")? + 2);
                    Token::Literal(raw[1..raw.len() - 1].replace('\r', "").into())
                }
                ('$', _) => Token::Variable(self.take_while(1, is_name)),
                ('0'..='9' | '+' | '-', _) | ('.', Some('0'..='9')) => Token::Literal(self.number()?),
                ('.', _) => match &self.take_while(1, is_name)[1..] {
                    "" => Token::Dot,
                    name => Token::Field(name),
                },
                (c, _) if is_name(c) => Token::Word(self.take_while(0, is_name)),
                (c, _) => bail!("unexpected {c:?} in an action"),
            },
        )
    }

    fn number(&mut self) -> Result<Value> {
        let text = self.take_while(1, |c| c.is_ascii_alphanumeric() || "._+-".contains(c));
        let digits = text.replace('_', "");
        let whole = parse_integer(&digits).and_then(|whole| i64::try_from(whole).ok());
        let float = || {
            digits
                .parse()
                .ok()
                .filter(|float: &f64| float.is_finite() && digits.contains(['.', 'e', 'E']))
        };
        whole
            .map(Value::Int)
            .or_else(|| float().or_else(|| hex_float(&digits)).map(Value::Float))
            .with_context(|| format!("bad number syntax: {text}"))
    }

    /// The bytes of a Go string or character literal.
    fn quoted(&mut self, quote: u8) -> Result<Vec<u8>> {
        let source = self.rest;
        let byte_at = |at: usize| source.as_bytes().get(at).copied().filter(|byte| *byte != b'\n');
        let (mut bytes, mut at) = (Vec::new(), 1);
        loop {
            let byte = byte_at(at).context("unterminated quoted string")?;
            at += 1;
            if byte == quote {
                self.take(at);
                return Ok(bytes);
            } else if byte != b'\\' {
                bytes.push(byte);
                continue;
            }
            let escape = byte_at(at).context("unterminated quoted string")?;
            at += 1;
            let (start, length, radix) = match escape {
                b'x' => (at, 2, 16),
                b'u' => (at, 4, 16),
                b'U' => (at, 8, 16),
                b'0'..=b'7' => (at - 1, 3, 8),
                _ => {
                    let known = b"abfnrtv\\"
                        .iter()
                        .zip(b"\x07\x08\x0c\n\r\t\x0b\\")
                        .find(|(name, _)| **name == escape);
                    let meaning = known.map(|(_, byte)| *byte).or((escape == quote).then_some(quote));
                    bytes.push(meaning.context("invalid escape in a quoted string")?);
                    continue;
                }
            };
            at = start + length;
            let code = source
                .get(start..at)
                .and_then(|digits| u32::from_str_radix(digits, radix).ok());
            let decoded: Option<Vec<u8>> = match escape {
                b'u' | b'U' => code.and_then(char::from_u32).map(|c| c.to_string().into_bytes()),
                _ => code.and_then(|code| u8::try_from(code).ok()).map(|byte| vec![byte]),
            };
            bytes.extend(decoded.context("invalid escape in a quoted string")?);
        }
    }
}

/// Such as `0x1p20`, which charts use for a mebibyte.
fn hex_float(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let (mantissa, power) = text
        .trim_start_matches(['+', '-'])
        .strip_prefix("0x")?
        .split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u64::from_str_radix(&format!("{whole}{fraction}"), 16).ok()? as f64;
    let size = digits * 2f64.powi(power.parse::<i32>().ok()?.checked_sub(4 * fraction.len() as i32)?);
    Some(if text.starts_with('-') { -size } else { size }).filter(|float| float.is_finite())
}
