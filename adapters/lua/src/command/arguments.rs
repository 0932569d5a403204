//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;

/// Runs a Lua script and reports on it. Without a choice of instrument, it samples the CPU.
#[derive(Parser)]
#[command(name = "stackspy-lua", version)]
pub struct Arguments {
    /// Samples where the time goes
    #[arg(long)]
    pub cpu: bool,
    /// Records every allocation
    #[arg(long)]
    pub alloc: bool,
    /// Counts calls exactly
    #[arg(long)]
    pub trace: bool,
    /// Counts lines, with those that never ran
    #[arg(long)]
    pub coverage: bool,
    /// Runs the loaded script this often, and tells which runs met a compilation
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,
    /// Saves the report in the format that the extension names. Of several reports, each gets its
    /// kind before the extension
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The script, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT [ARGS]")]
    pub command: Vec<OsString>,
}
