//! Steps that wait for each other.

use anyhow::{Result, bail};

use crate::support::error::with_hint;

pub type NodeId = usize;

struct Node<S> {
    step: S,
    /// The unit that it belongs to, for showing a cycle.
    unit: String,
    after: Vec<NodeId>,
}

pub struct Graph<S> {
    nodes: Vec<Node<S>>,
}

impl<S> Graph<S> {
    pub fn new() -> Self {
        Self { nodes: Vec::new() }
    }

    pub fn add(&mut self, unit: &str, step: S, after: impl IntoIterator<Item = NodeId>) -> NodeId {
        self.nodes.push(Node {
            step,
            unit: unit.into(),
            after: after.into_iter().collect(),
        });
        self.nodes.len() - 1
    }

    /// An order that has to hold. One that closes a cycle is an error that shows the cycle.
    pub fn require(&mut self, later: NodeId, earlier: NodeId) -> Result<()> {
        if let Some(path) = self.path(earlier, later) {
            let mut units: Vec<&str> = std::iter::once(later)
                .chain(path)
                .map(|node| self.nodes[node].unit.as_str())
                .collect();
            units.dedup();
            if units.len() == 1 {
                units.push(units[0]);
            }
            bail!(with_hint(
                format!(
                    "there is a cycle, in which each waits for the next: {}",
                    units.join(" -> ")
                ),
                "check their `needs`"
            ));
        }
        self.nodes[later].after.push(earlier);
        Ok(())
    }

    /// An order that is only better, and gives way to the others.
    pub fn prefer(&mut self, later: NodeId, earlier: NodeId) {
        if self.path(earlier, later).is_none() {
            self.nodes[later].after.push(earlier);
        }
    }

    /// A chain of nodes from `from` to `to`, each waiting for the next.
    fn path(&self, from: NodeId, to: NodeId) -> Option<Vec<NodeId>> {
        let mut reached_from: Vec<Option<NodeId>> = vec![None; self.nodes.len()];
        let mut pending = vec![from];
        while let Some(node) = pending.pop() {
            if node == to {
                let mut path: Vec<NodeId> = std::iter::successors(Some(to), |node| reached_from[*node]).collect();
                path.reverse();
                return Some(path);
            }
            for next in &self.nodes[node].after {
                if reached_from[*next].is_none() {
                    reached_from[*next] = Some(node);
                    pending.push(*next);
                }
            }
        }
        None
    }

    /// Each step, and the steps that it waits for, by position.
    pub fn steps(&self) -> Vec<(&S, &[NodeId])> {
        self.nodes.iter().map(|node| (&node.step, &node.after[..])).collect()
    }
}
