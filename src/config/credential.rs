//! A password, token or key in the config. It has no `Display` and no `Debug`, so nothing prints it by accident.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(inline, with = "String")]
pub struct Credential(String);

impl From<String> for Credential {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Credential {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Less the line ending that a file or `echo` gave it.
    pub fn expose_line(&self) -> &str {
        self.0.trim_end_matches(['\r', '\n'])
    }
}

impl super::spec::File {
    /// These are secrets wherever they came from.
    pub(super) fn credentials(&self) -> Vec<&Credential> {
        let mut found: Vec<&Credential> = Vec::new();
        for chart in self.charts.values().chain([&self.argocd]) {
            found.extend(chart.password.iter().chain(&chart.admin_password));
        }
        for repository in self.repositories.values() {
            found.extend(repository.password.iter().chain(&repository.ssh_key));
            found.extend(repository.github_app.iter().map(|app| &app.private_key));
        }
        for spoke in self.clusters.values() {
            found.extend(spoke.token.iter().chain(&spoke.client_key));
        }
        found
    }

    /// A password in a URL is refused, and a query on a chart repository is a token or a signature.
    pub(super) fn secrets_in_urls(&self) -> Vec<String> {
        let of_charts = self
            .charts
            .values()
            .chain([&self.argocd])
            .filter_map(|chart| chart.repository.as_ref());
        let of_repositories = self.repositories.values().map(|repository| &repository.url);
        let proxies = self
            .clusters
            .values()
            .flat_map(|spoke| &spoke.proxy_url)
            .chain(&self.cluster.proxy_url);
        let mut found = Vec::new();
        for text in of_charts.chain(of_repositories).chain(proxies) {
            if let Ok(url) = url::Url::parse(text.trim()) {
                found.extend(url.password().into_iter().chain(url.query()).map(String::from));
            }
        }
        found
    }
}
