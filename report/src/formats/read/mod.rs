//! Reads a saved profile, a pprof file or folded stacks, whatever the file's name.

mod folded;
mod foreign;
pub(super) mod limits;
#[cfg(feature = "pprof")]
mod pprof;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use self::limits::{LARGEST_FILE, Limited, invalid, too_large};
use super::loaded::Loaded;

/// The bytes that are enough to tell the formats apart.
const HEAD_BYTES: u64 = 256;

/// The first bytes, and a reader that begins with them again.
fn peek(mut input: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), io::Cursor::new(head).chain(input)))
}

pub(super) fn file(path: &Path) -> io::Result<Loaded> {
    let file = File::open(path)?;
    if file.metadata()?.len() > LARGEST_FILE {
        return Err(too_large(LARGEST_FILE));
    }
    any(file, &path.file_name().unwrap_or_default().to_string_lossy())
}

pub(super) fn any(input: impl Read, name: &str) -> io::Result<Loaded> {
    match peek(Limited::new(input, LARGEST_FILE))? {
        #[cfg(feature = "pprof")]
        (head, input) if head.starts_with(&[0x1f, 0x8b]) => {
            let input = Limited::new(flate2::read::MultiGzDecoder::new(input), LARGEST_FILE);
            let loaded = uncompressed(input, name, limits::LARGEST_COMPRESSED_JSON);
            loaded.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => invalid("it is cut short"),
                io::ErrorKind::InvalidInput => invalid(format!("it is damaged: {error}")),
                _ => error,
            })
        }
        (_, input) => uncompressed(input, name, LARGEST_FILE),
    }
}

fn uncompressed(input: impl Read, name: &str, largest_json: u64) -> io::Result<Loaded> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (head, input) = peek(decoded)?;
    if let Some(advice) = advice_on_other_format(&head) {
        return Err(invalid(advice));
    }
    let input = BufReader::with_capacity(1 << 16, input);
    // A folded stack may start with a brace too, as in `{main};f 1`.
    let after_brace = head.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    if after_brace.is_some_and(|rest| matches!(rest, [] | [b'"' | b'}', ..])) {
        let mut bytes = Vec::new();
        Limited::new(input, largest_json).read_to_end(&mut bytes)?;
        super::json::read(&String::from_utf8_lossy(&bytes)).map(Loaded::from).map_err(invalid)
    } else if head.iter().any(|&byte| byte < b'\t') {
        #[cfg(feature = "pprof")]
        return pprof::read(input, name);
        #[cfg(not(feature = "pprof"))]
        return Err(super::error::needs_feature("pprof", "pprof"));
    } else {
        folded::read(input, name)
    }
}

/// For a file in some profiler's own format, the format's name and how to convert it.
fn advice_on_other_format(head: &[u8]) -> Option<&'static str> {
    // gperftools starts a CPU profile with the words 0 and 3, in the size of a pointer.
    let starts_with_words = |size: usize| {
        let word = |at: usize| {
            head.get(at * size..(at + 1) * size)
                .map(|bytes| bytes.iter().map(|&it| u32::from(it)).sum())
        };
        [0, 1, 2].map(word) == [Some(0), Some(3), Some(0)]
    };
    if head.starts_with(b"heap_v2/") {
        Some(
            "it is a heap profile of jemalloc's. `jeprof --collapsed PROGRAM FILE > new.folded` converts it",
        )
    } else if head.starts_with(b"heap profile:") || [4, 8].into_iter().any(starts_with_words) {
        Some(
            "it is in the format of gperftools. `go tool pprof -proto PROGRAM FILE > new.pb.gz` converts it",
        )
    } else {
        None
    }
}
