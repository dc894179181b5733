//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::{down, examples, init, plan, render, status, up};
use crate::plan::Allowance;

/// Takes a new Kubernetes cluster to a working Argo CD.
#[derive(Parser)]
#[command(name = "argoboot", version, max_term_width = 100)]
#[command(after_help = examples::OVERVIEW)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter config, or one that describes a running Argo CD
    #[command(after_help = examples::INIT)]
    Init(init::Flags),
    /// Make the cluster match the config, and wait until Argo CD and its apps are ready
    #[command(after_help = examples::UP)]
    Up(up::Flags),
    /// Show what `up` would do, and why. Changes nothing
    #[command(after_help = examples::PLAN)]
    Plan(plan::Flags),
    /// Say whether Argo CD and its apps are ready and, if not, why. Changes nothing
    #[command(after_help = examples::STATUS)]
    Status(status::Flags),
    /// Print the objects that the config describes. Needs no cluster
    #[command(after_help = examples::RENDER)]
    Render(render::Flags),
    /// Print the admin password that Argo CD generated
    #[command(after_help = examples::PASSWORD)]
    Password(Where),
    /// Remove what `up` installed. What Argo CD deployed keeps running
    #[command(after_help = examples::DOWN)]
    Down(down::Flags),
    /// Print the config's JSON Schema, for editors
    #[command(after_help = examples::SCHEMA)]
    Schema,
    /// Print a shell's completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The config [default: argoboot.yaml]
    #[arg(short, long, global = true, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// Use this entry of the config's `environments`
    #[arg(short, long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Run for every environment at once (render, plan, status and up)
    #[arg(long, global = true, conflicts_with_all = ["env", "context"])]
    pub all_envs: bool,
    /// The kubeconfig [default: KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, in place of the cluster that the config names
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Set one of the config's `vars`, as in a.b=1
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub var: Vec<String>,
    /// A YAML or JSON file of variables
    #[arg(long, global = true, value_name = "PATH")]
    pub var_file: Vec<PathBuf>,
    /// The output of `terraform output -json`, or - for stdin
    #[arg(long, global = true, value_name = "PATH")]
    pub tf_outputs: Option<PathBuf>,
    /// The form of the result on stdout
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Show each request, and what is unchanged
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "yaml")]
    Text,
    Json,
    Markdown,
}

/// For the commands that can do without a config.
#[derive(Args)]
pub struct Where {
    /// Argo CD's namespace, so that no config is needed. `down` still takes the cluster from a config in this folder
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The config's `name`, if several configs have been applied to the cluster
    #[arg(long)]
    pub name: Option<String>,
}

/// What `plan` and `up` share.
#[derive(Args)]
pub struct IntentFlags {
    /// Take over objects that exist and are not managed by argoboot
    #[arg(long)]
    pub adopt: bool,
    /// Apply the config even to what Argo CD syncs from Git, to repair a broken Argo CD
    #[arg(long)]
    pub reclaim: bool,
    /// Accept another cluster name or environment than the cluster was bootstrapped with
    #[arg(long)]
    pub rename: bool,
    /// Only resolve the chart's version again: a range such as 9.x, or a republished archive. A changed `version` needs no flag
    #[arg(long)]
    pub upgrade: bool,
    /// Fail on a warning about the config, before any write
    #[arg(long)]
    pub strict: bool,
    /// Terraform's state, for the addresses in the `removed` blocks [default: terraform.tfstate]
    #[arg(long, value_name = "PATH", requires = "adopt")]
    pub tf_state: Option<PathBuf>,
}

#[derive(Args)]
pub struct ConsentFlags {
    /// Confirm what could take workloads down or lose data: all of it, or only for this KIND/NAMESPACE/NAME. Repeatable
    #[arg(long, value_name = "OBJECT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = Allowance::EVERYTHING)]
    pub allow_destroy: Vec<Allowance>,
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok());
    let in_range = parsed.filter(|duration| !duration.is_zero() && duration.as_secs() <= 7 * 86_400);
    in_range.ok_or_else(|| "give a time of up to a week, such as 90s, 10m or 1h30m".into())
}
