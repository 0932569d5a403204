//! The options of `stackspy run` and `cargo stackspy`.

use std::path::PathBuf;

use stackspy_run::Environment;

use crate::options::Options;

/// A `STACKSPY` variable with a value that it accepts.
#[derive(Clone)]
pub struct Variable {
    pub name: &'static str,
    pub value: String,
}

/// Reads an option that stands for the variable with this name.
fn variable(name: &'static str) -> impl Fn(&str) -> Result<Variable, String> + Clone {
    move |value| match Environment::parse([(name.into(), value.into())]).1.pop() {
        Some(complaint) => Err(complaint[complaint.rfind("expected").unwrap_or(0)..].to_owned()),
        None => Ok(Variable { name, value: value.to_owned() }),
    }
}

/// What to record, and how to show it.
#[derive(clap::Args)]
pub struct RecordingOptions {
    /// Records what is allocated
    #[arg(long)]
    pub alloc: bool,
    /// Also follows each block until it is freed. This is the default
    #[arg(long)]
    pub live: bool,
    /// Like --live, and scans the heap for who holds each block and which are lost
    #[arg(long)]
    pub holders: bool,
    /// Samples where CPU time goes
    #[arg(long)]
    pub cpu: bool,
    /// Samples where wall time goes, waits included
    #[arg(long)]
    pub wall: bool,
    /// Records one allocation in about this many bytes, such as 512KiB
    #[arg(long, value_name = "BYTES", value_parser = variable("STACKSPY_SAMPLE_EVERY"))]
    pub sample_every: Option<Variable>,
    /// The time between samples, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = variable("STACKSPY_PERIOD"))]
    pub period: Option<Variable>,
    /// Also reports this often while the program runs, and at each new high of its memory
    #[arg(long, value_name = "TIME", value_parser = variable("STACKSPY_EVERY"))]
    pub every: Option<Variable>,
    /// Also reports on this signal: USR1, USR2, HUP or QUIT
    #[arg(long, value_parser = variable("STACKSPY_SIGNAL"))]
    pub signal: Option<Variable>,
    /// Serves profiles at this port on loopback, or at this IP address and port
    #[arg(long, value_name = "PORT", value_parser = variable("STACKSPY_SERVE"))]
    pub serve: Option<Variable>,
    /// Writes this file instead: .txt, .json, .folded, .pb.gz, .html or .svg. For tests and
    /// benchmarks, a folder that gets a profile for each
    #[arg(short, long, value_name = "OUT")]
    pub output: Vec<PathBuf>,
    #[command(flatten)]
    pub shown: Options,
}
