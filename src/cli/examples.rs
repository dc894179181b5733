//! The examples at the end of each command's help.

pub const INIT: &str = "Examples:
  # Start a config whose root app deploys from that repository
  argoboot init --repo https://github.com/acme/addons.git

  # Start one in which Argo CD manages its own chart
  argoboot init --self-managed

  # Describe an install made by Terraform or Helm, for `up --adopt`
  argoboot init --from-cluster";

pub const UP: &str = "Examples:
  # Install, update or repair
  argoboot up

  # Use the environment prod, and undo the run if it fails
  argoboot up -e prod --rollback-on-failure

  # Take over from Terraform, Helm or kubectl
  argoboot up --adopt";

pub const PLAN: &str = "Examples:
  # Show each change, field by field
  argoboot plan

  # Check for drift: exit with 2 if anything would change
  argoboot plan --detailed-exitcode

  # Plan on a pull request, for `up --plan prod.plan` after the merge
  argoboot plan --no-secrets --out prod.plan -o markdown";

pub const STATUS: &str = "Examples:
  # Exit with 0 only if everything is ready
  argoboot status

  # Wait for that, with no config at hand
  argoboot status -n argocd --wait --timeout 5m";

pub const RENDER: &str = "Examples:
  # Print everything, with secrets hidden
  argoboot render

  # Print the cluster secrets in full
  argoboot render --only clusters --show-secrets";

pub const PASSWORD: &str = "Examples:
  # Print it, for the cluster that the config names
  argoboot password

  # The same, with no config
  argoboot password --context prod -n argocd";

pub const DOWN: &str = "Examples:
  # Remove Argo CD, after asking
  argoboot down

  # Also delete what it deployed, as before destroying a cluster
  argoboot down --cascade --yes";

pub const SCHEMA: &str = "Examples:
  # Save it beside the config
  argoboot schema > argoboot.schema.json";

pub const COMPLETIONS: &str = "Examples:
  # Install it for zsh
  argoboot completions zsh > ~/.zfunc/_argoboot";

pub const OVERVIEW: &str = "To get started, run `argoboot init`, then `argoboot plan`, then `argoboot up`.

Exit status: 0 done or ready; 1 error; 2 not ready, or changes pending.";
