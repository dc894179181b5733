//! The common flags, resolved into what commands need.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::args::{Common, Format, IntentFlags, Where};
use super::{Body, Exit, Reply};
use crate::cluster::Target;
use crate::commands::Options;
use crate::commands::session::{Ended, stopped};
use crate::commands::{Asker, Session};
use crate::config::{ARGOCD, Config, ConfigFile, Inputs, Scope};
use crate::plan::Intent;
use crate::secrets::masking::Masker;
use crate::secrets::stand_ins::StandIns;
use crate::support::error::with_hint;
use crate::support::progress::Progress;
use crate::ui::{Display, Document, Output, Page};

const DEFAULT_FILE: &str = "argoboot.yaml";

pub struct Context<'c> {
    pub common: &'c Common,
    pub progress: Progress,
    pub inputs: Inputs,
    pub started: Instant,
    display: Arc<Display>,
}

impl<'c> Context<'c> {
    pub async fn new(common: &'c Common, display: Arc<Display>, masker: &Masker) -> Result<Self> {
        let inputs = Inputs::read(&common.var_file, &common.var, common.tf_outputs.as_deref(), masker).await?;
        Ok(Self {
            common,
            progress: Progress::new(display.clone(), masker.clone()),
            inputs,
            started: Instant::now(),
            display,
        })
    }

    pub fn path(&self) -> &Path {
        self.common.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    pub fn config_file(&self) -> Result<ConfigFile> {
        let is_there = self.common.file.is_some() || self.path().exists();
        ensure!(
            is_there,
            with_hint(
                format!("there is no {DEFAULT_FILE} here"),
                "`argoboot init` writes one, and -f names another"
            )
        );
        ConfigFile::read(self.path())
    }

    /// Ends the reading of a config, and so the programs that it runs, at the timeout or on a signal.
    pub async fn loading<T>(&self, timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.session(None, &self.progress, timeout, false).bounded(work).await? {
            Ended::Finished(value) => Ok(value),
            Ended::TimedOut(_) => {
                bail!("timed out while reading the config: one of its commands or URLs hasn't answered")
            }
            Ended::Signalled(word) => Err(stopped(word)),
        }
    }

    /// The config again with the other stand-ins, if it has stand-ins for its secrets.
    pub async fn twin_of(&self, config: &Config) -> Result<Option<Config>> {
        if config.masker.stand_ins().is_none() {
            return Ok(None);
        }
        let inputs = self
            .inputs
            .with_stand_ins(&self.common.var_file, &self.common.var, StandIns::Second)
            .await?;
        let (file, environment) = (self.config_file()?, config.chosen_environment.as_deref());
        file.resolve(environment, &inputs, Scope::Everything).await.map(Some)
    }

    /// Whether a command that can do without a config has one to go by.
    pub fn has_config(&self, flags: &Where) -> bool {
        let Common {
            file, env, all_envs, ..
        } = self.common;
        file.is_some() || env.is_some() || *all_envs || (flags.namespace.is_none() && self.path().exists())
    }

    pub async fn target_config(&self, flags: &Where) -> Result<Option<Config>> {
        if !self.has_config(flags) {
            return Ok(None);
        }
        self.config_file()?
            .resolve(self.common.env.as_deref(), &self.inputs, Scope::Target)
            .await
            .map(Some)
    }

    /// For `down`, which mustn't pass over the cluster that a config in the working directory names.
    pub async fn config_in_reach(&self, flags: &Where) -> Result<Option<Config>> {
        if self.common.context.is_none() && self.path().exists() {
            return self
                .target_config(&Where {
                    namespace: None,
                    name: None,
                })
                .await;
        }
        self.target_config(flags).await
    }

    pub fn session(
        &self,
        config: Option<&Config>,
        progress: &Progress,
        timeout: Duration,
        awaits_access: bool,
    ) -> Session {
        let cluster = config.map(|config| &config.spec.cluster);
        let target = match cluster
            .and_then(|cluster| cluster.eks.clone())
            .filter(|_| self.common.context.is_none())
        {
            Some(eks) => Target::Eks {
                account: eks.account(),
                name: eks.name,
            },
            None => {
                let context = self.common.context.clone().or_else(|| cluster?.context.clone());
                Target::Kubeconfig {
                    file: self.common.kubeconfig.clone(),
                    context,
                }
            }
        };
        Session {
            target,
            progress: progress.clone(),
            deadline: (self.started + timeout).into(),
            awaits_access,
        }
    }

    pub fn options(&self, flags: &IntentFlags) -> Options {
        Options {
            intent: Intent {
                adopts: flags.adopt,
                reclaims: flags.reclaim,
                renames: flags.rename,
            },
            upgrades: flags.upgrade,
            is_strict: flags.strict,
            kubeconfig: self.common.kubeconfig.clone(),
            terraform_state: flags.tf_state.clone(),
        }
    }

    pub fn asker(&self, config: Option<&Config>) -> Box<Asker> {
        let (display, masker) = (self.display.clone(), self.progress.masker().clone());
        let label = config
            .and_then(|config| config.chosen_environment.as_ref())
            .map(|name| format!("[{name}] "))
            .unwrap_or_default();
        Box::new(move |points, question| {
            let (display, question) = (display.clone(), format!("{label}{question}"));
            let points: Vec<String> = points.iter().map(|point| masker.mask(point)).collect();
            Box::pin(async move {
                tokio::task::spawn_blocking(move || display.ask(&points, &question))
                    .await
                    .ok()?
            })
        })
    }

    pub fn reply(
        &self,
        exit: Exit,
        gist: impl ToString,
        data: &impl Serialize,
        text: impl FnOnce() -> Output,
    ) -> Reply {
        let body = if self.common.output == Format::Json {
            Body::Json(Document::masked(data, self.progress.masker()))
        } else {
            Body::Text(text())
        };
        Reply {
            exit,
            body,
            gist: gist.to_string(),
        }
    }

    /// For the commands that have a Markdown form.
    pub fn or_page(&self, reply: Reply, page: impl FnOnce() -> Page) -> Reply {
        if self.common.output == Format::Markdown {
            Reply {
                body: Body::Markdown(page()),
                ..reply
            }
        } else {
            reply
        }
    }
}

impl Where {
    /// The namespace, and the bootstrap's name if it is known.
    pub fn locate<'w>(&'w self, config: Option<&'w Config>) -> (&'w str, Option<&'w str>) {
        (
            self.namespace
                .as_deref()
                .or(config.map(Config::namespace))
                .unwrap_or(ARGOCD),
            self.name.as_deref().or(config.map(Config::name)),
        )
    }
}
