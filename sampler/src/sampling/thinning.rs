//! Picks the stacks that stand for all others in a report of bounded size.
//!
//! A long run has a great many stacks of a sample or two. Heavy stacks stay as they are. Light ones
//! with the same key are joined into groups in the order in which they were first seen, and so
//! mostly with others of their time. One stack of each group gets all its weight, with a chance in
//! proportion to its own. So the totals of every key stay exact, and no function is favoured.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use hashbrown::HashMap;

#[derive(Default)]
struct Group {
    members: Vec<usize>,
    weight: u64,
    picked: usize,
}

/// For each stack, given as its key and weight, the index of the one that stands for it. About
/// `most` stand for themselves, and one more for each key.
pub(super) fn representatives<K: Hash + Eq>(
    stacks: impl Iterator<Item = (K, u64)> + Clone,
    most: usize,
) -> Vec<u32> {
    let least_heavy = least_heavy(stacks.clone().map(|(_, weight)| weight).collect(), most);
    let (mut representatives, mut open) = (Vec::new(), HashMap::<K, Group>::new());
    let close = |group: &mut Group, representatives: &mut Vec<u32>| {
        group.members.drain(..).for_each(|member| representatives[member] = group.picked as u32);
        group.weight = 0;
    };
    for (index, (key, weight)) in stacks.enumerate() {
        representatives.push(index as u32);
        if weight == 0 || weight >= least_heavy {
            continue;
        }
        let group = open.entry(key).or_default();
        group.members.push(index);
        group.weight += weight;
        // The same stacks are picked in each report, as far as may be, so that few are named anew.
        let random = BuildHasherDefault::<DefaultHasher>::default().hash_one(index);
        if random % group.weight < weight {
            group.picked = index;
        }
        if group.weight >= least_heavy {
            close(group, &mut representatives);
        }
    }
    open.values_mut().for_each(|group| close(group, &mut representatives));
    representatives
}

/// The weight at which the stacks above it and the groups of the rest number `most`.
fn least_heavy(mut weights: Vec<u64>, most: usize) -> u64 {
    weights.sort_unstable();
    let (mut light_weight, mut places) = (weights.iter().sum::<u64>(), most.max(1) as u64);
    for &weight in weights.iter().rev() {
        if places == 1 || weight < light_weight / places {
            break;
        }
        (light_weight, places) = (light_weight - weight, places - 1);
    }
    light_weight.div_ceil(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stacks with an even index are one function's, and weigh twice as much as the others.
    #[test]
    fn keys_and_heavy_stacks_stay_exact_and_a_function_keeps_its_share() {
        let weight_of = |index: usize| if index % 1000 == 1 { 5000 } else { 2 - index as u64 % 2 };
        let key_of = |index: usize| index % 3;
        let stacks = (0..60_000).map(|index| (key_of(index), weight_of(index)));
        let mut thinned = HashMap::<usize, u64>::new();
        for (index, kept) in representatives(stacks, 4000).into_iter().enumerate() {
            assert_eq!(key_of(kept as usize), key_of(index));
            *thinned.entry(kept as usize).or_default() += weight_of(index);
        }
        assert!((3500..=4003).contains(&thinned.len()), "{}", thinned.len());
        assert!((1..60_000).step_by(1000).all(|heavy| thinned[&heavy] == 5000));
        let of_function: u64 =
            thinned.iter().filter(|(at, _)| *at % 2 == 0).map(|(_, it)| it).sum();
        // Five standard deviations, for 3,500 groups that hold 90,000 in all.
        assert!(of_function.abs_diff(60_000) < 3600, "{of_function}");
    }

    #[test]
    fn stacks_that_fit_all_stand_for_themselves() {
        assert_eq!(representatives([((), 9), ((), 1), ((), 0)].into_iter(), 3), [0, 1, 2]);
    }
}
