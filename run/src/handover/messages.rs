//! The messages between the command and the library.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::instrument::Occasion;

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// The program that has opened the connection.
    pub image: Image,
    /// What the program wants.
    pub purpose: Purpose,
}

/// One program as a process runs it, up to the next `exec`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The name that the program was started by, which may be that of a script or a link.
    pub name: String,
    /// The executable's path, as its frames have it.
    pub path: String,
    /// The time since 1970 at which the program started. A forked child has its parent's.
    pub started: Duration,
}

/// What a connection is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    /// The program has just been loaded. The answer is a [`Plan`], or none if it is to be left alone.
    Start,
    /// Recordings follow. The answer is `()`, once the command has opened their modules.
    Report(Occasion),
    /// The library waits for [`Request`]s, and answers each with some recordings.
    Listen,
}

/// What the library is to do in one program.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The `STACKSPY` variables, which the program's own environment does not get.
    pub variables: Vec<(String, String)>,
    /// The files to write if the process outlives the command.
    pub outputs: Vec<PathBuf>,
    /// The slots through which the executable calls an allocator that is linked into it.
    pub allocator: Vec<Slot>,
    /// Which allocations are those of a test's harness.
    pub harness: Harness,
}

/// The code of libtest, as offsets in the executable. A stack is the harness's if it has a frame in
/// `own`, and none in `around_tests`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Harness {
    /// The functions that run tests and collect their results.
    pub own: Vec<Range<u64>>,
    /// The functions that call a test.
    pub around_tests: Vec<Range<u64>>,
}

/// A word of the executable that holds the address of one of its allocator's functions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// The word's address, as the file states it.
    pub offset: u64,
    /// What the function does.
    pub signature: Signature,
}

/// The most slots that the library can redirect.
pub const MOST_SLOTS: usize = 32;

/// What a function of an allocator does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Signature {
    /// It returns a new block.
    Allocate(Size),
    /// It returns a block in the place of its first argument.
    Resize(Size),
    /// It frees its first argument.
    Free,
}

/// Which arguments tell a block's size, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Size {
    /// This argument, in bytes.
    Bytes(usize),
    /// This argument, in words.
    Words(usize),
    /// This argument times the next.
    Product(usize),
}

/// What the command's server can ask of a process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    /// All that has been recorded so far.
    Snapshot,
    /// To start a sampler of CPU time with this number and period. The answer is empty.
    StartSampler(u64, Duration),
    /// To end the sampler with this number.
    EndSampler(u64),
}
