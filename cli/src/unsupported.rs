//! Stands in for the commands that preload a library, where there is none.

const CAUSE: &str = "`stackspy run` and `cargo stackspy` need Linux with glibc, on x86-64 or aarch64. \
    Add stackspy's allocator line to the program instead, and set STACKSPY=live";

pub mod profiling {
    use crate::output::Outcome;
    use crate::recording_options::RecordingOptions;

    pub fn run(_: &RecordingOptions, _program: &[std::ffi::OsString]) -> Outcome {
        Err(super::CAUSE.into())
    }
}

pub mod cargo {
    pub fn main(_arguments: Vec<std::ffi::OsString>) -> crate::output::Outcome {
        Err(super::CAUSE.into())
    }
}
