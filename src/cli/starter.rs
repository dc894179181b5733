//! The files that `init` writes for a new cluster.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::migrate::import::Imported;
use crate::support::error::with_hint;

const CONFIG: &str = include_str!("../../bootstrap/argoboot.yaml");
const ROOT_APP: &str = include_str!("../../bootstrap/addons.yaml");
const ROOT_APP_PATH: &str = "bootstrap/addons.yaml";
const VALUES: &str = concat!(
    include_str!("../../bootstrap/values.yaml.tera"),
    include_str!("../../bootstrap/probes.yaml"),
    "  ingress:\n    enabled: false\n"
);
/// It ends where the chart's values go.
const OWN_APP: &str = include_str!("../../bootstrap/argocd.yaml");
const OWN_VALUES: &str = concat!(
    "global:\n  domain: argocd.example.com\n",
    include_str!("../../bootstrap/probes.yaml")
);
/// The starter config's stand-in for the repository, on lines that `--repo` switches on.
const EXAMPLE_REPO: &str = "https://github.com/example/addons.git";
const REPO_LINES: [&str; 2] = ["addons_repo_url:", "apps:"];

pub fn plain(repo: Option<&str>) -> Result<Imported> {
    let mut config = CONFIG.to_owned();
    if let Some(repo) = repo {
        let has_password = url::Url::parse(repo).is_ok_and(|url| url.password().is_some());
        ensure!(
            !has_password,
            with_hint(
                "--repo holds a password",
                "leave it out, and add the login under `repositories`"
            )
        );
        ensure!(
            repo.contains(':') && !repo.contains(char::is_whitespace),
            "--repo takes a Git URL, such as {EXAMPLE_REPO}"
        );
        config = REPO_LINES
            .iter()
            .fold(config, |config, line| config.replace(&format!("# {line}"), line));
        config = config.replace(
            EXAMPLE_REPO,
            &Value::from(crate::migrate::as_template(repo)).to_string(),
        );
    }
    let files =
        [("values.yaml.tera", VALUES), (ROOT_APP_PATH, ROOT_APP)].map(|(path, text)| (path.into(), text.into()));
    Ok(Imported {
        config,
        files: files.into(),
        notes: Vec::new(),
    })
}

/// With a `repo`, the values are a file in it, of which `folder` is taken to be part of a checkout.
pub fn self_managed(repo: Option<&str>, folder: &Path) -> Result<Imported> {
    let Imported {
        config,
        mut files,
        mut notes,
    } = plain(repo)?;
    files.retain(|(path, _)| path == ROOT_APP_PATH);
    let (application, values) = if let Some(repo) = repo {
        let folder = std::path::absolute(folder.join("."))?;
        let root = folder
            .ancestors()
            .find(|it| it.join(".git").exists())
            .unwrap_or(&folder);
        let inside = folder.strip_prefix(root)?;
        let to_root = format!(".{}", "/..".repeat(inside.components().count()));
        let file = Value::from(Path::new("$values").join(inside).join("values.yaml").to_string_lossy());
        files.push(("values.yaml".into(), OWN_VALUES.into()));
        notes.push("push values.yaml before `up`, since Argo CD reads it from Git".into());
        (
            format!("{{path: argocd.yaml, root: {to_root}}}"),
            format!(
                "        valueFiles: [{file}]\n    - repoURL: {}\n      ref: values\n",
                Value::from(repo)
            ),
        )
    } else {
        let lines: Vec<String> = OWN_VALUES.lines().map(|line| format!("          {line}\n")).collect();
        (
            "argocd.yaml".into(),
            format!("        valuesObject:\n{}", lines.concat()),
        )
    };
    files.push(("argocd.yaml".into(), format!("{OWN_APP}{values}")));

    let apps = if repo.is_some() {
        format!("argocd.yaml, {ROOT_APP_PATH}")
    } else {
        "argocd.yaml".into()
    };
    let mut sections: Vec<&str> = config
        .split("\n\n")
        .take_while(|section| !section.starts_with("argocd:"))
        .collect();
    sections.retain(|section| !section.starts_with("vars:"));
    let config = format!(
        "{}\n\nargocd:\n  application: {application}\n\n# The root ApplicationSet in {ROOT_APP_PATH} needs addons_repo_url above.\napps: [{apps}]\n",
        sections.join("\n\n")
    );
    Ok(Imported { config, files, notes })
}
