//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::{down, init, plan, render, status, up};

/// Takes a new Kubernetes cluster to a working Argo CD.
#[derive(Parser)]
#[command(name = "argoboot", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 done or ready; 1 error; 2 not ready, or changes pending.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter config, or one that describes a live install
    Init(init::Flags),
    /// Make the cluster match the config, and wait until it is usable
    Up(up::Flags),
    /// Show what `up` would do, and why. Writes nothing
    Plan(plan::Flags),
    /// Say whether the bootstrap is ready and, if not, why. Writes nothing
    Status(status::Flags),
    /// Print the objects, with no cluster
    Render(render::Flags),
    /// Print the initial admin password
    Password(Where),
    /// Remove what `up` made
    Down(down::Flags),
    /// Print the config's JSON Schema
    Schema,
    /// Print a shell's completion script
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
    /// The environment to lay over the config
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
    /// Set a variable. Dots in KEY nest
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
    /// Argo CD's namespace. With this, only `down` reads a config that -f or -e doesn't ask for
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The bootstrap's name, if there are several
    #[arg(long)]
    pub name: Option<String>,
}

/// What `plan` and `up` share.
#[derive(Args)]
pub struct IntentFlags {
    /// Take over objects that exist and aren't ours
    #[arg(long)]
    pub adopt: bool,
    /// Take back what Argo CD syncs itself
    #[arg(long)]
    pub reclaim: bool,
    /// Accept another cluster name or environment than the cluster was bootstrapped with
    #[arg(long)]
    pub rename: bool,
    /// Resolve version ranges again
    #[arg(long)]
    pub upgrade: bool,
    /// Terraform's state, for the addresses in the `removed` blocks [default: terraform.tfstate]
    #[arg(long, value_name = "PATH", requires = "adopt")]
    pub tf_state: Option<PathBuf>,
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok());
    let in_range = parsed.filter(|duration| !duration.is_zero() && duration.as_secs() <= 7 * 86_400);
    in_range.ok_or_else(|| "give a time of up to a week, such as 90s, 10m or 1h30m".into())
}
