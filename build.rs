//! Tells the tests whether the corpus of real charts and Debian's docker-registry are at hand, so that those that need
//! them are reported as skipped without them. The binary doesn't use this, and the published crate leaves it out.

fn main() {
    println!("cargo::rerun-if-env-changed=ARGOBOOT_CORPUS");
    let folder = std::env::var("ARGOBOOT_CORPUS").unwrap_or_else(|_| "../shared/corpus".into());
    if std::path::Path::new(&folder).join("cases.tsv").exists() {
        println!("cargo::rustc-cfg=corpus");
    }
    if std::path::Path::new("/usr/bin/docker-registry").exists() {
        println!("cargo::rustc-cfg=registry");
    }
}
