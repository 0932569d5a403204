//! The auxiliary vector, on Linux. Runs in the signal handler.

/// A value of the auxiliary vector, which the kernel gave the process at its start; 0 if absent.
pub fn auxiliary(kind: libc::c_ulong) -> usize {
    // SAFETY: Reads a value that the kernel gave the process at its start.
    unsafe { libc::getauxval(kind) as usize }
}
