//! Steps that wait for each other, run as concurrently as that allows.

use crate::error::with_hint;
use anyhow::{Result, bail};
use futures::stream::{FuturesUnordered, StreamExt};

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
        self.nodes.push(Node { step, unit: unit.into(), after: after.into_iter().collect() });
        self.nodes.len() - 1
    }

    /// An order that has to hold. One that closes a cycle is an error that shows the cycle.
    pub fn require(&mut self, later: NodeId, earlier: NodeId) -> Result<()> {
        if let Some(path) = self.path(earlier, later) {
            let mut units: Vec<&str> =
                std::iter::once(later).chain(path).map(|node| self.nodes[node].unit.as_str()).collect();
            units.dedup();
            if units.len() == 1 {
                units.push(units[0]);
            }
            bail!(with_hint(
                format!("there is a cycle, in which each waits for the next: {}", units.join(" -> ")),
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

    /// Stops at the first failure.
    pub async fn run(&self, perform: impl AsyncFn(&S) -> Result<()>) -> Result<()> {
        let mut blockers: Vec<usize> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut followers: Vec<Vec<NodeId>> = vec![Vec::new(); self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            node.after.iter().for_each(|earlier| followers[*earlier].push(id));
        }
        let perform = &perform;
        let start = |id: NodeId| async move { perform(&self.nodes[id].step).await.map(|()| id) };
        let mut running: FuturesUnordered<_> =
            (0..self.nodes.len()).filter(|id| blockers[*id] == 0).map(start).collect();
        while let Some(finished) = running.next().await {
            for follower in &followers[finished?] {
                blockers[*follower] -= 1;
                running.extend((blockers[*follower] == 0).then(|| start(*follower)));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_step_runs_once_and_after_all_that_it_requires() {
        for seed in 0..200 {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let (mut graph, count) = (Graph::new(), random.random_range(1..20));
            for step in 0..count {
                graph.add(&step.to_string(), step, []);
            }
            let mut edges: Vec<(usize, usize)> =
                (0..40).map(|_| (random.random_range(0..count), random.random_range(0..count))).collect();
            edges.retain(|(later, earlier)| graph.require(*later, *earlier).is_ok());

            let order = RefCell::new(Vec::new());
            let outcome = futures::executor::block_on(graph.run(async |step| {
                order.borrow_mut().push(*step);
                Ok(())
            }));
            let position = |step: usize| order.borrow().iter().position(|ran| *ran == step);
            assert!(outcome.is_ok() && order.borrow().len() == count, "seed {seed}");
            assert!(edges.iter().all(|(later, earlier)| position(*earlier) < position(*later)), "seed {seed}");
        }
    }
}
