//! How to reach Argo CD and log in, from its live settings.

use serde::Serialize;
use serde_json::Value;

use crate::argocd::{ARGOCD_SECRET, Component, INITIAL_SECRET, PARAMETERS, SETTINGS, password, public_url};
use crate::config::Config;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::plan::Plan;
use crate::state::Unit;
use crate::support::json::Fields;

const LOCAL_PORT: u16 = 8080;

#[derive(Serialize)]
pub struct Login {
    pub url: Option<String>,
    pub port_forward: Option<String>,
    /// What to open while `port_forward` runs.
    pub local_url: String,
    /// Whether the config sets the admin's password.
    pub has_own_password: bool,
    /// None if the admin can't log in.
    pub password: Option<Password>,
}

/// Where the admin's password comes from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Password {
    Config,
    Git,
    /// `argoboot password` prints it.
    Generated,
    /// The chart's values set it, somebody has changed it, or the generated one has been deleted.
    Other,
}

/// Argo CD's objects, as far as they have been read.
struct Settings<'s> {
    snapshot: &'s Snapshot,
    namespace: &'s str,
    unit: &'s Unit,
}

impl Login {
    /// None unless the config installs Argo CD. `snapshot` should have `live::wanted_for_login`.
    pub fn of(plan: &Plan, config: &Config, snapshot: &Snapshot) -> Option<Self> {
        let (id, unit) = plan.next.argocd()?;
        let (release, namespace) = (unit.release.as_ref()?, plan.bootstrap.namespace.as_str());
        let settings = Settings {
            snapshot,
            namespace,
            unit,
        };
        let is_insecure = settings
            .parameter("insecure")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let scheme = if is_insecure { "http" } else { "https" };
        let path = format!(
            "/{}",
            settings.parameter("rootpath").unwrap_or_default().trim_matches('/')
        );
        let path = path.trim_end_matches('/');

        let service = settings.object("Service", release.service.as_deref().unwrap_or_default());
        let is_synced = plan.unit(id).is_some_and(|unit| unit.handed_over_to.is_some());
        let from_git = public_url(settings.object("ConfigMap", SETTINGS)).filter(|_| is_synced);
        let of_balancer = address_of(service, scheme).map(|address| format!("{scheme}://{address}{path}"));
        let forward = |name: &String| {
            let port = port_of(service, "https").unwrap_or(443);
            format!("kubectl -n {namespace} port-forward service/{name} {LOCAL_PORT}:{port}")
        };
        let is_in_git = plan.units.iter().any(|unit| unit.password_is_in_git);
        let has_own_password = config.spec.argocd.admin_password.is_some() && !is_in_git;
        Some(Self {
            url: from_git.or(release.url.clone()).or(of_balancer),
            port_forward: release.service.as_ref().map(forward),
            local_url: format!("{scheme}://localhost:{LOCAL_PORT}{path}"),
            has_own_password,
            password: settings.password(has_own_password, is_in_git),
        })
    }
}

impl Settings<'_> {
    fn object(&self, kind: &str, name: &str) -> &Value {
        let id = ObjectId::new("v1", kind, self.namespace, name);
        self.snapshot.if_whole(&id).unwrap_or(&Value::Null)
    }

    /// One of argocd-server's, from its arguments or else from its ConfigMap.
    fn parameter(&self, name: &str) -> Option<&str> {
        let deployments = self.unit.objects.iter().filter(|entry| entry.id.is(Kind::Deployment));
        let mut live = deployments.filter_map(|entry| self.snapshot.if_whole(&entry.id));
        let server = live.find(|live| Component::of(live) == Some(Component::Server));
        let container = server.map_or(&Value::Null, |server| server.at("/spec/template/spec/containers/0"));
        let words = container.items("/command").iter().chain(container.items("/args"));
        let words: Vec<&str> = words.map(|word| word.text("")).collect();
        let in_map = self.object("ConfigMap", PARAMETERS)["data"][format!("server.{name}")].as_str();
        flag_value(&words, name).or(in_map)
    }

    fn password(&self, is_in_config: bool, is_in_git: bool) -> Option<Password> {
        let secret = self.object("Secret", ARGOCD_SECRET);
        if self.object("ConfigMap", SETTINGS)["data"]["admin.enabled"] == "false" {
            None
        } else if is_in_git {
            Some(Password::Git)
        } else if is_in_config {
            Some(Password::Config)
        } else if password::is_still_initial(self.object("Secret", INITIAL_SECRET), secret) {
            Some(Password::Generated)
        } else {
            secret.secret_text(password::HASH).map(|_| Password::Other)
        }
    }
}

/// A flag with no value is `true`.
fn flag_value<'w>(words: &[&'w str], name: &str) -> Option<&'w str> {
    let flag = format!("--{name}");
    let index = words.iter().rposition(|word| word.split('=').next() == Some(&flag))?;
    let attached = words.get(index)?.split_once('=').map(|(_, value)| value);
    let next = words.get(index + 1).copied().filter(|word| !word.starts_with('-'));
    Some(attached.or(next).unwrap_or("true"))
}

fn port_of(service: &Value, name: &str) -> Option<i64> {
    let ports = service.items("/spec/ports");
    let port = ports.iter().find(|port| port["name"] == name).or(ports.first())?;
    port["port"].as_i64()
}

fn address_of(service: &Value, scheme: &str) -> Option<String> {
    let balancer = service.at("/status/loadBalancer/ingress/0");
    let host = balancer["hostname"].as_str().or(balancer["ip"].as_str())?;
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host.into()
    };
    Some(match (scheme, port_of(service, scheme)?) {
        ("http", 80) | ("https", 443) => host,
        (_, port) => format!("{host}:{port}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_each_of_its_forms() {
        assert_eq!(flag_value(&["--insecure", "--port=1"], "insecure"), Some("true"));
        assert_eq!(
            flag_value(&["--insecure", "--insecure=false"], "insecure"),
            Some("false")
        );
        assert_eq!(flag_value(&["--rootpath", "/cd"], "rootpath"), Some("/cd"));
        assert_eq!(flag_value(&["--insecure-skip"], "insecure"), None);
    }
}
