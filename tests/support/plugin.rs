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
        Self::of(("plugin.c", include_str!("../programs/plugin.c")), name, padding, flags)
    }

    /// Compiles a file, given by its name and text. Sources are embedded, so that the tests also run
    /// as a user who cannot read the checkout.
    pub fn of((file, text): (&str, &str), name: &str, padding: usize, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(format!("lib{name}.so"));
        let source = folder.path().join(file);
        std::fs::write(&source, text).unwrap();
        let mut cc = Command::new(std::env::var_os("TEST_CC").unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-O1", "-fomit-frame-pointer", "-Wl,--build-id"]);
        cc.args([format!("-DNAME={name}"), format!("-DPADDING={padding}")]);
        run(cc.arg(source).args(flags).arg("-o").arg(&path)).succeeded();
        Self { path, folder, name: CString::new(name).unwrap() }
    }

    /// Moves the library to another path.
    pub fn moved_to(self, path: &Path) -> Self {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::rename(&self.path, path).unwrap();
        Self { path: path.to_owned(), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Loads the library, has it call `callback`, and unloads it.
    #[inline(never)]
    pub fn load_and_call(&self, callback: extern "C" fn()) {
        let loaded = self.load(libc::RTLD_NOW);
        // SAFETY: The library is ours, and its function has this type.
        unsafe { loaded.function::<extern "C" fn(extern "C" fn())>()(callback) };
    }

    /// Loads the library until the result is dropped.
    pub fn load(&self, flags: libc::c_int) -> Loaded {
        let path = CString::new(self.path.to_str().unwrap()).unwrap();
        // SAFETY: The library is ours, and both names are C strings.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), flags);
            assert!(!library.is_null(), "in {:?}", self.folder);
            Loaded { library, function: libc::dlsym(library, self.name.as_ptr()) }
        }
    }
}

pub struct Loaded {
    library: *mut c_void,
    function: *mut c_void,
}

impl Loaded {
    /// # Safety
    /// `F` must be the type of the library's function, and be used only while that is loaded.
    pub unsafe fn function<F: Copy>(&self) -> F {
        // SAFETY: The caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.function) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: The handle came from `dlopen`, and is closed once.
        unsafe { libc::dlclose(self.library) };
    }
}
