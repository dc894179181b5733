//! Repository secrets and credential templates, as `repositories`.

use anyhow::Result;
use serde_json::{Value, json};

use super::Importer;
use crate::argocd::TYPE_LABEL;
use crate::config::names;
use crate::k8s::object::ObjectId;
use crate::support::json::{Fields, without_zeros};

const SECRET_KEYS: &str = "url type name project enableOCI username password sshPrivateKey githubAppID \
    githubAppInstallationID githubAppPrivateKey githubAppEnterpriseBaseUrl";
/// What Argo CD sends with a password that has no user name.
const DEFAULT_USERNAME: &str = "x-access-token";

/// Why the config can't describe this secret.
fn obstacle(secret: &Value) -> Option<String> {
    for (key, _) in secret.entries("/data") {
        let is_default = matches!(secret.secret_text(key).as_deref(), Some("" | "false"));
        if !is_default && !SECRET_KEYS.split_whitespace().any(|known| known == key) {
            return Some(format!("the config has no key for its `{key}`"));
        }
    }
    let url = secret.secret_text("url").unwrap_or_default();
    if url.is_empty() || url::Url::parse(&url).is_ok_and(|url| url.password().is_some()) {
        return Some("its URL is empty, or holds a password".into());
    }
    None
}

impl Importer<'_> {
    pub(super) async fn repositories(&mut self) -> Result<()> {
        let all = ObjectId::secret(self.namespace, "");
        for secret in self
            .standalone(&all, &format!("{TYPE_LABEL} in (repository,repo-creds)"))
            .await?
        {
            if let Some(reason) = obstacle(&secret) {
                self.leave_out(&all.named(secret.name()), &reason);
                continue;
            }
            // The key is the repository's name in Argo CD, by which a chart's dependencies can refer to it.
            let own_names = [secret.secret_text("name").unwrap_or_default(), secret.name().into()];
            let numbered = (2..).map(|number| format!("repository-{number}"));
            let is_usable =
                |name: &String| names::check_dotted(name, 200).is_ok() && self.config["repositories"][name].is_null();
            let key = own_names
                .into_iter()
                .chain(numbered)
                .find(is_usable)
                .unwrap_or_default();
            self.config["repositories"][key] = self.repository(&secret);
        }
        Ok(())
    }

    fn repository(&mut self, secret: &Value) -> Value {
        let text = |key: &str| secret.secret_text(key).filter(|text| !text.is_empty());
        let username = text("password").map(|_| text("username").unwrap_or(DEFAULT_USERNAME.into()));
        let mut entry = json!({
            "url": text("url"), "type": text("type").filter(|kind| kind != "git"), "username": username,
            "prefix": secret.label(TYPE_LABEL) == Some("repo-creds"), "project": text("project"),
        });
        self.references
            .replace(&mut entry, &format!("the Secret {}", secret.name()));
        let mut reference = |key: &str| {
            text(key)?;
            Some(self.references.add(
                &format!("{} {key}", secret.name()),
                &format!("{key} in the Secret {}", secret.name()),
            ))
        };
        entry["secret_name"] = secret.name().into();
        entry["password"] = reference("password").into();
        entry["ssh_key"] = reference("sshPrivateKey").into();
        if let Some(private_key) = reference("githubAppPrivateKey") {
            entry["github_app"] = json!({
                "id": text("githubAppID"), "installation_id": text("githubAppInstallationID"),
                "private_key": private_key, "enterprise_url": text("githubAppEnterpriseBaseUrl"),
            });
        }
        without_zeros(&entry)
    }
}
