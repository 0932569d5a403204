//! Puts the library that `stackspy run` preloads into the command, since `cargo install` installs only
//! programs.
//!
//! Cargo builds that library as a dependency, both as an rlib and as a shared one, side by side. It
//! tells the path only to the compiler, and a procedural macro can read the compiler's arguments.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use proc_macro::{Literal, TokenStream};

/// Expands to the library's bytes and a hash of them, as a `(&[u8], u64)`. Where only metadata is
/// built, as by `cargo check`, there are no bytes.
#[proc_macro]
pub fn preloaded_library(_: TokenStream) -> TokenStream {
    let source = match shared_library().map(|path| (std::fs::read(&path), path)) {
        None => "(&[], 0)".to_owned(),
        Some((Ok(bytes), path)) => {
            let mut hasher = DefaultHasher::new();
            hasher.write(&bytes);
            format!(
                "(include_bytes!({}), {})",
                Literal::string(&path.to_string_lossy()),
                hasher.finish()
            )
        }
        Some((Err(cause), path)) => {
            let message = format!("cannot read {}: {cause}", path.display());
            format!("compile_error!({})", Literal::string(&message))
        }
    };
    source.parse().expect("the source is an expression")
}

fn shared_library() -> Option<PathBuf> {
    let expand = |argument: String| match argument.strip_prefix('@').map(std::fs::read_to_string) {
        Some(Ok(file)) => file.lines().map(str::to_owned).collect(),
        _ => vec![argument],
    };
    let arguments = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    arguments.flat_map(expand).find_map(|argument| {
        let stem = argument.strip_prefix("stackspy_preload=")?.strip_suffix(".rlib")?;
        std::path::absolute(format!("{stem}.so")).ok()
    })
}
