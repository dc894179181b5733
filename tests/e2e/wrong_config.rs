//! A config that is meant for another cluster, or another environment.

use crate::testbed::{Cluster, Project};
use crate::{NO_ARGOCD, config_map};

#[test]
fn a_forgotten_e_is_refused_whatever_the_environment_is_called() {
    let cluster = Cluster::start();
    for (overlay, base) in [("dev", ""), ("prod", "cluster: {environment: shared}\n")] {
        let environments = format!("environments: {{{overlay}: {{charts: {{db: {{chart: ./db}}}}}}}}");
        let project = Project::on(
            &cluster,
            &format!("{NO_ARGOCD}{base}manifests: [m.yaml]\n{environments}"),
        );
        project
            .write("m.yaml", config_map("base", "{}"))
            .chart("db", "1.0.0", &config_map("db", "{}"));
        project.run(&format!("up -e {overlay}")).exits(0);
        let message = format!("bootstrapped with `-e {overlay}`, and this run has no -e");
        let refuses = |command: &str| {
            cluster
                .audit
                .assert_no_writes(|| drop(project.run(command).exits(1).says(&message)))
        };
        project.run("plan").exits(0).says("needs --rename").says(&message);
        refuses("up --allow-destroy");
        refuses("down --yes");
        cluster
            .audit
            .assert_no_writes(|| drop(project.run(&format!("up -e {overlay}")).exits(0)));

        cluster.delete("secrets/argocd/argoboot-test");
        refuses("up --allow-destroy");
        project.run("up --rename").exits(0);
        assert_eq!(cluster.find("configmaps/db/db"), None);
        cluster.audit.assert_no_writes(|| drop(project.up()));
        project.run("down --yes").exits(0);
    }
}

#[test]
fn down_with_a_namespace_keeps_to_the_configs_cluster() {
    let (meant, current) = (Cluster::start(), Cluster::start());
    let project = Project::new(&format!("{NO_ARGOCD}cluster: {{context: meant}}\nmanifests: [m.yaml]"));
    project
        .write("m.yaml", config_map("a", "{}"))
        .aim_at_all(&[("meant", &meant), ("current", &current)]);
    project.up();
    project.run("up --context current").exits(0);
    current
        .audit
        .assert_no_writes(|| drop(project.run("down -n argocd --yes").exits(0)));
    assert!(meant.find("configmaps/argocd/a").is_none());
}
