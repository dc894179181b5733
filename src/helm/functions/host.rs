//! What functions reach outside the template: the cluster, generated values, and the limit on work.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result};
use hmac::{Hmac, KeyInit, Mac};
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;
use serde::{Deserialize, Serialize};

use crate::secrets::masking::Masker;

/// Stops a runaway loop within seconds. Every chart in the corpus stays under it.
const MAX_STEPS: usize = 30_000_000;

/// The cluster, as a chart sees it.
pub trait ClusterView: Sync {
    fn kube_version(&self) -> &str;
    /// Each `group/version` and `group/version/Kind`.
    fn api_versions(&self) -> &[String];
    /// The object or list, or null if there is none.
    fn lookup(&self, lookup: &Lookup) -> Result<serde_json::Value>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    /// Empty for a list.
    pub name: String,
}

/// What a render asked the cluster, and the answers. While they hold, rendering again gives the same objects.
#[derive(Default)]
pub struct Asked {
    pub apis: BTreeMap<String, bool>,
    /// Whether it may have read the list of APIs in some other way than by asking for one.
    pub lists_apis: bool,
    /// Whether it drew from the seed.
    pub generates: bool,
    /// Knows what it made of that, which may be a password.
    pub generated: Masker,
    pub lookups: BTreeMap<Lookup, serde_json::Value>,
}

/// Fixes everything that a chart generates.
#[derive(Clone, Copy)]
pub struct Seed {
    pub key: [u8; 32],
    pub now: jiff::Timestamp,
}

pub struct Host<'w> {
    pub cluster: &'w dyn ClusterView,
    pub asked: &'w mut Asked,
    pub seed: Seed,
    pub masker: &'w Masker,
    /// Whether the chart has been given a secret, or has looked one up.
    pub has_secrets: bool,
    /// Whether the function that is running has drawn from the seed.
    pub(super) has_drawn: bool,
    /// The chart file being rendered, and the place in it or in a helper that is running.
    pub file: Rc<str>,
    pub site: (Rc<str>, u32),
    pub(super) patterns: HashMap<Box<str>, Rc<regex::Regex>>,
    draws: HashMap<String, u64>,
    steps_left: usize,
}

impl<'w> Host<'w> {
    pub fn new(cluster: &'w dyn ClusterView, asked: &'w mut Asked, seed: Seed, masker: &'w Masker) -> Self {
        let (patterns, draws) = Default::default();
        Self {
            cluster,
            asked,
            seed,
            masker,
            has_secrets: false,
            has_drawn: false,
            file: "".into(),
            site: ("".into(), 0),
            patterns,
            draws,
            steps_left: MAX_STEPS,
        }
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left = left.context("rendering is past the limit of 30 million steps")?;
        Ok(())
    }

    pub fn has_api(&mut self, api: &str) -> bool {
        let is_served = self.cluster.api_versions().iter().any(|served| served == api);
        self.asked.apis.insert(api.into(), is_served);
        is_served
    }

    /// A stream for this call alone. One shared stream would shift every later value whenever a `lookup` guard
    /// skips an earlier call, as it does on a repair.
    pub fn random(&mut self) -> Result<ChaCha20Rng> {
        (self.asked.generates, self.has_drawn) = (true, true);
        let place = format!("{}\0{}\0{}\0", self.file, self.site.0, self.site.1);
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&self.seed.key)?.chain_update(&place);
        let draw = self.draws.entry(place).or_default();
        *draw += 1;
        Ok(ChaCha20Rng::from_seed(
            mac.chain_update(draw.to_be_bytes()).finalize().into_bytes().into(),
        ))
    }
}
