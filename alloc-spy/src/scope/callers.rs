//! Estimates the callers of the allocations whose stacks were not [drawn](super::draws).
//!
//! An allocation that was drawn with a chance of one in `n` stands for `n - 1` others. What a context
//! has counted without a draw is shared out in those proportions, each metric by itself. So the sums
//! of contexts stay exact.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use stackspy_model::internals::MetricInternals;
use stackspy_model::timeline::History;
use stackspy_model::{Metric, Values};
use stackspy_stacks::store::{BucketId, StackId};

use super::BucketKey;

/// Draws get at most this many times what they stand for, and the rest has no known caller. Else one
/// early block that is still alive could be blamed for a leak that no draw has hit.
const MOST_STRETCH: u128 = 4;

/// What one stack has allocated.
#[derive(Clone)]
pub(crate) struct StackCounts {
    pub(crate) stack: StackId,
    pub(crate) key: BucketKey,
    pub(crate) values: Values,
    pub(crate) history: History,
    /// The stack of the context, if the callers beyond it are an estimate.
    pub(crate) estimated_beyond: Option<StackId>,
}

/// The draws of one context that have one stack.
struct DrawnStack {
    stack: StackId,
    values: Values,
    /// What the draws stand for besides themselves.
    others: Values,
}

/// Turns the counts of all buckets, in their order, into those of stacks. Empty ones are left out.
pub(super) fn estimate(buckets: Vec<StackCounts>) -> Vec<StackCounts> {
    let mut by_context: BTreeMap<BucketId, Vec<DrawnStack>> = BTreeMap::new();
    let mut positions = HashMap::new();
    for bucket in &buckets {
        let Some(draw) = bucket.key.draw else { continue };
        let stacks = by_context.entry(draw.context).or_default();
        let position = *positions.entry((draw.context, bucket.stack)).or_insert_with(|| {
            let (values, others) = Default::default();
            stacks.push(DrawnStack { stack: bucket.stack, values, others });
            stacks.len() - 1
        });
        let others = (1u64 << draw.halvings) - 1;
        stacks[position].values += &bucket.values;
        for (_, metric) in Metric::NAMES {
            stacks[position].others.add(metric, bucket.values.get(metric).saturating_mul(others));
        }
    }
    let mut counts = Vec::with_capacity(buckets.len());
    for (id, bucket) in (0..).map(BucketId).zip(buckets) {
        match by_context.remove(&id) {
            Some(drawn) => counts.extend(share_out(bucket, drawn)),
            None if bucket.key.draw.is_none() => counts.push(bucket),
            None => {}
        }
    }
    counts.retain(|counts| !counts.values.is_zero());
    counts
}

/// The counts of a context and its draws: for each stack the exact and the estimated ones, and last
/// those without a known caller.
fn share_out(context: StackCounts, drawn: Vec<DrawnStack>) -> Vec<StackCounts> {
    let (mut estimates, mut rest) = (vec![Values::default(); drawn.len()], Values::default());
    for (_, metric) in Metric::NAMES {
        let weights = drawn.iter().map(|stack| u128::from(stack.others.get(metric)));
        let (all_weight, undrawn) = (weights.clone().sum::<u128>(), context.values.get(metric));
        let shared = u128::from(undrawn).min(all_weight * MOST_STRETCH);
        // Rounding the running sum keeps the total.
        let (mut weight_so_far, mut given) = (0, 0);
        for (estimate, weight) in estimates.iter_mut().zip(weights).filter(|_| shared > 0) {
            weight_so_far += weight;
            let due = (shared.saturating_mul(weight_so_far) / all_weight) as u64;
            estimate.add(metric, due - given);
            given = due;
        }
        rest.add(metric, undrawn - given);
    }
    let mut counts = Vec::with_capacity(2 * drawn.len() + 1);
    for (DrawnStack { stack, values, .. }, estimate) in drawn.into_iter().zip(estimates) {
        let of_stack = |values, estimated_beyond| StackCounts {
            stack,
            key: context.key.clone(),
            values,
            history: Vec::new(),
            estimated_beyond,
        };
        counts.extend([of_stack(values, None), of_stack(estimate, Some(context.stack))]);
    }
    counts.push(StackCounts { values: rest, ..context });
    counts
}
