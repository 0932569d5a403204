//! Finds the functions that have been renamed or moved since a tally was saved.

use std::collections::{BTreeMap, BTreeSet};

use stackspy_model::path;

use crate::{SiteCounts, SiteKey, Tally};

/// What a function is likely to keep under a new name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness<'a> {
    /// A call with its allocations and bytes.
    Site(&'a str, u64, u64),
    /// A call, and the function's name without its module.
    Name(&'a str, &'a str),
    /// A call, the function's module, and the closures after its name.
    Module(&'a str, &'a str, &'a str),
}

fn by_numbers<'a>((key, counts): (&'a SiteKey, &SiteCounts)) -> Likeness<'a> {
    Likeness::Site(&key.call, counts.allocations, counts.bytes)
}

/// A function's module, its name, and the closures after that.
fn parts(function: &str) -> [&str; 3] {
    let (owner, closures) = function.split_at(path::without_closures(function).len());
    let (module, name) = owner.rsplit_once("::").unwrap_or(("", owner));
    [module, name, closures]
}

fn by_name<'a>((key, _): (&'a SiteKey, &SiteCounts)) -> Likeness<'a> {
    let [module, ..] = parts(&key.function);
    Likeness::Name(&key.call, key.function[module.len()..].trim_start_matches(':'))
}

fn by_module<'a>((key, _): (&'a SiteKey, &SiteCounts)) -> Likeness<'a> {
    let [module, _, closures] = parts(&key.function);
    Likeness::Module(&key.call, module, closures)
}

impl Tally {
    fn functions(&self) -> BTreeSet<&str> {
        self.0.keys().map(|key| key.function.as_str()).collect()
    }

    /// This tally under the names of `new`. A function that is gone counts as one that is new if
    /// they make the same call: with the same numbers, or else under the same name, or else in the
    /// same module.
    #[must_use]
    pub fn renamed_as_in(&self, new: &Self) -> Self {
        let (old_functions, new_functions) = (self.functions(), new.functions());
        let mut unclaimed: BTreeSet<_> =
            new_functions.difference(&old_functions).copied().collect();
        let mut renames = BTreeMap::new();
        for likeness in [by_numbers, by_name, by_module] {
            let mut candidates: BTreeMap<Likeness, Vec<&str>> = BTreeMap::new();
            for site in new.0.iter().rev() {
                candidates.entry(likeness(site)).or_default().push(&site.0.function);
            }
            for site in &self.0 {
                let old = site.0.function.as_str();
                if new_functions.contains(old) || renames.contains_key(old) {
                    continue;
                }
                let Some(alike) = candidates.get_mut(&likeness(site)) else { continue };
                if let Some(name) =
                    std::iter::from_fn(|| alike.pop()).find(|name| unclaimed.remove(name))
                {
                    renames.insert(old, name);
                }
            }
        }
        let renamed = self.0.iter().map(|(key, counts)| {
            let old = key.function.as_str();
            let function = (*renames.get(old).unwrap_or(&old)).to_owned();
            (SiteKey { function, call: key.call.clone() }, counts.clone())
        });
        Self(renamed.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(old: &[(&str, &str, u64)], new: &[(&str, &str, u64)]) -> Vec<(String, (u64, u64))> {
        let [old, new] = [old, new].map(|sites| {
            let site = |&(function, call, allocations): &(&str, &str, u64)| {
                let key = SiteKey { function: function.into(), call: call.into() };
                (key, SiteCounts { allocations, bytes: 8 * allocations, contexts: Vec::new() })
            };
            Tally(sites.iter().map(site).collect())
        });
        let diff = old.renamed_as_in(&new).diff(&new, &Default::default());
        diff.changes()
            .iter()
            .map(|change| (change.function().into(), change.allocations()))
            .collect()
    }

    #[test]
    fn a_renamed_function_shows_only_the_site_that_grew() {
        let old = [("a::f", "vec!", 3), ("a::f", "format!", 1), ("a::twin", "vec!", 3)];
        let new = [("a::g", "vec!", 3), ("a::g", "format!", 2), ("a::twin", "vec!", 3)];
        assert_eq!(changes(&old, &new), [("a::g".into(), (1, 2))]);
    }

    #[test]
    fn a_moved_or_renamed_function_that_also_grew_is_one_change() {
        assert_eq!(
            changes(&[("a::f", "vec!", 3)], &[("a::g", "vec!", 4)]),
            [("a::g".into(), (3, 4))]
        );
        let (old, new) = ([("a::f::{{closure}}", "vec!", 3)], [("b::f::{{closure}}", "vec!", 4)]);
        assert_eq!(changes(&old, &new), [("b::f::{{closure}}".into(), (3, 4))]);
    }

    #[test]
    fn a_second_new_function_and_an_unlike_one_stay_new() {
        let new = [("a::g", "vec!", 3), ("a::h", "vec!", 3), ("a::i", "format!", 9)];
        let found = changes(&[("a::f", "vec!", 3)], &new);
        assert_eq!(found, [("a::i".into(), (0, 9)), ("a::h".into(), (0, 3))]);
    }
}
