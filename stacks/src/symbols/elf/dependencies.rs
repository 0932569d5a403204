//! Finds a program's dependencies without debug info, in the file names that panics print.

use hashbrown::HashSet;
use stackspy_model::source;

use super::file::ElfFile;

/// The most bytes of a path before `/src/` that are looked at.
const LONGEST_FOLDER: usize = 200;

/// The names of the crates. A crate that cannot panic is missing.
pub(super) fn crates(file: &ElfFile) -> HashSet<String> {
    crates_in(file.loaded_section(".rodata").map_or(&[], |(_, bytes)| bytes))
}

fn crates_in(constants: &[u8]) -> HashSet<String> {
    let mut crates = HashSet::new();
    for end in memchr::memmem::find_iter(constants, "/src/") {
        let before = &constants[end.saturating_sub(LONGEST_FOLDER)..end];
        let folder =
            String::from_utf8_lossy(before.rsplit(|&byte| byte == 0).next().unwrap_or_default());
        if let Some((package, _)) = source::in_dependency(&format!("{folder}/src/")) {
            // In a git checkout, a crate has a folder of its own.
            let innermost = folder.rsplit('/').next().unwrap_or_default();
            crates.extend([package, innermost].map(|name| name.replace('-', "_")));
        }
    }
    crates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crates_of_a_registry_or_from_git_are_found_and_the_workspaces_are_not() {
        let crates = crates_in(
            b"oops/c/registry/src/index-19/serde-json-1.0.1/src/de.rs\0app/src/main.rs\0\
              /c/git/checkouts/tokio-5a2c/9d3e7b1/tokio-util/src/lib.rs\0",
        );
        assert!(["serde_json", "tokio", "tokio_util"].iter().all(|name| crates.contains(*name)));
        assert!(!crates.contains("app"));
    }
}
