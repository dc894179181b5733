//! `.Release`, `.Chart` and `.Capabilities`.

use serde_json::{Value as Json, json};

use super::chart::Metadata;
use super::semver::Version;
use super::template::value::{ListKind, MapKind, Value};
use super::{ClusterView, Installation};

pub fn release(release: &Installation) -> Value {
    let fields: [(&str, Value); 6] = [
        ("Name", release.name.as_str().into()),
        ("Namespace", release.namespace.as_str().into()),
        ("IsInstall", (release.revision <= 1).into()),
        ("IsUpgrade", (release.revision > 1).into()),
        ("Revision", Value::Int(release.revision.into())),
        ("Service", "Helm".into()),
    ];
    Value::map(MapKind::Any, fields)
}

pub fn chart(metadata: &Metadata, is_root: bool) -> Value {
    let maintainers = metadata.maintainers.iter().map(|maintainer| {
        let [name, email, url] = ["name", "email", "url"].map(|key| maintainer.get(key).cloned().unwrap_or_default());
        json!({"Name": name, "Email": email, "URL": url})
    });
    let dependencies = metadata.dependencies.iter().flatten().map(|dependency| {
        json!({
            "Name": dependency.name, "Version": dependency.version, "Repository": dependency.repository,
            "Condition": dependency.condition, "Tags": dependency.tags, "Enabled": true,
            "ImportValues": dependency.import_values, "Alias": dependency.alias,
        })
    });
    let chart = Value::from(&json!({
        "APIVersion": metadata.api_version, "Name": metadata.name, "Version": metadata.version,
        "AppVersion": metadata.app_version, "KubeVersion": metadata.kube_version, "Type": metadata.r#type,
        "Description": metadata.description.replace(char::is_whitespace, " "), "Home": metadata.home,
        "Icon": metadata.icon, "Condition": metadata.condition, "Tags": metadata.tags,
        "Deprecated": metadata.deprecated, "Sources": metadata.sources, "Keywords": metadata.keywords,
        "Maintainers": maintainers.collect::<Json>(), "Dependencies": dependencies.collect::<Json>(), "IsRoot": is_root,
    }));
    if let Value::Map(fields) = &chart {
        let kind = if metadata.annotations.is_some() {
            MapKind::Strings
        } else {
            MapKind::Nil
        };
        let annotations = metadata
            .annotations
            .iter()
            .flatten()
            .map(|(k, v)| (k.as_str(), v.as_str().into()));
        fields
            .entries
            .borrow_mut()
            .insert("Annotations".into(), Value::map(kind, annotations));
    }
    chart
}

pub fn capabilities(cluster: &dyn ClusterView, kube_version: &Version) -> Value {
    let kube = vec![
        ("Version", "Version", cluster.kube_version().into()),
        ("Major", "Major", kube_version.numbers[0].to_string().into()),
        ("Minor", "Minor", kube_version.numbers[1].to_string().into()),
    ];
    // Charts use these to tell Helm 2, 3 and 4 apart, so they name the Helm whose output we match.
    let helm = vec![
        ("Version", "version", "v4.2.0".into()),
        ("GitCommit", "git_commit", "".into()),
        ("GitTreeState", "git_tree_state", "clean".into()),
        ("GoVersion", "go_version", "go1.26.3".into()),
        ("KubeClientVersion", "kube_client_version", "v1.36".into()),
    ];
    let apis = Value::list(ListKind::ApiVersions, cluster.api_versions().iter().map(String::as_str));
    let fields = vec![
        ("KubeVersion", "KubeVersion", Value::record("common.KubeVersion", kube)),
        ("APIVersions", "APIVersions", apis),
        ("HelmVersion", "HelmVersion", Value::record("version.BuildInfo", helm)),
    ];
    Value::record("*common.Capabilities", fields)
}
