//! A child that runs until the test ends it.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::{NamedTempFile, TempDir};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A child that is killed when this value is dropped.
pub struct Running {
    child: Child,
    folder: TempDir,
    stderr: NamedTempFile,
}

impl Running {
    /// Starts the child in a folder of its own.
    pub fn start(command: &mut Command) -> Self {
        let (folder, stderr) = (tempfile::tempdir().unwrap(), NamedTempFile::new().unwrap());
        command.current_dir(&folder).stdout(Stdio::null()).stderr(stderr.reopen().unwrap());
        super::reset_ignored_signals(command);
        Self { child: command.spawn().unwrap(), folder, stderr }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Asks until there is an answer.
    #[track_caller]
    pub fn wait_for<T>(&self, answer: impl FnMut() -> Option<T>) -> T {
        let Some(answer) = super::answer_within(TIME_LIMIT, answer) else {
            panic!("waited in vain. It has printed:\n{}", self.stderr());
        };
        answer
    }

    #[track_caller]
    pub fn wait_until(&self, is_so: impl Fn() -> bool) {
        self.wait_for(|| is_so().then_some(()));
    }

    /// The address at which `STACKSPY_SERVE` has the child listen.
    pub fn address(&self) -> String {
        self.wait_for(|| {
            Some(self.stderr().split_once("serving http://")?.1.split_once('/')?.0.to_owned())
        })
    }

    /// Lets the child map no more memory.
    pub fn take_address_space(&self) {
        let none = libc::rlimit { rlim_cur: 0, rlim_max: libc::RLIM_INFINITY };
        let child = self.child.id() as i32;
        // SAFETY: The limit is valid, and nothing has waited for the child yet.
        let result = unsafe { libc::prlimit(child, libc::RLIMIT_AS, &none, std::ptr::null_mut()) };
        assert_eq!(result, 0);
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: The call takes no pointer, and nothing has waited for the child yet.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Sends the signal, which the child must die of.
    #[track_caller]
    pub fn end_with(&mut self, signal: i32) {
        self.signal(signal);
        let status = super::wait_for_end(TIME_LIMIT, &mut self.child);
        assert_eq!(status.and_then(|status| status.signal()), Some(signal), "{}", self.stderr());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
