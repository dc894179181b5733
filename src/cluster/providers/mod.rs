//! Where a cluster's address and login come from. The client knows a provider only through `Provider`.

pub mod eks;
mod exec;
mod kubeconfig;
mod oidc;
mod user;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;

use super::credentials::Login;
use crate::net::aws::Account;
use crate::support::progress::Progress;

#[derive(Clone)]
pub enum Target {
    Kubeconfig {
        file: Option<PathBuf>,
        context: Option<String>,
    },
    Eks {
        name: String,
        account: Account,
    },
}

pub trait Provider: Send + Sync {
    /// A new login. It is called again before that one expires, and when the server refuses it.
    fn log_in(&self) -> BoxFuture<'_, Result<Login>>;

    /// Who the cluster takes us for, if the provider can tell.
    fn caller(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { None })
    }

    fn habits(&self) -> Habits;
}

/// How a provider's clusters behave when they are new, and what to advise when they don't let us in.
pub struct Habits {
    /// How long to try a server that has never answered, which more often means a wrong address than an outage.
    pub silence: Duration,
    /// How long access that was just granted may take to arrive.
    pub refusal: Duration,
    pub hint_if_silent: Option<&'static str>,
    pub hint_if_refused: &'static str,
}

pub(super) struct Found {
    pub config: kube::Config,
    /// Words for how the cluster was chosen.
    pub origin: String,
    pub provider: Box<dyn Provider>,
    /// The kubeconfig's `proxy-url`.
    pub own_proxy: Option<String>,
}

impl Target {
    pub(super) async fn find(&self, progress: &Progress) -> Result<Found> {
        match self {
            Self::Kubeconfig { file, context } => {
                let kubeconfig::Loaded {
                    config,
                    origin,
                    files,
                    own_proxy,
                } = kubeconfig::load(file.as_deref(), context.as_deref()).await?;
                let provider = Box::new(user::User::new(config.auth_info.clone(), files, progress)?);
                Ok(Found {
                    config,
                    origin,
                    provider,
                    own_proxy,
                })
            }
            Self::Eks { name, account } => {
                let cluster = eks::describe(name, account, progress).await?;
                let origin = format!("EKS cluster {} in {}", cluster.name, cluster.region);
                Ok(Found {
                    config: cluster.config().await?,
                    origin,
                    provider: Box::new(cluster),
                    own_proxy: None,
                })
            }
        }
    }
}
