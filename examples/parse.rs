//! Parses a JSON or Rust file. Run it with `STACKSPY=alloc` to see where that allocates.
//!
//! ```text
//! STACKSPY=alloc cargo run --example parse [FILE]
//! ```

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn parse(path: &Path) -> Result<String, Box<dyn Error>> {
    let text = std::fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        serde_json::from_str::<serde_json::Value>(text)?;
        Ok(format!("{} bytes of JSON", text.len()))
    } else {
        let file = syn::parse_file(text).map_err(|error| format!("not Rust: {error}"))?;
        Ok(format!("{} Rust items", file.items.len()))
    }
}

fn main() -> ExitCode {
    let own_source = || Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/parse.rs");
    let path = std::env::args_os().nth(1).map_or_else(own_source, PathBuf::from);
    match parse(&path) {
        Ok(summary) => {
            println!("parsed {summary}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cannot parse {}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
