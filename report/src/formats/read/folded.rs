//! Reads the folded stacks of any tool. Only distinct lines take memory.

use std::io::{self, BufRead};

use hashbrown::HashMap;
use stackspy_model::{Facts, FrameId, Interner, Kind, Metric, Recording, Sample, Values};

use super::foreign::foreign_entry;
use super::limits::{DEEPEST_STACK, invalid};
use crate::formats::loaded::Loaded;

const MILLION: u128 = 1_000_000;

/// The lines that are the same up to their last number.
struct Repeated {
    first_line: u64,
    count: u64,
    millionths: u128,
}

/// The text before the last number, and that number in millionths.
fn split_weight(line: &str) -> Option<(&str, u128)> {
    let (stack, weight) = line.rsplit_once([' ', '\t'])?;
    let decimal = || weight.parse::<f64>().ok().filter(|weight| (0.0..1e19).contains(weight));
    let millionths = match weight.parse::<u64>() {
        Ok(whole) => u128::from(whole) * MILLION,
        Err(_) => (decimal()? * 1e6).round() as u128,
    };
    Some((stack.trim_end(), millionths))
}

fn distinct_lines(input: impl BufRead) -> io::Result<Vec<(String, Repeated)>> {
    let (mut distinct, mut number) = (HashMap::<String, Repeated>::new(), 0);
    for bytes in input.split(b'\n') {
        let bytes = bytes?;
        for line in
            String::from_utf8_lossy(&bytes).trim_end_matches('\r').split('\r').map(str::trim)
        {
            number += 1;
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let Some((stack, millionths)) = split_weight(line) else {
                return Err(invalid(format!(
                    "line {number} is no folded stack, such as `main;parse 12`, and the file is no saved profile"
                )));
            };
            let repeated = distinct.entry_ref(stack).or_insert(Repeated {
                first_line: number,
                count: 0,
                millionths: 0,
            });
            repeated.count += 1;
            repeated.millionths += millionths;
        }
    }
    let mut lines: Vec<_> = distinct.into_iter().collect();
    lines.sort_unstable_by_key(|(_, repeated)| repeated.first_line);
    Ok(lines)
}

pub(super) fn read(input: impl BufRead, name: &str) -> io::Result<Loaded> {
    let lines = distinct_lines(input)?;
    if lines.is_empty() {
        return Err(invalid("it is empty"));
    }
    // A name may end in a number, so only a file with two on every line is a differential one.
    let split: Option<Vec<_>> = lines.iter().map(|(text, _)| split_weight(text)).collect();
    let Some(split) = split else {
        let stacks =
            lines.iter().map(|(stack, line)| (stack.as_str(), line.first_line, line.millionths));
        return recording(stacks, name).map(Loaded::from);
    };
    let both = || split.iter().zip(lines.iter().map(|(_, line)| line));
    let old = both()
        .map(|(&(stack, each), line)| (stack, line.first_line, each * u128::from(line.count)));
    let new = both().map(|(&(stack, _), line)| (stack, line.first_line, line.millionths));
    Ok(Loaded {
        earlier: Some(recording(old, &format!("{name}, first column"))?),
        recording: recording(new, &format!("{name}, second column"))?,
    })
}

/// Makes a recording. Each stack comes with the number of its line, and its weight in millionths.
fn recording<'a>(
    stacks: impl Iterator<Item = (&'a str, u64, u128)> + Clone,
    name: &str,
) -> io::Result<Recording> {
    let weights = stacks.clone().map(|(.., millionths)| millionths);
    // Beside a total that large, decimals tell nothing.
    let keeps_decimals = weights.clone().any(|weight| weight % MILLION != 0)
        && u64::try_from(weights.sum::<u128>()).is_ok();
    let (mut names, mut samples) = (Interner::default(), Vec::new());
    for (text, line, millionths) in stacks {
        let frames = text.rsplit(';').map(str::trim).filter(|frame| !frame.is_empty());
        let stack: Vec<_> =
            frames.take(DEEPEST_STACK + 1).map(|frame| names.intern(frame) as FrameId).collect();
        if stack.len() > DEEPEST_STACK {
            return Err(invalid(format!(
                "line {line} has more frames than the limit of {DEEPEST_STACK}"
            )));
        }
        let rounded = u64::try_from((millionths + MILLION / 2) / MILLION).unwrap_or(u64::MAX);
        let mut values = Values::from_iter([(Metric::Samples, rounded)]);
        if keeps_decimals {
            values.add(Metric::Millionths, millionths as u64);
        }
        samples.push(Sample { stack, values, ..Sample::default() });
    }
    Ok(Recording {
        facts: Facts { kind: Kind::Folded, name: name.to_owned(), ..Facts::default() },
        frames: names.into_values().into_iter().map(foreign_entry).collect(),
        samples,
        ..Recording::default()
    })
}
