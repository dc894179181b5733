//! Argo CD's repository secrets.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::TYPE_LABEL;
use super::key_material::private_key;
use crate::config::spec::{Repository, RepositoryType};
use crate::config::{Config, Credential, Manifest};
use crate::secrets::stand_ins;
use crate::support::error::with_hint;

pub fn secrets(config: &Config) -> Result<Vec<Manifest>> {
    config
        .spec
        .repositories
        .iter()
        .map(|(name, repository)| secret(config, name, repository))
        .collect()
}

fn secret(config: &Config, name: &str, repository: &Repository) -> Result<Manifest> {
    let path = ["repositories", name];
    let key = |keys: &[&str], text: &Credential| config.at(&[&path, keys].concat(), private_key(text.expose()));
    config.at(&path, check(repository))?;
    let url = repository.url.trim();
    let mut data: Vec<(&str, String)> = match repository.r#type {
        RepositoryType::Git => vec![("type", "git".into()), ("url", url.into())],
        RepositoryType::Oci => {
            vec![
                ("type", "oci".into()),
                ("url", format!("oci://{}", url.trim_start_matches("oci://"))),
            ]
        }
        RepositoryType::Helm if url.starts_with("http") && url.contains("://") => {
            vec![("type", "helm".into()), ("url", url.into())]
        }
        // Argo CD matches a Helm registry only without its scheme.
        RepositoryType::Helm => {
            vec![
                ("type", "helm".into()),
                ("url", url.trim_start_matches("oci://").into()),
                ("enableOCI", "true".into()),
            ]
        }
    };
    if !repository.prefix {
        data.push(("name", name.into()));
    }
    if let Some(project) = &repository.project {
        data.push(("project", project.clone()));
    }
    if let Some((username, password)) = repository.username.as_ref().zip(repository.password.as_ref()) {
        data.push(("username", username.trim().into()));
        data.push(("password", password.expose_line().into()));
    }
    if let Some(text) = &repository.ssh_key {
        data.push(("sshPrivateKey", key(&["ssh_key"], text)?));
    }
    if let Some(app) = &repository.github_app {
        data.extend([
            ("githubAppID", app.id.trim().into()),
            ("githubAppInstallationID", app.installation_id.trim().into()),
        ]);
        data.push((
            "githubAppPrivateKey",
            key(&["github_app", "private_key"], &app.private_key)?,
        ));
        if let Some(url) = &app.enterprise_url {
            data.push(("githubAppEnterpriseBaseUrl", url.clone()));
        }
    }
    let labels = json!({TYPE_LABEL: if repository.prefix { "repo-creds" } else { "repository" }});
    let secret_name = repository.secret_name.clone().unwrap_or_else(|| format!("repo-{name}"));
    let metadata = json!({"name": secret_name, "namespace": config.namespace(), "labels": labels});
    let data: Map<String, Value> = data
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    Ok(Manifest {
        body,
        place: config.place(&path),
    })
}

fn check(repository: &Repository) -> Result<()> {
    let Repository {
        url,
        ssh_key,
        username,
        password,
        github_app,
        ..
    } = repository;
    let url = url.trim();
    ensure!(
        !url.is_empty() && !url.contains(char::is_whitespace),
        "`url` is empty or holds a space"
    );
    ensure!(
        url::Url::parse(url).ok().is_none_or(|url| url.password().is_none()),
        with_hint("`url` holds a password", "use `username` and `password`")
    );
    let ways = [ssh_key.is_some(), password.is_some(), github_app.is_some()];
    ensure!(
        ways.iter().filter(|is_given| **is_given).count() <= 1,
        "give only one of `ssh_key`, `password` and `github_app`"
    );
    ensure!(
        username.is_some() == password.is_some(),
        with_hint(
            "`username` and `password` go together",
            "with a token, any user name will do"
        )
    );
    let is_http = stand_ins::is_in(url) || url.starts_with("https://") || url.starts_with("http://");
    let is_ssh = stand_ins::is_in(url) || url.starts_with("ssh://") || (url.contains('@') && !url.contains("://"));
    ensure!(
        ssh_key.is_none() || is_ssh,
        "`ssh_key` needs an SSH URL, such as git@github.com:acme/repo.git"
    );
    if repository.r#type == RepositoryType::Git {
        ensure!(
            is_http || is_ssh || url.contains("://"),
            "`url` must start with https://, ssh:// or user@"
        );
        ensure!(
            is_http || (password.is_none() && github_app.is_none()),
            "a password or GitHub App needs an https:// URL"
        );
    }
    for id in github_app.iter().flat_map(|app| [&app.id, &app.installation_id]) {
        ensure!(
            id.trim().parse::<u64>().is_ok() || stand_ins::is_in(id),
            "a GitHub App's `id` and `installation_id` are whole numbers"
        );
    }
    ensure!(
        !repository.prefix || repository.project.is_none(),
        "a `prefix` template can't have a `project`"
    );
    Ok(())
}
