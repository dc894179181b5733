//! The layout of the code.

use std::path::PathBuf;

use crate::docs::path;

/// The code of each file in a module.
fn sources(at: PathBuf) -> Vec<(PathBuf, String)> {
    match at.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![(at.clone(), std::fs::read_to_string(at.with_extension("rs")).unwrap())],
    }
}

/// The top-level modules that some code names, whether by `crate::a` or by `crate::{a, b::{c}}`.
fn imported_modules(code: &str) -> Vec<String> {
    let mut modules = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut name, mut is_first_word) = (0, String::new(), true);
        for letter in rest.chars() {
            if letter.is_alphanumeric() || letter == '_' {
                name.push(letter);
                continue;
            }
            if !name.is_empty() && std::mem::take(&mut is_first_word) {
                modules.push(name.clone());
            }
            name.clear();
            match letter {
                '{' if depth > 0 || is_first_word => depth += 1,
                '}' if depth > 0 => depth -= 1,
                ',' if depth == 1 => is_first_word = true,
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    modules
}

/// As `src/lib.rs` lists them. The shared modules below these import from none of them.
#[test]
fn imports_point_only_down() {
    assert_eq!(
        imported_modules("use crate::{a::{x, y}, b,\n c::z};\ncrate::d::f(e, g);"),
        ["a", "b", "c", "d"]
    );
    let layers: Vec<&str> = "cli ui commands migrate apply plan ready render live argocd state cluster helm config"
        .split(' ')
        .collect();
    let files = path("src").read_dir().unwrap().flatten();
    let names: Vec<String> = files
        .map(|file| file.path().file_stem().unwrap().display().to_string())
        .collect();
    let is_shared = |name: &&str| !layers.contains(name) && !["lib", "main"].contains(name);
    let shared: Vec<&str> = names.iter().map(String::as_str).filter(is_shared).collect();
    for (depth, module) in layers.iter().chain(&shared).enumerate() {
        for (file, code) in sources(path("src").join(module)) {
            assert!(!code.contains("super::super::"), "{file:?} hides where an import goes");
            for imported in imported_modules(&code) {
                let is_above = layers.iter().take(depth).any(|above| *above == imported);
                assert!(
                    !is_above && (*module, &imported[..]) != ("helm", "config"),
                    "{file:?} imports {imported}"
                );
            }
        }
    }
}

/// Every write starts from `Api::for_writing`.
#[test]
fn only_apply_and_the_state_can_write_and_the_plan_has_no_client() {
    for (file, code) in sources(path("src")) {
        let is_in = |place: &str| file.starts_with(path("src").join(place));
        let may_write = ["apply", "state/store.rs", "state/lock.rs", "cluster/writes.rs"]
            .into_iter()
            .any(is_in);
        assert!(may_write || !code.contains("for_writing"), "{file:?} writes");
        assert!(
            !is_in("plan")
                || !["async ", "Api,", "std::fs", "std::env", "std::process"]
                    .iter()
                    .any(|word| code.contains(word)),
            "{file:?} does I/O"
        );
        let product = code.split("#[cfg(test)]").next().unwrap();
        let is_pure = !product.contains("rand::") && !product.contains("::now(");
        assert!(!is_in("plan") || is_pure, "{file:?} isn't a pure function");
    }
}
