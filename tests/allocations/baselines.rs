//! Baselines that protect a gain.

use std::path::PathBuf;

use crate::support::build::{self, Program};
use crate::support::{self, assert_has, assert_lacks};

/// A copy of `programs/baselines.rs` in a project of its own.
struct Project {
    program: Program,
    folder: tempfile::TempDir,
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("baselines.rs"),
            include_str!("../programs/baselines.rs"),
        )
        .unwrap();
        let remap = format!("--remap-path-prefix={}/programs/=", env!("CARGO_MANIFEST_DIR"));
        Self { program: build::rust("baselines", &["-g", &remap]), folder }
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("baselines/shared.debug.toml")
    }

    fn text(&self) -> String {
        std::fs::read_to_string(self.file()).unwrap()
    }

    /// Runs the program. Each word is an argument, or sets a variable. Returns what it printed, in
    /// one line.
    #[track_caller]
    fn run(&self, words: &str, passes: bool) -> String {
        let mut command = support::command(&self.program.path);
        command
            .args(words.split(' '))
            .envs(words.split(' ').filter_map(|word| word.split_once('=')));
        let outcome = support::run(command.env("CARGO_MANIFEST_DIR", self.folder.path()));
        assert_eq!(outcome.status.success(), passes, "{words}: {}", outcome.stderr);
        outcome.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn leaks_gains_renames_other_compilers_and_a_shared_name_are_each_told() {
    let project = Project::new();
    project.run("large STACKSPY_UPDATE=1", true);
    project.run("large leaks", true);
    assert_has(&project.run("large live", false), "does not pin the live heap");

    project.run("large live STACKSPY_UPDATE=1", true);
    let pinned = project.text();
    assert_has(&pinned, "peak_bytes = 100\nlive_bytes = 0\n");
    assert_eq!(project.run("large live", true), "");
    let leak = project.run("large live leaks", false);
    assert_has(&leak, "5,000 bytes left alive, limit 0");
    assert_has(&leak, "left alive: +50 +4.9 KiB 0 → 50 Vec::with_capacity in baselines::make");
    assert_lacks(&leak, "was made with");

    let stale = "is stale: 40 allocations, down from 50";
    assert_has(&project.run("large fewer", true), stale);
    assert_has(&project.run("large fewer strict", false), stale);
    assert_has(&project.run("large fewer STACKSPY_FAIL_IF_STALE=1", false), stale);

    for words in ["small", "small STACKSPY_UPDATE=1"] {
        let shared = project.run(words, false);
        assert_has(&shared, "baselines::large in baselines.rs baselines::small at baselines.rs:");
    }
    assert_has(&project.run("keeps live STACKSPY_UPDATE=1", false), "baselines::large in");
    assert_eq!(project.text(), pinned);
    std::fs::remove_file(project.file()).unwrap();
    assert_has(&project.run("large keeps live STACKSPY_UPDATE=1", false), "baselines::large");
    std::fs::remove_file(project.file()).unwrap();
    assert_has(&project.run("large small STACKSPY_UPDATE=1", false), "baselines::large");

    let older =
        pinned.replace("baselines::large", "baselines::gone").replace("::make", "::old_name");
    std::fs::write(project.file(), older.replace("\"rustc 1.", "\"rustc 0.")).unwrap();
    let renamed = project.run("large live leaks", false);
    assert_lacks(&renamed, "old_name");
    assert_has(&renamed, "The baseline was made with rustc 0.");

    std::fs::write(project.file(), "version = 1\nallocations = 50\nbytes = 5000\n").unwrap();
    project.run("large leaks", true);
    assert_has(&project.run("small", true), "is stale");
    assert_has(&project.run("large small", false), "baselines::large at baselines.rs:");

    std::fs::write(project.file(), b"version = 1\nallocations = 50\nbytes = 5000 # caf\xe9\n")
        .unwrap();
    assert_has(&project.run("large", false), "valid UTF-8");

    std::fs::write(project.file(), include_str!("../released/baseline-2.toml")).unwrap();
    project.run("large live", true);
    project.run("large live leaks", false);
}
