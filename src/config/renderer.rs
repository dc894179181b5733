//! Renders the config's strings and `.tera` files, reading the secrets that they use on the way.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Map, Value};

use super::decode::decode;
use super::source::Source;
use super::spec::SecretSource;
use super::template::{Context, Template, render_scalar};
use super::{overlay, secrets, tags};
use crate::net::aws::Account;
use crate::yaml::Node;

pub struct Renderer {
    pub source: Arc<Source>,
    pub folder: PathBuf,
    pub context: Context,
    /// The identity that AWS secrets are read with.
    pub account: Account,
    /// The sources not yet read, unrendered, since each may use variables of its own.
    pub unread: BTreeMap<String, Node>,
    pub secrets: Map<String, Value>,
    pub decrypted: secrets::Decrypted,
}

/// The code in the tags of every string under `node`.
pub fn code_in(node: &Node) -> String {
    let mut code = String::new();
    node.visit(&mut |node| {
        if let Some(text) = node.text()
            && tags::has_tags(text)
        {
            code.push_str(&tags::rewrite(text).code);
        }
    });
    code
}

impl Renderer {
    pub async fn render(&mut self, node: &mut Node) -> Result<()> {
        self.read_secrets(&code_in(node)).await?;
        self.render_as_is(node)
    }

    fn render_as_is(&self, node: &mut Node) -> Result<()> {
        node.rewrite_scalars(&mut |scalar| render_scalar(scalar, &self.context))
            .map_err(|error| self.source.error(error))?;
        overlay::finish(node);
        Ok(())
    }

    pub fn render_file(&self, file: &Arc<Source>) -> Result<Vec<Node>> {
        let documents = Template::compile(&file.text).and_then(|template| template.render_documents(&self.context));
        documents.map_err(|error| file.error(error))
    }

    /// Reads, all at once, the secrets that `code` uses.
    pub async fn read_secrets(&mut self, code: &str) -> Result<()> {
        let wanted: Vec<(String, Node)> = self
            .unread
            .extract_if(.., |name, _| secrets::is_used(code, name))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let this = &*self;
        let reads = wanted.into_iter().map(|(name, mut node)| async move {
            this.render_as_is(&mut node)?;
            let source: SecretSource = decode(&node).map_err(|error| this.source.error(error))?;
            if let Some(text) = this.context.masker.stand_ins().map(|stand_ins| stand_ins.text(&name)) {
                this.context.masker.add(&text);
                return Ok((name, Value::from(text)));
            }
            match source.read(this).await {
                Ok(text) => Ok((name, Value::from(text))),
                Err(error) => Err(this
                    .source
                    .at(node.at)
                    .error(error.context(format!("can't read the secret `{name}`")))),
            }
        });
        let read = futures::future::try_join_all(reads).await?;
        self.secrets.extend(read);
        self.context.set("secrets", self.secrets.clone().into());
        Ok(())
    }
}

pub fn is_template(file: &Source) -> bool {
    file.name.ends_with(".tera")
}
