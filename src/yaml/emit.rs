//! Writes YAML byte for byte as Helm's `toYaml` does, since charts hash that text into pod annotations.

use serde_json::{Number, Value};

use super::scalar_style::{Style, choose, is_break, is_printable};
use super::{format_float, format_json_float, key_order, parse_integer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `toYaml`: lines fold after column 80.
    Folded,
    /// As `toYaml`, on lines of any length. For people and for diffs.
    Unfolded,
    /// `toYamlPretty`: lists are indented, and lines don't fold.
    Pretty,
}

const FOLD_AFTER: usize = 80;
const MAX_SIMPLE_KEY: usize = 128;

pub fn emit(value: &Value, dialect: Dialect) -> String {
    let mut writer = Writer {
        out: String::new(),
        column: 0,
        after_space: true,
        in_indent: true,
        dialect,
    };
    writer.node(value, None, false);
    writer.new_line(0);
    writer.out
}

struct Writer {
    out: String,
    column: usize,
    after_space: bool,
    /// Whether the line holds only indentation and `-` or `?` so far.
    in_indent: bool,
    dialect: Dialect,
}

impl Writer {
    fn node(&mut self, value: &Value, parent_indent: Option<usize>, under_key: bool) {
        let indent = parent_indent.map_or(0, |parent| parent + 2);
        match value {
            Value::Null => self.word("null"),
            Value::Bool(flag) => self.word(if *flag { "true" } else { "false" }),
            Value::Number(number) => self.word(&self.number(number)),
            Value::String(text) => self.string(text, indent.max(2), false),
            Value::Array(items) if items.is_empty() => self.word("[]"),
            Value::Object(entries) if entries.is_empty() => self.word("{}"),
            Value::Array(items) => {
                let is_flush = under_key && self.dialect != Dialect::Pretty;
                let indent = if is_flush { parent_indent.unwrap_or(0) } else { indent };
                for item in items {
                    self.marker("-", indent);
                    self.node(item, Some(indent), false);
                }
            }
            Value::Object(entries) => {
                let mut entries: Vec<(&String, &Value)> = entries.iter().collect();
                key_order::sort(&mut entries, self.dialect);
                for (key, value) in entries {
                    self.entry(key, value, indent);
                }
            }
        }
    }

    fn entry(&mut self, key: &str, value: &Value, indent: usize) {
        let is_simple = key.len() <= MAX_SIMPLE_KEY && !key.contains(is_break);
        if is_simple {
            self.new_line(indent);
            self.string(key, indent + 2, true);
            self.put(':');
        } else {
            self.marker("?", indent);
            self.string(key, indent + 2, false);
            self.marker(":", indent);
        }
        self.node(value, Some(indent), is_simple);
    }

    fn number(&self, number: &Number) -> String {
        match number.as_f64().filter(|_| number.is_f64()) {
            None => number.to_string(),
            Some(float) if self.dialect == Dialect::Pretty => format_float(float),
            // `toYaml` goes by way of JSON, from which a whole float comes back as an integer.
            Some(float) => {
                parse_integer(&format_json_float(float)).map_or_else(|| format_float(float), |n| n.to_string())
            }
        }
    }

    fn string(&mut self, text: &str, indent: usize, is_key: bool) {
        let may_fold = !is_key && self.dialect == Dialect::Folded;
        match choose(text, is_key, self.dialect) {
            Style::Plain if !may_fold || self.column + text.len() < FOLD_AFTER => self.word(text),
            Style::Plain => {
                self.word("");
                self.flowing(text, indent, may_fold);
            }
            Style::Single => {
                self.word("'");
                self.flowing(&text.replace('\'', "''"), indent, may_fold);
                self.put('\'');
            }
            Style::Double => self.double_quoted(text, indent, may_fold),
            Style::Literal => self.literal(text, indent),
        }
    }

    /// Text in which a single inner space may become a line break.
    fn flowing(&mut self, text: &str, indent: usize, may_fold: bool) {
        let mut previous = ' ';
        for (at, c) in text.char_indices() {
            let is_lone_space = c == ' ' && previous != ' ' && text[at + 1..].starts_with(|next| next != ' ');
            if may_fold && is_lone_space && self.column > FOLD_AFTER {
                self.new_line(indent);
            } else {
                self.put_in_block(c, previous, indent);
            }
            previous = c;
        }
    }

    fn double_quoted(&mut self, text: &str, indent: usize, may_fold: bool) {
        self.word("\"");
        // The library tests the start of the text for a byte order mark, whichever character it is at.
        let escapes_all = text.starts_with('\u{feff}');
        let mut previous = ' ';
        for (at, c) in text.char_indices() {
            if escapes_all || !is_printable(c, self.dialect) || is_break(c) || c == '"' || c == '\\' || c == '\t' {
                for escaped in escape(c).chars() {
                    self.put(escaped);
                }
            } else if may_fold && c == ' ' && previous != ' ' && self.column > FOLD_AFTER && at + 1 < text.len() {
                self.new_line(indent);
                if text[at + 1..].starts_with(' ') {
                    self.put('\\');
                }
            } else {
                self.put(c);
            }
            previous = c;
        }
        self.put('"');
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.word("|");
        if text.starts_with(|c| c == ' ' || is_break(c)) {
            self.put('2');
        }
        match text.strip_suffix(is_break) {
            None => self.put('-'),
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => self.put('+'),
            Some(_) => {}
        }
        let mut previous = '\n';
        self.put_in_block('\n', previous, indent);
        for c in text.chars() {
            self.put_in_block(c, previous, indent);
            previous = c;
        }
    }

    fn put_in_block(&mut self, c: char, previous: char, indent: usize) {
        if is_break(c) {
            self.out.push(c);
            (self.column, self.after_space, self.in_indent) = (0, true, true);
        } else {
            if is_break(previous) {
                self.new_line(indent);
            }
            self.put(c);
        }
    }

    fn marker(&mut self, marker: &str, indent: usize) {
        self.new_line(indent);
        self.word(marker);
        self.in_indent = true;
    }

    fn word(&mut self, text: &str) {
        if !self.after_space {
            self.put(' ');
        }
        self.out.push_str(text);
        (self.column, self.after_space, self.in_indent) = (self.column + text.chars().count(), false, false);
    }

    fn put(&mut self, c: char) {
        self.out.push(c);
        (self.column, self.after_space, self.in_indent) = (self.column + 1, false, false);
    }

    fn new_line(&mut self, indent: usize) {
        if !self.in_indent || self.column > indent || (self.column == indent && !self.after_space) {
            self.out.push('\n');
            self.column = 0;
        }
        self.out.extend(std::iter::repeat_n(' ', indent - self.column));
        (self.column, self.after_space, self.in_indent) = (indent, true, true);
    }
}

fn escape(c: char) -> String {
    const SHORT: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{a0}\u{2028}\u{2029}";
    match (
        SHORT
            .chars()
            .zip("0abtnvfre\"\\N_LP".chars())
            .find(|(short, _)| *short == c),
        u32::from(c),
    ) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}
