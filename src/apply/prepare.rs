//! The writes that come before a plan's steps.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Writer;
use crate::argocd::spoke::{self, Unregistered};
use crate::cluster::{Api, Detail, Gate, Precondition, Propagation};
use crate::k8s::object::{OWNER_LABEL, ObjectId};
use crate::plan::Retirement;
use crate::ready;
use crate::render::Object;
use crate::state::{Bootstrap, Check, Lock, Rule};
use crate::support::json::Fields;

const BACKUP_PREFIX: &str = "argoboot-backup.";

pub(super) fn namespace_object(name: &str, bootstrap: &str) -> Object {
    let metadata = json!({"name": name, "labels": {OWNER_LABEL: bootstrap}});
    Object::new(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
        "the config",
    )
}

/// The lock is in this namespace, so this one write can't wait for it.
pub async fn make_home(api: &Api, bootstrap: &Bootstrap) -> Result<()> {
    let Object { id, body, .. } = namespace_object(&bootstrap.namespace, &bootstrap.name);
    let writes = api.for_writing(Gate::Queue);
    writes
        .apply(&id, &body, Detail::Metadata)
        .await
        .with_context(|| format!("can't make {id}"))?;
    Ok(())
}

/// Makes Argo CD's service account on another cluster, and waits for its token.
pub async fn register(cluster: &Unregistered, lock: &Lock) -> Result<()> {
    let Unregistered { name, api, missing } = cluster;
    api.progress().info(format!(
        "Making Argo CD's service account on {name} ({})",
        api.endpoint.server
    ));
    for body in missing {
        let id = ObjectId::of(body);
        let applied = api
            .for_writing(Gate::Permit(lock))
            .apply(&id, body, Detail::Metadata)
            .await;
        applied.with_context(|| format!("can't make {id} on the cluster {name}"))?;
    }
    ready::wait(
        api,
        &Check {
            id: spoke::token_secret(),
            rule: Rule::Keys(vec!["token".into()]),
        },
        None,
    )
    .await?;
    Ok(())
}

/// Copies each record to a Secret that Helm doesn't see, then deletes it.
pub(super) async fn retire(writer: Writer<'_>, Retirement { release, records }: &Retirement) -> Result<()> {
    let moves = records.iter().map(|record| async move {
        let backup = ObjectId::secret(&release.namespace, &format!("{BACKUP_PREFIX}{}", record.name()));
        writer
            .writes()
            .apply(&backup, &backup_of(record, &backup), Detail::Metadata)
            .await?;
        writer
            .delete(
                &backup.named(record.name()),
                Precondition::Uid(record.uid()),
                Propagation::Background,
            )
            .await
    });
    try_join_all(moves)
        .await
        .with_context(|| format!("can't retire the Helm release {release}"))?;
    Ok(())
}

fn backup_of(record: &Value, id: &ObjectId) -> Value {
    let mut labels = record.at("/metadata/labels").clone();
    crate::support::json::map_at(&mut labels, &[]).insert("owner".into(), "argoboot-backup".into());
    let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": labels});
    json!({"apiVersion": "v1", "kind": "Secret", "type": record["type"], "metadata": metadata, "data": record["data"]})
}
