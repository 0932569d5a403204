//! Compiles and loads the C library of `tests/programs`.

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run;

/// A shared library whose function `name` calls back from a frame of `padding` bytes.
pub struct Plugin {
    path: PathBuf,
    folder: tempfile::TempDir,
    name: CString,
}

impl Plugin {
    pub fn new(name: &str, padding: usize) -> Self {
        Self::with_flags(name, padding, &[])
    }

    pub fn with_flags(name: &str, padding: usize, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(format!("lib{name}.so"));
        let mut cc = Command::new(std::env::var_os("TEST_CC").unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-O1", "-fomit-frame-pointer", "-Wl,--build-id"]);
        cc.args([format!("-DNAME={name}"), format!("-DPADDING={padding}")]).args(flags);
        // The source is embedded, so that the test also runs as a user who cannot read the
        // checkout.
        let source = folder.path().join("plugin.c");
        std::fs::write(&source, include_str!("../programs/plugin.c")).unwrap();
        run(cc.arg(source).arg("-o").arg(&path)).succeeded();
        Self { path, folder, name: CString::new(name).unwrap() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Loads the library, has it call `callback`, and unloads it.
    #[inline(never)]
    pub fn load_and_call(&self, callback: extern "C" fn()) {
        let path = CString::new(self.path.to_str().unwrap()).unwrap();
        // SAFETY: The library is ours, and its function has this type.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "in {:?}", self.folder);
            let function = libc::dlsym(library, self.name.as_ptr());
            std::mem::transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(function)(callback);
            libc::dlclose(library);
        }
    }
}
