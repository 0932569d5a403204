//! Reads the process's memory through the kernel, so that what is gone is an error and no crash.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::blocked::Memory;

const CHUNK_BYTES: usize = 4096;

/// The process's memory, of which each part is read once. Open it only with descriptors of our own.
pub struct ProcessMemory {
    file: File,
    chunks: Vec<(usize, Box<[u8; CHUNK_BYTES]>)>,
}

impl ProcessMemory {
    /// Opens the memory.
    pub fn open() -> io::Result<Self> {
        Ok(Self { file: File::open("/proc/thread-self/mem")?, chunks: Vec::new() })
    }

    /// Some bytes as they are now, if all can be read.
    pub fn bytes(&self, address: usize, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact_at(&mut bytes, address as u64).ok().map(|()| bytes)
    }
}

impl Memory for ProcessMemory {
    fn word(&mut self, address: usize) -> Option<usize> {
        let (start, offset) = (address - address % CHUNK_BYTES, address % CHUNK_BYTES);
        let known = self.chunks.iter().rposition(|&(known, _)| known == start);
        if known.is_none() {
            let mut bytes = Box::new([0; CHUNK_BYTES]);
            self.file.read_exact_at(&mut *bytes, start as u64).ok()?;
            self.chunks.push((start, bytes));
        }
        let (_, bytes) = &self.chunks[known.unwrap_or(self.chunks.len() - 1)];
        Some(usize::from_ne_bytes(*bytes[offset..].first_chunk()?))
    }
}
