//! Folds the calls in a printed tree that only lead on to one other.

use stackspy_model::Owner;
use stackspy_model::internals::EntryInternals;

use super::fit;
use crate::ProfileRow;

/// A call leads on to another that has all but one part in this many of its weight.
const PARTS: u64 = 50;

/// A row that stays, at its new depth.
pub(super) struct Folded<'a> {
    pub(super) row: &'a ProfileRow,
    pub(super) depth: usize,
    /// The callers that were folded into the row, outermost first.
    pub(super) chain: Vec<&'a ProfileRow>,
}

/// Folds the chains of a tree. `rows` are in the order of the tree, each with whether it must stay
/// for its self weight.
pub(super) fn fold<'a>(rows: &[(&'a ProfileRow, bool)]) -> Vec<Folded<'a>> {
    let (mut callees, mut path) = (vec![0usize; rows.len()], Vec::new());
    for (at, (row, _)) in rows.iter().enumerate() {
        path.truncate(row.depth());
        if let Some(&caller) = path.last() {
            callees[caller] += 1;
        }
        path.push(at);
    }
    // For each depth on the present path, the new depth of its callees.
    let (mut folded, mut chain, mut depths) = (Vec::new(), Vec::new(), Vec::new());
    for (at, &(row, must_stay)) in rows.iter().enumerate() {
        depths.truncate(row.depth());
        let depth = depths.last().copied().unwrap_or(0);
        let first = chain.first().copied().unwrap_or(row).total_weight();
        let leads_on = callees[at] == 1
            && !must_stay
            && first - rows[at + 1].0.total_weight() <= first / PARTS;
        if leads_on {
            chain.push(row);
        } else {
            folded.push(Folded { row, depth, chain: std::mem::take(&mut chain) });
        }
        depths.push(depth + usize::from(!leads_on));
    }
    folded
}

/// A chain as text, such as `main › 12 in dependencies › serve ›`. Inner names are left out until
/// it fits.
pub(super) fn describe(chain: &[&ProfileRow], width: usize) -> String {
    let is_dependency =
        |row: &ProfileRow| matches!(row.entry().data().owner(), Owner::Dependency(_));
    let describe = |run: &[&ProfileRow]| match run {
        [only] => fit::short_name(only.entry()),
        _ => format!("{} in dependencies", run.len()),
    };
    let runs = chain.chunk_by(|a, b| is_dependency(a) && is_dependency(b));
    let names: Vec<String> = runs.map(|run| describe(run) + " › ").collect();
    let lengths = names.iter().map(|name| name.chars().count());
    if lengths.clone().sum::<usize>() <= width || names.len() < 3 {
        return names.concat().trim_end().to_owned();
    }
    let (mut taken, mut last) = (names[0].chars().count() + "… › ".chars().count(), 0);
    for length in lengths.rev() {
        taken += length;
        last += usize::from(taken <= width);
    }
    format!("{}… › {}", names[0], names[names.len() - last..].concat()).trim_end().to_owned()
}
