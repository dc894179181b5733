//! "Did you mean".

pub fn nearest<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let given = plain(given);
    let scored = known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&given, &plain(name)), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The nearest known name, or else the first few.
pub fn hint<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> Option<String> {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(given, known.iter().copied()) {
        Some(name) => Some(format!("did you mean `{name}`?")),
        None if known.is_empty() => None,
        None if known.len() > 20 => Some(format!("the choices include {}", known[..20].join(", "))),
        None => Some(format!("the choices are {}", known.join(", "))),
    }
}
