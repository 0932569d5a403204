//! Refuses files that are too large or too deep.

use std::io::{self, Read};

pub(super) const LARGEST_FILE: u64 = 2 << 30;
pub(crate) const DEEPEST_STACK: usize = 65_536;

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

pub(super) fn too_large() -> io::Error {
    invalid("it is larger than the limit of 2 GiB")
}

/// Fails where a pipe or a compressed file goes past the limit.
pub(super) struct Limited<R>(io::Take<R>);

impl<R: Read> Limited<R> {
    pub(super) fn new(input: R) -> Self {
        Self(input.take(LARGEST_FILE + 1))
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if self.0.limit() == 0 { Err(too_large()) } else { Ok(count) }
    }
}
