//! What the config's types can't rule out.

use anyhow::{Result, bail, ensure};

use super::decode::decode;
use super::spec::{self, Chart, ObjectSource, Wait};
use super::{ARGOCD, Config, names};
use crate::support::error::{problem, with_hint};
use crate::yaml::{self, Kind, Node};

/// Helm's limit, which leaves charts room for suffixes.
const MAX_RELEASE_NAME: usize = 53;

/// Catches a misspelt section even in an environment that isn't chosen, or for a command that reads only the target.
pub fn top_level_keys(root: &Node) -> Result<(), yaml::Error> {
    let environments = root
        .get("environments")
        .map_or(&[][..], Node::entries)
        .iter()
        .map(|(_, layer)| layer);
    for layer in environments.chain([root]) {
        let mut keys_only = layer.clone();
        if let Kind::Map(entries) = &mut keys_only.kind {
            for (_, value) in entries {
                value.kind = Kind::Plain(String::new());
            }
        }
        decode::<spec::File>(&keys_only)?;
    }
    Ok(())
}

pub fn names(config: &Config) -> Result<()> {
    config.at(&["name"], names::check_short(config.name(), 40))?;
    config.at(&[ARGOCD, "namespace"], names::check_short(config.namespace(), 63))?;
    let cluster = &config.spec.cluster;
    if cluster.context.is_some() && cluster.eks.is_some() {
        return Err(config
            .place(&["cluster", "eks"])
            .error(anyhow::anyhow!("give `context` or `eks`, not both")));
    }
    Ok(())
}

pub fn settings(config: &Config) -> Result<()> {
    let spec = &config.spec;
    if spec.charts.contains_key(ARGOCD) {
        return Err(config
            .place(&["charts", ARGOCD])
            .error(anyhow::anyhow!("Argo CD's release goes under the top-level `argocd`")));
    }
    for (name, chart) in config.releases() {
        release(config, name, chart)?;
    }
    if spec.argocd.eks_capability && config.installs_argocd() {
        return Err(config
            .place(&[ARGOCD, "install"])
            .error(anyhow::anyhow!("with `eks_capability`, AWS installs Argo CD")));
    }
    if !config.installs_argocd() && spec.argocd.admin_password.is_some() {
        return Err(config.place(&[ARGOCD, "admin_password"]).error(anyhow::anyhow!(
            "with `install: false` or `eks_capability`, argoboot doesn't manage Argo CD's password"
        )));
    }
    super::clusters::check(config)?;
    for (name, repository) in &spec.repositories {
        if let Some(secret_name) = &repository.secret_name {
            config.at(
                &["repositories", name, "secret_name"],
                names::check_dotted(secret_name, 253),
            )?;
        }
        config.at(&["repositories", name], names::check_dotted(name, 200))?;
    }
    object_sources(config, &["manifests"], &spec.manifests)?;
    object_sources(config, &["apps"], &spec.apps)?;
    for (index, entry) in spec.wait.iter().enumerate() {
        config.at(&["wait", &index.to_string()], wait(entry))?;
    }
    Ok(())
}

/// Refuses the keys that `application` or `manifests` takes the place of.
pub fn alternatives(config: &Config, name: &str) -> Result<()> {
    let is_given = |key: &str| {
        config
            .node(&Config::release_path(name, key))
            .is_some_and(|node| !node.is_null())
    };
    let rules: [(&str, &[&str], &str); 2] = [
        (
            "application",
            &[
                "chart",
                "version",
                "repository",
                "release",
                "namespace",
                "values",
                "patches",
                "manifests",
            ],
            "set it in the Application, or Argo CD would undo it",
        ),
        (
            "manifests",
            &["chart", "version", "repository", "values", "digest"],
            "that is for a chart; remove one of them",
        ),
    ];
    for (chosen, replaced, hint) in rules {
        if let Some(key) = replaced.iter().find(|key| is_given(chosen) && is_given(key)) {
            let error = with_hint(format!("`{key}` doesn't go with `{chosen}`"), hint);
            return config.at(&Config::release_path(name, key), Err(error));
        }
    }
    Ok(())
}

