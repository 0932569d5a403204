//! The command that Cargo runs for `cargo stackspy`.

fn main() -> std::process::ExitCode {
    stackspy_cli::cargo_stackspy()
}
