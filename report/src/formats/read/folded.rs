//! Reads the folded stacks of any tool. Only distinct lines take memory.

use std::io::{self, BufRead};

use hashbrown::HashMap;
use stackspy_model::{Facts, FrameId, Interner, Kind, Metric, Recording, Sample, Values};

use super::foreign::{BYTES_OF_FRAME, foreign_entry};
use super::limits::{DEEPEST_STACK, LONGEST_RECORD, MemoryLimit, invalid};
use crate::formats::loaded::Loaded;

const MILLION: u128 = 1_000_000;
/// What a distinct line takes besides its text.
const BYTES_OF_LINE: usize = 128;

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

/// Reads the next line, whatever it ends in. Returns false at the end of the file.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>, number: u64) -> io::Result<bool> {
    line.clear();
    loop {
        let buffer = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
        line.extend_from_slice(&buffer[..length]);
        if line.len() > LONGEST_RECORD {
            let limit = LONGEST_RECORD >> 20;
            return Err(invalid(format!("line {number} is longer than the limit of {limit} MiB")));
        }
        input.consume(length + usize::from(ending.is_some()));
        if ending == Some(b'\r') && input.fill_buf()?.starts_with(b"\n") {
            input.consume(1);
        }
        if ending.is_some() || length == 0 {
            return Ok(ending.is_some() || !line.is_empty());
        }
    }
}

fn distinct_lines(
    mut input: impl BufRead,
    memory: &mut MemoryLimit,
) -> io::Result<Vec<(String, Repeated)>> {
    let (mut distinct, mut bytes, mut number) = (HashMap::<String, Repeated>::new(), Vec::new(), 0);
    while read_line(&mut input, &mut bytes, number + 1)? {
        number += 1;
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((stack, millionths)) = split_weight(line) else {
            return Err(invalid(format!(
                "line {number} is no folded stack, such as `main;parse 12`, and the file is no saved profile"
            )));
        };
        let first = Repeated { first_line: number, count: 0, millionths: 0 };
        let repeated = distinct.entry_ref(stack).or_insert(first);
        if repeated.count == 0 {
            memory.take(BYTES_OF_LINE + stack.len())?;
        }
        repeated.count += 1;
        repeated.millionths += millionths;
    }
    let mut lines: Vec<_> = distinct.into_iter().collect();
    lines.sort_unstable_by_key(|(_, repeated)| repeated.first_line);
    Ok(lines)
}

pub(super) fn read(input: impl BufRead, name: &str) -> io::Result<Loaded> {
    let memory = &mut MemoryLimit::default();
    let lines = distinct_lines(input, memory)?;
    if lines.is_empty() {
        return Err(invalid("it is empty"));
    }
    // A name may end in a number, so only a file with two on every line is a differential one.
    let split: Option<Vec<_>> = lines.iter().map(|(text, _)| split_weight(text)).collect();
    let Some(split) = split else {
        let stacks =
            lines.iter().map(|(stack, line)| (stack.as_str(), line.first_line, line.millionths));
        return recording(stacks, name, memory).map(Loaded::from);
    };
    let both = || split.iter().zip(lines.iter().map(|(_, line)| line));
    let old = both()
        .map(|(&(stack, each), line)| (stack, line.first_line, each * u128::from(line.count)));
    let new = both().map(|(&(stack, _), line)| (stack, line.first_line, line.millionths));
    Ok(Loaded {
        earlier: Some(recording(old, &format!("{name}, first column"), memory)?),
        recording: recording(new, &format!("{name}, second column"), memory)?,
        is_net_change: false,
    })
}

/// Makes a recording. Each stack comes with the number of its line, and its weight in millionths.
fn recording<'a>(
    stacks: impl Iterator<Item = (&'a str, u64, u128)> + Clone,
    name: &str,
    memory: &mut MemoryLimit,
) -> io::Result<Recording> {
    let weights = stacks.clone().map(|(.., millionths)| millionths);
    // Beside a total that large, decimals tell nothing.
    let keeps_decimals = weights.clone().any(|weight| weight % MILLION != 0)
        && u64::try_from(weights.sum::<u128>()).is_ok();
    let (mut names, mut samples) = (Interner::default(), Vec::new());
    for (text, line, millionths) in stacks {
        let frames = text.rsplit(';').map(str::trim).filter(|frame| !frame.is_empty());
        let known = names.values().len();
        let mut stack: Vec<_> =
            frames.take(DEEPEST_STACK + 1).map(|frame| names.intern(frame) as FrameId).collect();
        if stack.len() > DEEPEST_STACK {
            return Err(invalid(format!(
                "line {line} has more frames than the limit of {DEEPEST_STACK}"
            )));
        }
        stack.shrink_to_fit();
        let new_names = names.values()[known..].iter().map(|name| BYTES_OF_FRAME + 2 * name.len());
        memory.take(size_of::<Sample>() + size_of_val(&stack[..]) + new_names.sum::<usize>())?;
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