fn object_sources(config: &Config, path: &[&str], entries: &[ObjectSource]) -> Result<()> {
    for (index, entry) in entries.iter().enumerate() {
        config.at(
            &[path, &[&index.to_string()]].concat(),
            object_source(config, entry, path == ["apps"]),
        )?;
    }
    Ok(())
}

fn object_source(config: &Config, entry: &ObjectSource, is_app: bool) -> Result<()> {
    let given = [entry.path.is_some(), entry.url.is_some(), entry.command.is_some()];
    ensure!(
        given.iter().filter(|is_given| **is_given).count() == 1,
        "give one of `path`, `url` and `command`"
    );
    ensure!(is_app || entry.wait.is_none(), "`wait` belongs under `apps` only");
    let pin = "write `{url: ..., sha256: ...}`, with what `curl -sL URL | sha256sum` prints";
    ensure!(
        !entry.path.as_ref().is_some_and(|path| path.contains("://")),
        with_hint("a URL has to be pinned", pin)
    );
    ensure!(
        entry.url.is_some() == entry.sha256.is_some(),
        with_hint("`url` and `sha256` go together", pin)
    );
    let digits = entry
        .sha256
        .as_deref()
        .map(|digest| digest.trim_start_matches("sha256:"));
    ensure!(
        digits.is_none_or(|digits| digits.len() == 64 && hex::decode(digits).is_ok()),
        with_hint("`sha256` must be 64 hexadecimal digits", pin)
    );
    ensure!(
        entry
            .command
            .iter()
            .flatten()
            .all(|word| config.masker.find(word).is_empty()),
        with_hint(
            "the command has a secret in its arguments, which every process can see",
            "have the program read it by itself"
        )
    );
    Ok(())
}

fn release(config: &Config, name: &str, chart: &Chart) -> Result<()> {
    let at = |key: &str, result: Result<()>| config.at(&Config::release_path(name, key), result);
    at(
        "release",
        names::check_dotted(chart.release.as_deref().unwrap_or(name), MAX_RELEASE_NAME),
    )?;
    at(
        "namespace",
        names::check_short(chart.namespace.as_deref().unwrap_or(name), 63),
    )?;
    for (key, is_given) in [
        ("admin_password", chart.admin_password.is_some()),
        ("install", chart.install.is_some()),
        ("eks_capability", chart.eks_capability),
        ("manifests", !chart.manifests.is_empty()),
    ] {
        if is_given && name != ARGOCD {
            at(key, Err(anyhow::anyhow!("`{key}` belongs under `argocd` only")))?;
        }
    }
    if chart.crds_only && name == ARGOCD {
        at(
            "crds_only",
            Err(with_hint(
                "this would install no Argo CD",
                "put its chart under `charts`, with `argocd.install: false`",
            )),
        )?;
    }
    alternatives(config, name)?;
    object_sources(config, &Config::release_path(name, "manifests"), &chart.manifests)?;
    let known = || config.spec.charts.keys().map(String::as_str).chain([ARGOCD]);
    if let Some(unknown) = chart.needs.iter().find(|need| !known().any(|name| name == *need)) {
        at(
            "needs",
            Err(problem(
                format!("there is no chart `{unknown}`"),
                crate::support::suggest::hint(unknown, known()),
            )),
        )?;
    }
    Ok(())
}

fn wait(entry: &Wait) -> Result<()> {
    let name = match entry {
        Wait {
            secret: Some(name),
            kind: None,
            name: None,
            condition: None,
            ..
        } => name,
        Wait {
            secret: None,
            kind: Some(_),
            name: Some(name),
            keys,
            ..
        } if keys.is_empty() => name,
        _ => bail!("give `secret` with optional `keys`, or `kind` and `name` with an optional `condition`"),
    };
    ensure!(
        name.split('/').count() <= 2 && !name.split('/').any(str::is_empty),
        "{name:?} must be NAMESPACE/NAME or NAME"
    );
    Ok(())
}
