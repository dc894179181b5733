//! What a change could cost, and what has been agreed to.

use serde::{Deserialize, Serialize};

use crate::k8s::object::ObjectId;
use crate::state::UnitId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// Volumes are deleted, or that can't be ruled out.
    Volumes,
    /// What an app deployed goes with it.
    Deployed,
    /// A StatefulSet's pods go.
    Stateful,
    Address,
    /// Whatever a controller does before it lets the object go.
    Finalizer,
    /// A StatefulSet or a load balancer that it owns goes with it.
    Dependents,
    /// The objects of a whole release or file go.
    Removal,
    Recreation,
    /// It goes before its successor is ready.
    Displacement,
    /// The objects of a CRD lose fields.
    Fields,
    Passwords,
    /// Argo CD forgets a cluster.
    Cluster,
    /// An ApplicationSet deletes Applications.
    Applications,
}

/// Two are the same if they are the same harm to the same object, whatever their messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Danger {
    #[serde(flatten)]
    pub id: ObjectId,
    pub harm: Harm,
    pub message: String,
}

/// One `--allow-destroy`.
#[derive(Clone, Debug, PartialEq)]
pub enum Allowance {
    Everything,
    Object {
        kind: String,
        namespace: String,
        name: String,
    },
}

#[derive(Clone, Default)]
pub struct Consent {
    allowances: Vec<Allowance>,
    /// Agreed to at a prompt, or with a saved plan.
    given: Vec<Danger>,
}

impl PartialEq for Danger {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.harm == other.harm
    }
}

impl std::fmt::Display for Danger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl Danger {
    pub(super) fn new(id: &ObjectId, harm: Harm, message: String) -> Self {
        Self {
            id: id.clone(),
            harm,
            message,
        }
    }

    /// A release, or a section of the config, is named as if it were an object.
    pub(super) fn of_unit(unit: &UnitId, message: String) -> Self {
        let id = match unit {
            UnitId::Release(release) => ObjectId::new("argoboot", "Release", &release.namespace, &release.name),
            UnitId::Recovered => ObjectId::new("argoboot", "Section", "", "recovered"),
            section => ObjectId::new("argoboot", "Section", "", &section.to_string()),
        };
        Self::new(&id, Harm::Removal, message)
    }

    /// The flag that confirms it, as a shell takes it.
    pub fn flag(&self) -> String {
        let ObjectId {
            kind, namespace, name, ..
        } = &self.id;
        let object = if namespace.is_empty() {
            format!("{kind}/{name}")
        } else {
            format!("{kind}/{namespace}/{name}")
        };
        if object
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "./:_-".contains(letter))
        {
            format!("--allow-destroy={object}")
        } else {
            format!("--allow-destroy='{}'", object.replace('\'', r"'\''"))
        }
    }
}

/// The flags that confirm all of these.
pub fn flags_for(dangers: &[Danger]) -> String {
    let mut flags: Vec<String> = Vec::new();
    for flag in dangers.iter().map(Danger::flag) {
        if !flags.contains(&flag) {
            flags.push(flag);
        }
    }
    flags.join(" ")
}

impl Allowance {
    /// What the bare flag stands for. An empty value, as from an unset variable, is an error.
    pub const EVERYTHING: &str = "*";

    fn covers(&self, id: &ObjectId) -> bool {
        match self {
            Self::Everything => true,
            Self::Object { kind, namespace, name } => {
                kind.eq_ignore_ascii_case(&id.kind) && *namespace == id.namespace && *name == id.name
            }
        }
    }
}

impl std::str::FromStr for Allowance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<&str> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            [Self::EVERYTHING] => return Ok(Self::Everything),
            [kind, name] => (kind, "", name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => ("", "", ""),
        };
        if kind.is_empty() || name.is_empty() {
            return Err("give KIND/NAMESPACE/NAME, or KIND/NAME for an object in no namespace");
        }
        Ok(Self::Object {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl Consent {
    pub fn new(allowances: &[Allowance]) -> Self {
        Self {
            allowances: allowances.to_vec(),
            given: Vec::new(),
        }
    }

    pub fn allows(&self, id: &ObjectId) -> bool {
        self.allowances.iter().any(|allowance| allowance.covers(id))
    }

    pub fn covers(&self, danger: &Danger) -> bool {
        self.allows(&danger.id) || self.given.contains(danger)
    }

    /// Nobody is asked about a rollback. Returns words for why the object must stay as it is, if it must.
    pub fn objection_to_undoing(&self, danger: &Danger) -> Option<String> {
        let is_agreed = match danger.harm {
            Harm::Volumes | Harm::Fields => return Some(format!("undoing it could lose data: {danger}")),
            // These take away only what the failed run had made, and an app goes alone.
            Harm::Deployed | Harm::Stateful | Harm::Address | Harm::Displacement | Harm::Cluster => true,
            Harm::Recreation => self.covers(danger),
            // A yes at the prompt was for what the run would delete, not for what its reverse would.
            Harm::Applications | Harm::Finalizer | Harm::Dependents | Harm::Removal | Harm::Passwords => {
                self.allows(&danger.id)
            }
        };
        (!is_agreed).then(|| format!("undoing it could do harm, which takes {}: {danger}", danger.flag()))
    }

    /// The dangers that still need a yes.
    pub fn lacking(&self, dangers: &[Danger]) -> Vec<Danger> {
        dangers.iter().filter(|danger| !self.covers(danger)).cloned().collect()
    }

    pub fn give(&mut self, dangers: impl IntoIterator<Item = Danger>) {
        self.given.extend(dangers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_confirms_its_own_object_and_no_other() -> Result<(), &'static str> {
        let ids = [
            ObjectId::secret("a", "b"),
            ObjectId::secret("b", "b"),
            ObjectId::new("v1", "Service", "a", "b"),
            ObjectId::crd("b"),
        ];
        let dangers = ids.map(|id| Danger::new(&id, Harm::Recreation, String::new()));
        for danger in &dangers {
            let allowance: Allowance = danger.flag().trim_start_matches("--allow-destroy=").parse()?;
            let lacking = Consent::new(&[allowance]).lacking(&dangers);
            assert!(lacking.len() == 3 && !lacking.contains(danger), "{danger:?}");
        }
        for text in ["", "Secret", "Secret/a/", "/a/b", "Secret/a/b/c"] {
            assert!(text.parse::<Allowance>().is_err(), "{text}");
        }
        let odd = ObjectId::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "it's $HOME");
        assert_eq!(
            Danger::new(&odd, Harm::Recreation, String::new()).flag(),
            r"--allow-destroy='ClusterRoleBinding/it'\''s $HOME'"
        );
        Ok(())
    }

    #[test]
    fn a_yes_holds_for_one_harm_whatever_the_words() {
        let danger = |harm: Harm, message: &str| Danger::new(&ObjectId::secret("a", "b"), harm, message.into());
        let mut consent = Consent::default();
        consent.give([danger(Harm::Cluster, "one")]);
        assert!(consent.covers(&danger(Harm::Cluster, "two")));
        assert!(!consent.covers(&danger(Harm::Applications, "one")));
    }
}
