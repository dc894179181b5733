//! "Did you mean".

pub fn nearest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let given = plain(given);
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, &plain(name)), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A line to append to an error: the nearest known name, or else the first few.
pub fn hint<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(given, known.iter().copied()) {
        Some(name) => format!("\nhint: did you mean `{name}`?"),
        None if known.is_empty() => String::new(),
        None if known.len() > 20 => format!("\nhint: the choices include {}", known[..20].join(", ")),
        None => format!("\nhint: the choices are {}", known.join(", ")),
    }
}
