//! The `stackspy` command.

fn main() -> std::process::ExitCode {
    stackspy_cli::stackspy()
}
