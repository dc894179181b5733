//! When cert-manager next tries to issue a Certificate that has failed. The Certificate doesn't say.

use jiff::SignedDuration;
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;
use crate::yaml::{self, Numbers};

const CONTROLLER: &str = "app.kubernetes.io/name=cert-manager,app.kubernetes.io/component=controller";

#[derive(Debug, PartialEq)]
pub struct IssuanceBackoff {
    first: SignedDuration,
    longest: SignedDuration,
}

impl IssuanceBackoff {
    /// cert-manager's defaults, if its controller can't be read.
    pub async fn read(api: &Api) -> Self {
        let all = ObjectId::all("apps/v1", "Deployment", "");
        let controllers = api.list(&all, CONTROLLER, Detail::Full).await.unwrap_or_default();
        let controller = controllers.first().unwrap_or(&Value::Null);
        let file = config_file(api, controller).await.unwrap_or_default();
        Self::of(controller.items("/spec/template/spec/containers/0/args"), &file)
    }

    fn of(arguments: &[Value], file: &Value) -> Self {
        // A flag beats the file.
        let setting = |flag: &str, key: &str| -> Option<SignedDuration> {
            let given = arguments
                .iter()
                .rev()
                .find_map(|word| word.as_str()?.strip_prefix(flag));
            given.or(file[key].as_str())?.parse().ok()
        };
        let first = setting(
            "--certificate-request-minimum-backoff-duration=",
            "certificateRequestMinimumBackoffDuration",
        );
        let longest = setting(
            "--certificate-request-maximum-backoff-duration=",
            "certificateRequestMaximumBackoffDuration",
        );
        Self {
            first: first.unwrap_or(SignedDuration::from_hours(1)),
            longest: longest.unwrap_or(SignedDuration::from_hours(32)),
        }
    }

    /// It doubles with each failure.
    pub fn after(&self, failures: i64) -> SignedDuration {
        let doubled = self.first.saturating_mul(1 << (failures.clamp(1, 31) - 1));
        doubled.min(self.longest).max(self.first)
    }
}

/// Where the chart puts its `config` value.
async fn config_file(api: &Api, controller: &Value) -> Option<Value> {
    let mut volumes = controller.items("/spec/template/spec/volumes").iter();
    let name = volumes.find(|volume| volume["name"] == "config")?["configMap"]["name"].as_str()?;
    let id = ObjectId::new("v1", "ConfigMap", controller.text("/metadata/namespace"), name);
    let holder = api.get(&id, Detail::Full).await.ok()??;
    yaml::parse_value(holder["data"]["config.yaml"].as_str()?, Numbers::Integer).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pause_doubles_between_the_configured_bounds() {
        let minutes =
            |backoff: &IssuanceBackoff| [0, 1, 2, 3, 7, i64::MAX].map(|failures| backoff.after(failures).as_mins());
        assert_eq!(
            minutes(&IssuanceBackoff::of(&[], &Value::Null)),
            [60, 60, 120, 240, 1920, 1920]
        );
        let file = json!({"certificateRequestMinimumBackoffDuration": "9m", "certificateRequestMaximumBackoffDuration": "1h30m"});
        let flag = json!("--certificate-request-minimum-backoff-duration=120s");
        assert_eq!(minutes(&IssuanceBackoff::of(&[flag], &file)), [2, 2, 4, 8, 90, 90]);
    }
}
