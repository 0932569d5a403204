//! Reads the folded stacks of any tool. Only distinct names and stacks take memory.

use std::io::{self, BufRead};

use stackspy_model::{Facts, FrameId, Interner, Kind, Metric, Recording, Sample, Values};

use super::foreign::{BYTES_OF_FRAME, foreign_entry};
use super::limits::{DEEPEST_STACK, LONGEST_RECORD, MemoryLimit, invalid};
use crate::formats::loaded::Loaded;

const MILLION: u128 = 1_000_000;
/// What a distinct stack takes in a recording and its views, besides its frames.
const BYTES_OF_STACK: usize = 640;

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

pub(super) fn read(mut input: impl BufRead, name: &str) -> io::Result<Loaded> {
    // A name may end in a number, so only a file with two on every line is a differential one. The
    // file is read in both ways for as long as that may be so.
    let (mut plain, mut differential) = (Stacks::<1>::default(), Some(Stacks::<2>::default()));
    let (mut bytes, mut number) = (Vec::new(), 0);
    while read_line(&mut input, &mut bytes, number + 1)? {
        number += 1;
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((text, weight)) = split_weight(line) else {
            return Err(invalid(format!(
                "line {number} is no folded stack, such as `main;parse 12`, and the file is no saved profile"
            )));
        };
        plain.add(text, [weight], number)?;
        match differential.as_mut().zip(split_weight(text)) {
            Some((stacks, (text, old_weight))) => stacks.add(text, [old_weight, weight], number)?,
            None => differential = None,
        }
    }
    if plain.millionths.is_empty() {
        return Err(invalid("it is empty"));
    }
    let Some(differential) = differential else {
        return Ok(plain.into_recording(0, name).into());
    };
    drop(plain);
    Ok(Loaded {
        earlier: Some(differential.clone().into_recording(0, &format!("{name}, first column"))),
        recording: differential.into_recording(1, &format!("{name}, second column")),
        is_net_change: false,
    })
}

/// The distinct stacks of a file that has this many weights on each line.
#[derive(Clone, Default)]
struct Stacks<const COLUMNS: usize> {
    names: Interner<String>,
    stacks: Interner<Vec<FrameId>>,
    /// The weights of each stack.
    millionths: Vec<[u128; COLUMNS]>,
    /// Room for the frames of one line.
    frames: Vec<FrameId>,
    memory: MemoryLimit,
}

impl<const COLUMNS: usize> Stacks<COLUMNS> {
    fn add(&mut self, text: &str, millionths: [u128; COLUMNS], line: u64) -> io::Result<()> {
        self.frames.clear();
        for name in text.rsplit(';').map(str::trim).filter(|name| !name.is_empty()) {
            if self.frames.len() == DEEPEST_STACK {
                return Err(invalid(format!(
                    "line {line} has more frames than the limit of {DEEPEST_STACK}"
                )));
            }
            let known = self.names.values().len();
            let id = self.names.intern_borrowed(name);
            if id == known {
                self.memory.take(BYTES_OF_FRAME + 2 * name.len())?;
            }
            self.frames.push(id as FrameId);
        }
        let stack = self.stacks.intern_borrowed(&self.frames[..]);
        if stack == self.millionths.len() {
            self.memory.take(BYTES_OF_STACK + size_of_val(&self.frames[..]))?;
            self.millionths.push([0; COLUMNS]);
        }
        for (sum, weight) in self.millionths[stack].iter_mut().zip(millionths) {
            *sum += weight;
        }
        Ok(())
    }

    fn into_recording(self, column: usize, name: &str) -> Recording {
        let weights = self.millionths.iter().map(|weights| weights[column]);
        // Beside a total that large, decimals tell nothing.
        let keeps_decimals = weights.clone().any(|weight| weight % MILLION != 0)
            && u64::try_from(weights.clone().sum::<u128>()).is_ok();
        let sample = |(stack, millionths): (Vec<FrameId>, u128)| {
            let rounded = u64::try_from((millionths + MILLION / 2) / MILLION).unwrap_or(u64::MAX);
            let mut values = Values::from_iter([(Metric::Samples, rounded)]);
            if keeps_decimals {
                values.add(Metric::Millionths, millionths as u64);
            }
            Sample { stack, values, ..Sample::default() }
        };
        Recording {
            facts: Facts { kind: Kind::Folded, name: name.to_owned(), ..Facts::default() },
            frames: self.names.values().iter().map(|name| foreign_entry(name)).collect(),
            samples: self.stacks.into_values().into_iter().zip(weights).map(sample).collect(),
            ..Recording::default()
        }
    }
}
