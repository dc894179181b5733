//! Changing the case of words.

use unicode_general_category::get_general_category;

use super::{Function, function};

pub const FUNCTIONS: &[Function] = &[
    function("upper", 1..=1, |c| {
        Ok(c.text(0)?.chars().map(upper).collect::<String>().into())
    }),
    function("lower", 1..=1, |c| {
        Ok(c.text(0)?.chars().map(lower).collect::<String>().into())
    }),
    function("title", 1..=1, |c| {
        let separates = |c: char| {
            if c.is_ascii() {
                !c.is_ascii_alphanumeric() && c != '_'
            } else {
                c.is_whitespace()
            }
        };
        Ok(with_previous(c.text(0)?, |before, c| {
            Some(if separates(before) { upper(c) } else { c })
        })
        .into())
    }),
    function("untitle", 1..=1, |c| {
        Ok(with_previous(c.text(0)?, |before, c| {
            Some(if before.is_whitespace() { lower(c) } else { c })
        })
        .into())
    }),
    function("initials", 1..=1, |c| {
        Ok(with_previous(c.text(0)?, |before, c| {
            (before.is_whitespace() && !c.is_whitespace()).then_some(c)
        })
        .into())
    }),
    function("swapcase", 1..=1, |c| {
        Ok(with_previous(c.text(0)?, |_, c| {
            Some(if c.is_uppercase() { lower(c) } else { upper(c) })
        })
        .into())
    }),
    function("camelcase", 1..=1, |c| Ok(pascal_case(c.text(0)?).into())),
    function("snakecase", 1..=1, |c| Ok(joined_lower_case(c.text(0)?, '_').into())),
    function("kebabcase", 1..=1, |c| Ok(joined_lower_case(c.text(0)?, '-').into())),
];

/// Go maps one character to one, so `ß` has no upper case.
fn upper(c: char) -> char {
    if c.to_uppercase().len() == 1 {
        c.to_uppercase().next().unwrap_or(c)
    } else {
        c
    }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn with_previous(text: &str, change: impl Fn(char, char) -> Option<char>) -> String {
    std::iter::once(' ')
        .chain(text.chars())
        .zip(text.chars())
        .filter_map(|(before, c)| change(before, c))
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Connector,
    Punctuation,
    Upper,
    Lower,
    Number,
    Other,
}

fn class(c: char) -> Class {
    match c {
        _ if c == '-' || c == '_' || c.is_whitespace() => Class::Connector,
        _ if get_general_category(c).abbreviation().starts_with('P') => Class::Punctuation,
        _ if c.is_uppercase() => Class::Upper,
        '\u{3400}'..='\u{4d85}' | '\u{4e00}'..='\u{9fcc}' | '\u{20000}'..='\u{2b81d}' => Class::Other,
        _ if c.is_alphabetic() => Class::Lower,
        _ if c.is_numeric() => Class::Number,
        _ => Class::Other,
    }
}

/// Drops the last connector before each word, except before the first.
fn pascal_case(text: &str) -> String {
    let body = text.trim_start_matches(|c| class(c) == Class::Connector);
    let mut out = text[..text.len() - body.len()].to_owned();
    let (mut previous, mut in_leading_capitals) = (None, false);
    for c in body.chars() {
        match (previous.map(class), class(c)) {
            (None, _) => {
                in_leading_capitals = c.is_uppercase();
                out.push(upper(c));
            }
            (Some(Class::Connector), class) if class != Class::Connector => {
                in_leading_capitals = c.is_uppercase();
                out.pop();
                out.push(upper(c));
            }
            (_, Class::Upper) if in_leading_capitals => out.push(lower(c)),
            _ => {
                in_leading_capitals = false;
                out.push(c);
            }
        }
        previous = Some(c);
    }
    out
}

/// Runs of one class, except that the last capital before small letters begins their word: `HTTP`, `Server`.
fn words(text: &str) -> Vec<(Class, String)> {
    let mut words: Vec<(Class, String)> = Vec::new();
    let classes: Vec<Class> = text.chars().map(class).collect();
    for (index, c) in text.chars().enumerate() {
        let continues = match (index.checked_sub(1).map(|before| classes[before]), classes[index]) {
            (Some(Class::Upper), Class::Upper) => classes.get(index + 1) != Some(&Class::Lower),
            (Some(Class::Upper), Class::Lower) => true,
            (Some(Class::Punctuation), Class::Connector) => !c.is_whitespace(),
            (before, class) => before == Some(class),
        };
        match words.last_mut().filter(|_| continues) {
            Some((_, word)) => word.push(c),
            None => words.push((classes[index], c.into())),
        }
    }
    words
}

/// A number stays with the word before it (`http2_x`) unless small letters follow it (`http_2xx`).
fn joined_lower_case(text: &str, connector: char) -> String {
    let words = words(text);
    let (mut out, mut after_number) = (String::new(), false);
    for (index, (class, word)) in words.iter().enumerate() {
        let is_mark = |class: Class| matches!(class, Class::Connector | Class::Punctuation);
        let is_glued = match class {
            Class::Lower => after_number,
            Class::Number => after_number || words.get(index + 1).is_none_or(|(next, _)| *next != Class::Lower),
            _ => is_mark(*class),
        };
        if !is_glued && index.checked_sub(1).is_some_and(|before| !is_mark(words[before].0)) {
            out.push(connector);
        }
        out.extend(word.chars().map(|c| {
            if *class == Class::Connector {
                connector
            } else {
                lower(c)
            }
        }));
        after_number = *class == Class::Number || (after_number && *class == Class::Lower);
    }
    out
}
