//! A thread's name as the system keeps it. Runs in the signal handler.

use stackspy_process::threads::{ThreadId, main_thread};

/// The system's name of a thread, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ThreadName(pub(crate) [u64; 2]);

impl ThreadName {
    pub(crate) const MOST_BYTES: usize = 15;

    pub(crate) fn new(name: &[u8]) -> Self {
        let mut bytes = [[0; 8]; 2];
        let length = name.len().min(Self::MOST_BYTES);
        bytes.as_flattened_mut()[..length].copy_from_slice(&name[..length]);
        Self(bytes.map(u64::from_ne_bytes))
    }

    pub(crate) fn may_be_cut(self) -> bool {
        self.0[1].to_ne_bytes()[Self::MOST_BYTES - 9] != 0
    }

    /// What reports call a thread of this name. It allocates.
    pub(crate) fn text(self, thread: ThreadId) -> String {
        if thread == main_thread() {
            return "main".to_owned();
        }
        let bytes = self.0.map(u64::to_ne_bytes).concat();
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}
