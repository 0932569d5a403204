//! Decodes a pprof file one field at a time, so that its memory can be counted as it grows.

use std::io::{self, BufRead, Read};

use prost::Message;

use crate::formats::pprof_messages::{Profile, Sample};
use crate::formats::read::limits::{LONGEST_RECORD, MemoryLimit, invalid};

/// What an item takes besides its lists: its place in a vector that doubles, and its allocations.
const BYTES_OF_ITEM: usize = 160;
const LONGEST_NUMBER: usize = 10;

pub(super) fn damaged(what: &str, id: u64) -> io::Error {
    invalid(format!("it is a damaged pprof file: there is no {what} {id}"))
}

fn no_pprof() -> io::Error {
    invalid("it is neither text nor a whole pprof file")
}

/// A decoded file, with its strings as text.
pub(super) struct PprofFile {
    pub(super) profile: Profile,
    strings: Vec<String>,
}

impl PprofFile {
    pub(super) fn decode(mut input: impl BufRead, memory: &mut MemoryLimit) -> io::Result<Self> {
        let (mut file, mut field) =
            (Self { profile: Profile::default(), strings: Vec::new() }, Vec::new());
        while !input.fill_buf()?.is_empty() {
            field.clear();
            read_field(&mut input, &mut field)?;
            let profile = &mut file.profile;
            let (samples, locations) = (profile.samples.len(), profile.locations.len());
            profile.merge(&field[..]).map_err(|_| no_pprof())?;
            let lists = match (profile.samples.get_mut(samples), profile.locations.get(locations)) {
                (Some(sample), _) => shrink(sample),
                (_, Some(location)) => size_of_val(&location.lines[..]) * 2,
                // A packed list of numbers has eight bytes in memory for one in the file.
                _ if profile.strings.is_empty() => field.len() * 8,
                _ => field.len() * 3,
            };
            memory.take(BYTES_OF_ITEM + lists)?;
            let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
            file.strings.extend(profile.strings.drain(..).map(text));
        }
        if file.strings.is_empty() { Err(no_pprof()) } else { Ok(file) }
    }

    pub(super) fn text(&self, index: u64) -> io::Result<&str> {
        self.strings.get(index as usize).map(String::as_str).ok_or_else(|| damaged("string", index))
    }
}

/// Gives back the spare room of a sample's lists, and returns their bytes.
fn shrink(Sample { locations, values, labels }: &mut Sample) -> usize {
    locations.shrink_to_fit();
    values.shrink_to_fit();
    labels.shrink_to_fit();
    size_of_val(&locations[..]) + size_of_val(&values[..]) + size_of_val(&labels[..])
}

/// Appends one field with its key. The key's low bits tell how long the field is.
fn read_field(input: &mut impl BufRead, field: &mut Vec<u8>) -> io::Result<()> {
    let length = match read_number(input, field)? % 8 {
        0 => read_number(input, field).map(|_| 0)?,
        1 => 8,
        2 => read_number(input, field)?,
        5 => 4,
        _ => return Err(no_pprof()),
    };
    let count = input.take(length.min(LONGEST_RECORD as u64 + 1)).read_to_end(field)?;
    if count > LONGEST_RECORD {
        let limit = LONGEST_RECORD >> 20;
        return Err(invalid(format!("a message in it is longer than the limit of {limit} MiB")));
    }
    Ok(())
}

/// Appends a number of variable length, and returns its value.
fn read_number(input: &mut impl BufRead, field: &mut Vec<u8>) -> io::Result<u64> {
    let mut number = 0;
    for (at, byte) in input.bytes().take(LONGEST_NUMBER).enumerate() {
        let byte = byte?;
        field.push(byte);
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(no_pprof())
}
