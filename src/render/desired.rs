//! Everything that the config asks for, rendered and made ready to apply.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::cluster::{Detail, Discovery};
use crate::config::{ARGOCD, Config};
use crate::error::with_hint;
use crate::live::snapshot::{Live, Wanted, may_be_input};
use crate::object::{Kind, ObjectId};
use crate::render::check::ARGOCD_SECRET;
use crate::render::pipeline::{Outcome, Renderer};
use crate::render::release::{self, Release};
use crate::render::{self, Object, Setting, hook, password};
use crate::state::State;

pub struct Desired {
    pub outcomes: Vec<Outcome>,
    pub sections: Vec<render::Unit>,
    release_units: Vec<String>,
}

impl Desired {
    pub async fn render<'r>(
        renderer: &Renderer<'r>,
        config: &Config,
        releases: &'r [Release<'_>],
        mut sections: Vec<render::Unit>,
        steady: &[String],
    ) -> Result<(Self, Discovery)> {
        let mut expected = (*renderer.api.discovery()).clone();
        let crds = sections.iter().flat_map(|unit| &unit.objects).filter(|object| object.id.is(Kind::Crd));
        for crd in crds {
            expected.add_crd(&crd.body);
        }
        let mut outcomes = renderer.run(releases, steady, &mut expected).await?;

        let setting = Setting {
            bootstrap: config.name(),
            namespace: config.namespace(),
            is_argocd: false,
            ignored: &[],
            discovery: &expected,
        };
        sections
            .iter_mut()
            .flat_map(|unit| &mut unit.objects)
            .try_for_each(|object| render::prepare(object, &setting))?;
        for (release, outcome) in releases.iter().zip(&mut outcomes) {
            let Outcome::Rendered(fresh) = outcome else { continue };
            fresh.rendered.findings.errors.drain(..).next().map_or(Ok(()), Err)?;
            let own = Setting {
                namespace: release.namespace,
                is_argocd: release.is_argocd(),
                ignored: &release.spec.ignore,
                ..setting
            };
            for object in &mut fresh.rendered.objects {
                release::name_generated_hook(object, fresh.record.revision);
                render::prepare(object, &own)?;
            }
            if let Some(mut store) =
                hook::store(&hook::store_id(config.name(), config.namespace(), release.unit), &fresh.rendered.objects)?
            {
                render::prepare(&mut store, &setting)?;
                fresh.rendered.objects.push(store);
            }
        }
        let release_units = releases.iter().map(|release| release.unit.into()).collect();
        let mut desired = Self { outcomes, sections, release_units };
        desired.drop_repeats(renderer.state)?;
        Ok((desired, expected))
    }

    fn lists(&self) -> impl Iterator<Item = (&String, &Vec<Object>)> {
        let rendered = self.release_units.iter().zip(&self.outcomes).filter_map(|(name, outcome)| match outcome {
            Outcome::Rendered(fresh) => Some((name, &fresh.rendered.objects)),
            _ => None,
        });
        rendered.chain(self.sections.iter().map(|unit| (&unit.name, &unit.objects)))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.lists().flat_map(|(_, objects)| objects)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.outcomes.iter().flat_map(|outcome| {
            if let Outcome::Rendered(fresh) = outcome { &fresh.rendered.findings.warnings[..] } else { &[] }
        })
    }

    pub fn running_units(&self, rebuilt: &State) -> Vec<String> {
        let is_running = |object: &Object| !object.id.known_kind().holds_data() && rebuilt.entry(&object.id).is_some();
        self.lists().filter(|(_, objects)| objects.iter().any(is_running)).map(|(name, _)| name.clone()).collect()
    }

    /// Two sources for one object would undo each other on every run, unless they agree.
    fn drop_repeats(&mut self, state: &State) -> Result<()> {
        let mut seen: BTreeMap<ObjectId, (String, String)> = BTreeMap::new();
        let mut lists: Vec<&mut Vec<Object>> = Vec::new();
        for (name, outcome) in self.release_units.iter().zip(&mut self.outcomes) {
            match outcome {
                Outcome::Rendered(fresh) => lists.push(&mut fresh.rendered.objects),
                _ => {
                    let entries = state.units.get(name).into_iter().flat_map(|unit| &unit.objects);
                    seen.extend(
                        entries.map(|entry| (entry.id.clone(), (format!("the chart {name}"), entry.hash.clone()))),
                    );
                }
            }
        }
        for objects in lists.into_iter().chain(self.sections.iter_mut().map(|unit| &mut unit.objects)) {
            for object in std::mem::take(objects) {
                let hash = state.key.hash(&object.body);
                match seen.get(&object.id).filter(|_| object.hook().is_none()) {
                    Some((_, other)) if *other == hash => continue,
                    Some((source, _)) => bail!(with_hint(
                        format!("{} is defined twice, by {source} and by {}", object.id, object.source),
                        "remove one of them"
                    )),
                    None if object.hook().is_none() => {
                        drop(seen.insert(object.id.clone(), (object.source.clone(), hash)))
                    }
                    None => {}
                }
                objects.push(object);
            }
        }
        Ok(())
    }

    /// What has to be read before deciding. On a rerun, all of it has been.
    pub fn reads(&self, previous: &State, live: &Live, config: &Config) -> Wanted {
        let recorded_hooks: BTreeSet<&ObjectId> =
            self.lists().filter_map(|(name, _)| previous.release(name)).flat_map(|r| &r.hooks).collect();
        let hooks: BTreeSet<&ObjectId> =
            self.objects().filter(|object| object.hook().is_some()).map(|object| &object.id).collect();
        let mut wanted: Wanted =
            hooks.difference(&recorded_hooks).map(|id| ((*id).clone(), Detail::Metadata)).collect();
        for object in self.objects().filter(|object| object.hook().is_none()) {
            let is_full = object.id.known_kind().is_argocd_resource() || may_be_input(&object.id, config.namespace());
            wanted.push((object.id.clone(), if is_full { Detail::Full } else { Detail::Metadata }));
            wanted.extend(object.checks.iter().map(|check| (check.id.clone(), Detail::Full)));
        }
        let namespaces: BTreeSet<&str> =
            self.objects().map(|object| object.id.namespace.as_str()).chain([config.namespace()]).collect();
        let unseen = namespaces.into_iter().filter(|name| !name.is_empty() && !live.has_any_in(name));
        wanted.extend(
            unseen
                .filter(|_| self.objects().next().is_some())
                .map(|name| (ObjectId::namespace(name), Detail::Metadata)),
        );
        wanted
    }

    /// The part of Argo CD's release that depends on the live Secret.
    pub fn finish(&mut self, config: &Config, releases: &[Release<'_>], live: &Live) -> Result<()> {
        for (release, outcome) in releases.iter().zip(&mut self.outcomes).filter(|(release, _)| release.is_argocd()) {
            let Outcome::Rendered(fresh) = outcome else { continue };
            let secret = live.get_full(&ObjectId::secret(release.namespace, ARGOCD_SECRET));
            let settled = password::settle(
                &mut fresh.rendered.objects,
                release.spec.admin_password.as_deref(),
                secret,
                fresh.seed,
            );
            config.at(&[ARGOCD, "admin_password"], settled)?;
        }
        Ok(())
    }
}
