//! Follows `docs/tutorial.md` as a reader would, and compares each output with the page's.
//! It builds a new project, so it runs only on request: `cargo test --test tutorial`.
//!
//! A `rust` block is appended to `src/main.rs`, and a `diff` block changes that file. In a `console`
//! block, a command starts with `$`, and `…` in its output stands for any text.

pub mod support;

use std::path::{Path, PathBuf};

const TUTORIAL: &str = include_str!("../docs/tutorial.md");

struct Reader {
    folder: PathBuf,
    /// The program, as far as the page has given it.
    source: String,
    commands_run: usize,
}

impl Reader {
    fn save_source(&self) {
        std::fs::write(self.folder.join("src/main.rs"), &self.source).unwrap();
    }

    fn append(&mut self, code: &str) {
        if !self.source.is_empty() {
            self.source.push('\n');
        }
        self.source += code;
        self.save_source();
    }

    fn apply(&mut self, diff: &str) {
        let side = |left_out: char| -> String {
            let lines = diff.split_inclusive('\n').filter(|line| !line.starts_with(left_out));
            lines.map(|line| &line[1..]).collect()
        };
        let (old, new) = (side('+'), side('-'));
        assert_eq!(self.source.matches(&old).count(), 1, "{diff}");
        self.source = self.source.replace(&old, &new);
        self.save_source();
    }

    fn run(&mut self, command: &str, expected: &str) {
        self.commands_run += 1;
        if let Some(project) = command.strip_prefix("cd ") {
            self.folder.push(project);
            // The project then builds offline, with the versions that are here.
            std::fs::copy(checkout().join("Cargo.lock"), self.folder.join("Cargo.lock")).unwrap();
            return;
        }
        let installed = support::build::command().parent().unwrap().display();
        let mut shell = support::command("sh");
        shell.args(["-c", &format!("PATH=\"{installed}:$PATH\"; {command} 2>&1")]);
        shell.current_dir(&self.folder).env("COLUMNS", "100").env("CARGO_NET_OFFLINE", "true");
        support::build::share_dependencies(&mut shell);
        let printed = support::run(&mut shell).stdout;
        assert!(is_as_shown(printed.trim(), expected.trim()), "$ {command}\n{printed}");
    }
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn is_as_shown(printed: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return printed == shown };
    let Some(printed) = printed.strip_prefix(start) else { return false };
    let mut starts = (0..=printed.len()).filter(|&at| printed.is_char_boundary(at));
    starts.any(|at| is_as_shown(&printed[at..], rest))
}

#[test]
fn each_command_prints_what_the_tutorial_shows() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(checkout(), folder.path().join("stackspy")).unwrap();
    let mut reader =
        Reader { folder: folder.path().into(), source: String::new(), commands_run: 0 };
    for block in TUTORIAL.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("rust", code) => reader.append(code),
            ("diff", diff) => reader.apply(diff),
            ("console", session) => {
                for step in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
                    reader.run(command, expected);
                }
            }
            // `support::build::command` stands in for the installed command.
            ("sh", install) => assert_eq!(install, "cargo install --path stackspy/cli\n"),
            (kind, _) => panic!("a block of the unknown kind {kind:?}"),
        }
    }
    assert_eq!(reader.commands_run, TUTORIAL.matches("\n$ ").count());
}
