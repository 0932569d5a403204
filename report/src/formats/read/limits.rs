//! Refuses files that are too large or too deep, or that expand too far.

use std::io::{self, Read};

pub(super) const LARGEST_FILE: u64 = 2 << 30;
/// JSON takes up to ten times its size in memory.
#[cfg(feature = "pprof")]
pub(super) const LARGEST_COMPRESSED_JSON: u64 = 128 << 20;
/// The longest line of folded stacks, or message of a pprof file.
pub(super) const LONGEST_RECORD: usize = 16 << 20;
pub(crate) const DEEPEST_STACK: usize = 65_536;
/// The memory for the stacks and names of another tool's file. A million distinct stacks of 20
/// frames fit.
const MOST_MEMORY: usize = 896 << 20;

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

pub(super) fn too_large(limit: u64) -> io::Error {
    let limit = crate::text::Number::Bytes(limit).to_string().replace(".0", "");
    invalid(format!("it is larger than the limit of {limit}"))
}

/// Fails where a pipe or a compressed file goes past a limit.
pub(super) struct Limited<R> {
    input: io::Take<R>,
    limit: u64,
}

impl<R: Read> Limited<R> {
    pub(super) fn new(input: R, limit: u64) -> Self {
        Self { input: input.take(limit + 1), limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if self.input.limit() == 0 { Err(too_large(self.limit)) } else { Ok(count) }
    }
}

/// Counts the memory that reading a file takes.
#[derive(Clone, Default)]
pub(super) struct MemoryLimit {
    taken: usize,
}

impl MemoryLimit {
    /// Call this before taking the bytes, unless they are few.
    pub(super) fn take(&mut self, bytes: usize) -> io::Result<()> {
        self.taken = self.taken.saturating_add(bytes);
        if self.taken > MOST_MEMORY {
            let limit = MOST_MEMORY >> 20;
            return Err(invalid(format!(
                "its stacks and names expand past the limit of {limit} MiB"
            )));
        }
        Ok(())
    }
}
