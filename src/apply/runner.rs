//! Runs a graph's steps as concurrently as their order allows.

use anyhow::Result;
use futures::stream::{FuturesUnordered, StreamExt};

use crate::plan::graph::{Graph, NodeId};

/// Stops at the first failure.
pub async fn run<S>(graph: &Graph<S>, perform: impl AsyncFn(&S) -> Result<()>) -> Result<()> {
    let (steps, perform) = (&graph.steps(), &perform);
    let start = |id: NodeId| async move { perform(steps[id].0).await.map(|()| id) };
    let mut blockers: Vec<usize> = steps.iter().map(|(_, after)| after.len()).collect();
    let mut followers: Vec<Vec<NodeId>> = vec![Vec::new(); steps.len()];
    let mut running = FuturesUnordered::new();
    for (id, (_, after)) in steps.iter().enumerate() {
        for earlier in *after {
            followers[*earlier].push(id);
        }
        if after.is_empty() {
            running.push(start(id));
        }
    }
    while let Some(finished) = running.next().await {
        for follower in &followers[finished?] {
            blockers[*follower] -= 1;
            if blockers[*follower] == 0 {
                running.push(start(*follower));
            }
        }
    }
    Ok(())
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
            let mut edges: Vec<(usize, usize)> = (0..40)
                .map(|_| (random.random_range(0..count), random.random_range(0..count)))
                .collect();
            edges.retain(|(later, earlier)| graph.require(*later, *earlier).is_ok());

            let order = RefCell::new(Vec::new());
            let outcome = futures::executor::block_on(run(&graph, async |step| {
                order.borrow_mut().push(*step);
                Ok(())
            }));
            let position = |step: usize| order.borrow().iter().position(|ran| *ran == step);
            assert!(outcome.is_ok() && order.borrow().len() == count, "seed {seed}");
            assert!(
                edges
                    .iter()
                    .all(|(later, earlier)| position(*earlier) < position(*later)),
                "seed {seed}"
            );
        }
    }
}
