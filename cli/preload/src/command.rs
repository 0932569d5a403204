//! The way to the command. [`warn`] runs in the signal handler.

use std::ffi::CStr;
use std::io;
use std::sync::OnceLock;
use std::time::SystemTime;

use stackspy_process::os::KeepErrno;
use stackspy_process::{program_path, startup, without_cargos_hash};
use stackspy_run::forked;
use stackspy_run::handover::{Address, Connection, Greeting, Image, Purpose};

static ADDRESS: OnceLock<Address> = OnceLock::new();
static IMAGE: OnceLock<Image> = OnceLock::new();

/// Notes where the command listens, and which program this is.
pub(crate) fn prepare(address: Address) {
    ADDRESS.get_or_init(|| address);
    // SAFETY: The kernel gives every program the path that it was started by, as a C string.
    let started_by = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    let started_by = started_by.to_string_lossy();
    IMAGE.get_or_init(|| Image {
        name: without_cargos_hash(started_by.rsplit('/').next().unwrap_or_default()).to_owned(),
        path: program_path().unwrap_or_default().to_string_lossy().into_owned(),
        started: startup::time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
    });
}

/// This program, once [`prepare`] has run.
pub(crate) fn image() -> Option<&'static Image> {
    IMAGE.get()
}

/// The command's address, unless a seccomp filter may kill the program for using it.
fn address() -> Option<&'static Address> {
    ADDRESS.get().filter(|_| !forked::has_confined_itself())
}

/// Opens a connection, and says what it is for.
pub(crate) fn open(purpose: Purpose) -> io::Result<Connection> {
    let (address, image) = address().zip(image()).ok_or(io::ErrorKind::PermissionDenied)?;
    let mut connection = Connection::new(address.connect()?);
    connection.send(&Greeting { image: image.clone(), purpose }).map(|()| connection)
}

/// Gives the command text for its standard error. Once the command has gone, nobody reads that.
pub(crate) fn warn(text: &[u8]) {
    let _errno = KeepErrno::now();
    if let Some(address) = address() {
        let _ = Connection::warn(address, text);
    }
}
