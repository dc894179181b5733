//! The one-shot CI job. AWS here is moto, and the cluster's token check is a stand-in for EKS's.

use std::fs::File;

use serde_json::{Value, json};

use crate::testbed::{Aws, decoded, fixture, signed_at, tools};

const OUTPUTS: &str = r#"
output "cluster_name" { value = "prod" }
output "metadata" { value = { aws_account_id = "012345678901", subnets = 3 } }
output "webhook" {
  value     = "from-terraform-91c2"
  sensitive = true
}
"#;

/// The aws CLI's own token, with its clock stopped.
const GET_TOKEN: &str = "
import datetime, sys, botocore.auth, awscli.clidriver
botocore.auth.get_current_datetime = lambda *_, **__: datetime.datetime.fromtimestamp(int(sys.argv[1]), datetime.UTC).replace(tzinfo=None)
awscli.clidriver.create_clidriver().main('eks get-token --cluster-name prod --region eu-west-1'.split())
";

#[test]
fn a_job_with_only_a_role_and_terraforms_outputs_bootstraps_the_cluster() {
    let aws = Aws::start();
    aws.create_cluster("blue");
    aws.cli(r#"secretsmanager create-secret --name prod/sso --secret-string {"secret":"from-aws-77d1"}"#);
    let config = format!(
        "secrets: {{sso: {{aws_secrets_manager: prod/sso, key: secret}}}}
argocd:
  chart: {}
  values: [{{configs: {{secret: {{extra: {{sso: '{{{{ secrets.sso }}}}', webhook: '{{{{ tf.webhook }}}}'}}}}}}}}]
clusters: {{blue: {{eks: {{name: blue, role_arn: 'arn:aws:iam::123456789012:role/argocd'}}}}}}
environments:
  prod:
    cluster: {{name: prod, eks: {{name: '{{{{ tf.cluster_name }}}}', region: eu-west-1}}, metadata: '{{{{ tf.metadata }}}}'}}",
        fixture("mini-argocd")
    );
    let terraform = aws.project("");
    terraform
        .write("main.tf", OUTPUTS)
        .tool("terraform", "apply -auto-approve");
    terraform.write("outputs.json", terraform.tool("terraform", "output -json").stdout);
    let job = |command: &str| {
        let project = aws.project(&config);
        let mut argoboot = project.command(&project.binary);
        argoboot
            .args(command.split(' '))
            .args(["-e", "prod", "--tf-outputs", "-", "-v"])
            .stdin(File::open(terraform.path("outputs.json")).unwrap());
        (project.start(&mut argoboot), project)
    };

    aws.conditions.lock().unwrap().creating = 2;
    aws.conditions.lock().unwrap().has_no_access_entry = true;
    let (mut running, _folder) = job("up");
    running.wait_to_say("EKS cluster prod: it is CREATING");
    running.wait_to_say("arn:aws:sts::123456789012:user/moto is refused");
    let (refused, _other_folder) = job("up --timeout 5s");
    aws.cluster
        .audit
        .assert_no_writes(|| drop(refused.finish().exits(1).says("refused arn:aws:").says("access entry")));
    aws.conditions.lock().unwrap().has_no_access_entry = false;
    running
        .finish()
        .exits(0)
        .never_says("from-aws")
        .never_says("from-terraform")
        .never_says("k8s-aws-v1");
    aws.cluster.audit.assert_no_writes(|| {
        let (second, _folder) = job("up");
        second.finish().exits(0);
    });

    let secret = aws.cluster.get("secrets/argocd/argocd-secret");
    assert_eq!(
        [decoded(&secret, "sso"), decoded(&secret, "webhook")],
        ["from-aws-77d1", "from-terraform-91c2"]
    );
    assert_eq!(
        aws.cluster.get("secrets/argocd/prod")["metadata"]["annotations"]["aws_account_id"],
        "012345678901"
    );
    let blue: Value = serde_json::from_str(&decoded(&aws.cluster.get("secrets/argocd/blue"), "config")).unwrap();
    assert_eq!(
        blue["awsAuthConfig"],
        json!({"clusterName": "blue", "roleARN": "arn:aws:iam::123456789012:role/argocd"})
    );
    assert_eq!(
        blue["tlsClientConfig"]["caData"],
        crate::testbed::base64(&aws.cluster.identity.ca)
    );

    let token = aws.conditions.lock().unwrap().tokens[0].clone();
    let mut python = terraform.command(tools::path("python"));
    python.args(["-c", GET_TOKEN, &signed_at(&token).unwrap().as_second().to_string()]);
    assert_eq!(
        terraform.start(&mut python).finish().exits(0).json()["status"]["token"],
        token
    );
}

#[test]
fn a_wait_outlasts_its_token() {
    let aws = Aws::start();
    aws.conditions.lock().unwrap().token_life = Some(3);
    let config = format!(
        "cluster: {{eks: {{name: prod, region: eu-west-1}}}}\nargocd: {{chart: {}}}",
        fixture("mini-argocd")
    );
    aws.cluster
        .behave(|behaviour| behaviour.held_pods = vec!["secret-init"]);
    let project = aws.project(&config);
    let running = project.spawn("up");
    // The API server remembers a good token for 10 s.
    crate::testbed::eventually("a new token", || {
        let tokens = &aws.conditions.lock().unwrap().tokens;
        (tokens.first() != tokens.last()).then_some(())
    });
    aws.cluster.behave(|behaviour| behaviour.held_pods.clear());
    running.finish().exits(0);
    project
        .edit("argoboot.yaml", "name: prod", "name: absent")
        .run("up")
        .exits(1)
        .says("can't describe the EKS cluster absent")
        .says("ResourceNotFound");
}

#[test]
fn the_argocd_that_aws_runs_gets_its_clusters_by_arn() {
    let aws = Aws::start();
    aws.create_cluster("blue");
    aws.cli("ssm put-parameter --name /prod/git --type SecureString --value canary-ssm");
    let arn = |name: &str| format!("arn:aws:eks:eu-west-1:123456789012:cluster/{name}");
    let project = aws.project(&format!(
        "secrets: {{git: {{aws_ssm: /prod/git}}}}
cluster: {{name: in-cluster, eks: {{name: prod, region: eu-west-1}}}}
argocd: {{eks_capability: true}}
repositories: {{git: {{url: 'https://git.invalid/a.git', username: bot, password: '{{{{ secrets.git }}}}'}}}}
clusters: {{blue: {{eks: {{name: blue}}, project: team}}, far: {{server: '{}'}}}}",
        arn("far")
    ));
    project.run("up -v").exits(0).never_says("canary");
    for (name, cluster, in_project) in [
        ("in-cluster", "prod", "default"),
        ("blue", "blue", "team"),
        ("far", "far", "default"),
    ] {
        let secret = aws.cluster.get(&format!("secrets/argocd/{name}"));
        assert_eq!(
            [decoded(&secret, "server"), decoded(&secret, "project")],
            [arn(cluster), in_project.into()]
        );
        assert_eq!(secret["data"]["config"], Value::Null);
    }
    assert_eq!(
        decoded(&aws.cluster.get("secrets/argocd/repo-git"), "password"),
        "canary-ssm"
    );
    assert_eq!(aws.cluster.find("configmaps/argocd/argocd-cm"), None);
    crate::convergence::assert_settled(&aws.cluster, &project);

    project
        .edit("argoboot.yaml", &arn("far"), "https://far.invalid")
        .run("up")
        .exits(1)
        .says("goes by its ARN");
    project
        .edit("argoboot.yaml", "/prod/git", "/prod/absent")
        .run("up")
        .exits(1)
        .says("/prod/absent");
}
