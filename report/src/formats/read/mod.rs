//! Reads a saved profile, a pprof file or folded stacks, whatever the file's name.

mod folded;
mod foreign;
pub(super) mod limits;
#[cfg(feature = "pprof")]
mod pprof;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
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
        return Err(too_large());
    }
    any(file, &path.file_name().unwrap_or_default().to_string_lossy())
}

pub(super) fn any(input: impl Read, name: &str) -> io::Result<Loaded> {
    match peek(Limited::new(input))? {
        #[cfg(feature = "pprof")]
        (head, input) if head.starts_with(&[0x1f, 0x8b]) => {
            let loaded = uncompressed(Limited::new(flate2::read::MultiGzDecoder::new(input)), name);
            loaded.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => invalid("it is cut short"),
                io::ErrorKind::InvalidInput => invalid(format!("it is damaged: {error}")),
                _ => error,
            })
        }
        (_, input) => uncompressed(input, name),
    }
}

fn uncompressed(input: impl Read, name: &str) -> io::Result<Loaded> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (head, input) = peek(decoded)?;
    let mut input = BufReader::with_capacity(1 << 16, input);
    // A folded stack may start with a brace too, as in `{main};f 1`.
    let after_brace = head.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    if after_brace.is_some_and(|rest| matches!(rest, [] | [b'"' | b'}', ..])) {
        let bytes = all(&mut input)?;
        super::json::read(&String::from_utf8_lossy(&bytes)).map(Loaded::from).map_err(invalid)
    } else if head.iter().any(|&byte| byte < b'\t') {
        #[cfg(feature = "pprof")]
        return pprof::read(&all(&mut input)?, name).map(Loaded::from).map_err(invalid);
        #[cfg(not(feature = "pprof"))]
        return Err(super::error::needs_feature("pprof", "pprof"));
    } else {
        folded::read(input, name)
    }
}

fn all(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes).map(|_| bytes)
}
