//! Finds Tera's tags in a template, and routes each value that it prints through a filter of ours.

use std::sync::LazyLock;

use regex::{Captures, Regex};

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
    /// The line of a `{% filter %}` block, which would change our placeholders and not the values.
    pub filter_block: Option<u32>,
}

/// A raw block, a comment, or a tag with its trim marks and its code, in which strings may hold anything.
static TAG: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
    let code = format!(r#"(?:{string}|[^"'`])*?"#);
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
    let mut result = Rewritten::default();
    let (Some(tag), Some(name)) = (&*TAG, &*NAME) else {
        return result;
    };
    let (mut line, mut counted) = (1, 0);
    let source = tag.replace_all(template, |found: &Captures<'_>| {
        let start = found.get_match().start();
        line += template[counted..start].matches('\n').count() as u32;
        counted = start;
        let mut through = |filter: &str, text: &str| {
            result.expressions.push(Expression {
                text: text.trim().into(),
                line,
            });
            format!("({text}) | {filter}(id={})", result.expressions.len() - 1)
        };
        let code = found.get(2).or(found.get(5)).map_or("", |code| code.as_str());
        result.code.extend([code, "\n"]);
        match code.split_whitespace().next() {
            Some(_) if found.get(2).is_some() => {
                format!("{} {} {}", &found[1], through("argoboot_hold", code), &found[3])
            }
            // Tera takes an undefined name as false, so a typo would silently switch a block off.
            Some("if" | "elif") if !["defined", "default"].iter().any(|word| code.contains(word)) => {
                let checked = name.replace_all(code, |path: &Captures<'_>| {
                    format!("{}({}){}", &path[1], through("argoboot_defined", &path[2]), &path[3])
                });
                format!("{}{checked}{}", &found[4], &found[6])
            }
            keyword => {
                result.filter_block = result.filter_block.or((keyword == Some("filter")).then_some(line));
                found[0].to_owned()
            }
        }
    });
    Rewritten {
        source: source.into_owned(),
        ..result
    }
}
