//! Compiles the small programs of `tests/programs` with chosen flags.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::run;

fn scratch() -> PathBuf {
    // The folder lies next to the profile's, so that debug and release tests share it.
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs")
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

/// Builds a package with the bitcode that link-time optimisation needs, and returns its library.
fn build_library(package: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--package", package]);
    // As in a user's build, a program may take a generic function's code from any dependency.
    cargo.args(["--config", "profile.dev.package.'*'.debug=1"]);
    build_in_folder_of(package, &mut cargo);
    assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
    scratch().join(format!("{package}/debug/lib{}.rlib", package.replace('-', "_")))
}

/// Each package has its own folder, since each has other features of the crates that they share.
fn build_in_folder_of(package: &str, command: &mut Command) {
    command.env("CARGO_TARGET_DIR", scratch().join(package));
    command.env("RUSTFLAGS", "-Cembed-bitcode=yes").env("CARGO_PROFILE_DEV_DEBUG", "1");
}

/// Lets a command's Cargo use the dependencies that were built for these programs.
pub fn share_dependencies(command: &mut Command) {
    build_in_folder_of("stackspy", command);
}

/// A program in a folder of its own.
pub struct Program {
    pub path: PathBuf,
    pub folder: tempfile::TempDir,
    _dependency: Option<tempfile::TempDir>,
}

fn stackspy() -> &'static Path {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    LIBRARY.get_or_init(|| build_library("stackspy"))
}

/// What the compiler says of a program that it must refuse.
pub fn refusal(name: &str, flags: &[&str]) -> String {
    let outcome = run(rustc(stackspy(), name, flags).args(["--emit=metadata", "-o", "-"]));
    assert!(!outcome.status.success());
    outcome.stderr
}

/// Compiles `tests/programs/NAME.rs`.
pub fn rust(name: &str, flags: &[&str]) -> Program {
    compile(stackspy(), name, flags)
}

/// Like [`rust`], with `stackspy-alloc-spy` and none of its features under the name `stackspy`.
pub fn rust_on_alloc_spy(name: &str, flags: &[&str]) -> Program {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    compile(LIBRARY.get_or_init(|| build_library("stackspy-alloc-spy")), name, flags)
}

/// Compiles `culprits.rs` and its dependency, both with these flags.
pub fn culprits(flags: &str) -> Program {
    std::fs::create_dir_all(scratch()).unwrap();
    // The folder is kept, since split debug info lies there.
    let store = tempfile::tempdir_in(scratch()).unwrap();
    let file = store.path().join("registry/src/index/helper-1.0.0/src/lib.rs");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::copy(source("helper.rs"), &file).unwrap();
    let flags: Vec<_> = flags.split(' ').collect();
    let mut rustc = Command::new("rustc");
    rustc
        .args([
            "--edition=2024",
            "--crate-type=rlib",
            "--crate-name=helper",
            "-Coverflow-checks=on",
        ])
        .args(&flags);
    run(rustc.arg(file).arg("--out-dir").arg(store.path())).succeeded();
    let helper = format!("--extern=helper={}", store.path().join("libhelper.rlib").display());
    Program { _dependency: Some(store), ..rust("culprits", &[&flags[..], &[&helper]].concat()) }
}

/// The `stackspy` command.
pub fn command() -> &'static Path {
    static COMMAND: OnceLock<PathBuf> = OnceLock::new();
    COMMAND.get_or_init(|| {
        // The command is built as the tests were, so that all but the last step is done.
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--offline", "--workspace", "--test", "command", "--no-run"]);
        run(cargo.current_dir(env!("CARGO_MANIFEST_DIR"))).succeeded();
        Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug").join("stackspy")
    })
}

fn rustc(library: &Path, name: &str, flags: &[&str]) -> Command {
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "-Dwarnings"]).args(flags).arg(source(&format!("{name}.rs")));
    rustc.arg(format!("--extern=stackspy={}", library.display()));
    rustc.arg("-L").arg(library.with_file_name("deps"));
    rustc
}

fn compile(library: &Path, name: &str, flags: &[&str]) -> Program {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let path = folder.path().join(name);
    run(rustc(library, name, flags).arg("-o").arg(&path)).succeeded();
    Program { path, folder, _dependency: None }
}

/// Builds a crate from the registry, and returns the flags that link it.
pub fn dependency(name: &str, version: &str, features: &[&str]) -> [String; 2] {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{version}"));
    std::fs::create_dir_all(&folder).unwrap();
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n[dependencies]\n\
         {name} = {{ version = '={version}', features = {features:?} }}"
    );
    std::fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    std::fs::write(folder.join("lib.rs"), "").unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--target-dir=target", "--package", name]).current_dir(&folder);
    run(cargo.env("RUSTFLAGS", "-Cembed-bitcode=yes").env("CARGO_PROFILE_DEV_DEBUG", "0"))
        .succeeded();
    let (built, name) = (folder.join("target/debug"), name.replace('-', "_"));
    [
        format!("--extern={name}={}/lib{name}.rlib", built.display()),
        format!("-Ldependency={}/deps", built.display()),
    ]
}
