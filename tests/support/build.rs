//! Compiles the small programs of `tests/programs` with chosen flags, and loads the C one.

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::run;

fn scratch() -> PathBuf {
    // Next to the profile's folder, so that debug and release tests share it.
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs")
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

/// Builds a package with the bitcode that link-time optimisation needs, and returns its library.
fn build_library(package: &str) -> PathBuf {
    // Apart, since each has other features of the crates that they share.
    let target = scratch().join(package);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--package", package, "--target-dir"]).arg(&target);
    cargo.env("RUSTFLAGS", "-Cembed-bitcode=yes").env("CARGO_PROFILE_DEV_DEBUG", "1");
    assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
    target.join(format!("debug/lib{}.rlib", package.replace('-', "_")))
}

/// A program in a folder of its own.
pub struct Program {
    pub path: PathBuf,
    pub folder: tempfile::TempDir,
}

/// Compiles `tests/programs/NAME.rs`.
pub fn rust(name: &str, flags: &[&str]) -> Program {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    compile(LIBRARY.get_or_init(|| build_library("stackspy")), name, flags)
}

/// The same, with `stackspy-alloc-spy` and none of its features under the name `stackspy`.
pub fn rust_on_alloc_spy(name: &str, flags: &[&str]) -> Program {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    compile(LIBRARY.get_or_init(|| build_library("stackspy-alloc-spy")), name, flags)
}

fn compile(library: &Path, name: &str, flags: &[&str]) -> Program {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let path = folder.path().join(name);
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "-Dwarnings"]).args(flags).arg(source(&format!("{name}.rs")));
    rustc.arg(format!("--extern=stackspy={}", library.display()));
    run(rustc.arg("-L").arg(library.with_file_name("deps")).arg("-o").arg(&path)).succeeded();
    Program { path, folder }
}

/// A shared library whose function `name` calls back from a frame of `padding` bytes.
pub struct Plugin {
    file: Program,
    name: CString,
}

impl Plugin {
    pub fn new(name: &str, padding: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(format!("lib{name}.so"));
        let mut cc = Command::new(std::env::var_os("TEST_CC").unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-O1", "-fomit-frame-pointer", "-Wl,--build-id"]);
        cc.args([format!("-DNAME={name}"), format!("-DPADDING={padding}")]);
        // Embedded, so that the test also runs as a user who cannot read the checkout.
        let source = folder.path().join("plugin.c");
        std::fs::write(&source, include_str!("../programs/plugin.c")).unwrap();
        run(cc.arg(source).arg("-o").arg(&path)).succeeded();
        Self { file: Program { path, folder }, name: CString::new(name).unwrap() }
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Loads the library, has it call `callback`, and unloads it.
    #[inline(never)]
    pub fn load_and_call(&self, callback: extern "C" fn()) {
        let path = CString::new(self.file.path.to_str().unwrap()).unwrap();
        // SAFETY: The library is ours, and its function has this type.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "in {:?}", self.file.folder);
            let function = libc::dlsym(library, self.name.as_ptr());
            std::mem::transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(function)(callback);
            libc::dlclose(library);
        }
    }
}
