//! Gives our threads descriptor tables of their own.

use std::io;

/// Gives this thread a descriptor table of its own, which the threads that it starts share. The
/// numbers 0 to 2 lead nowhere, so that a panic's message reaches no socket or file of ours.
///
/// # Safety
/// No code on this thread may go on to use a descriptor of the old table, nor pass on a new one.
pub unsafe fn leave_hosts_descriptors() -> io::Result<()> {
    // SAFETY: The caller vouches that nothing uses the old descriptors.
    unsafe { take_empty_table() }?;
    for _ in 0..3 {
        // SAFETY: The path is a C string. Such a descriptor can be neither read nor written.
        unsafe { libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC) };
    }
    Ok(())
}

/// # Safety
/// As for [`leave_hosts_descriptors`].
unsafe fn take_empty_table() -> io::Result<()> {
    let (first, last, unshare) = (0usize, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize);
    // SAFETY: Only copies are closed, and the caller vouches that nothing uses them.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, last, unshare) == 0 {
            return Ok(());
        }
        if libc::unshare(libc::CLONE_FILES) != 0 {
            let cause = io::Error::last_os_error();
            return Err(io::Error::other(format!(
                "stackspy's threads get no descriptor table of their own. That takes `close_range`, \
                 from Linux 5.9 on, or `unshare`, which was refused: {cause}"
            )));
        }
        libc::close(0);
        let copies = std::fs::read_dir("/proc/thread-self/fd")?;
        let copies = copies.filter_map(|copy| copy.ok()?.file_name().to_str()?.parse().ok());
        for copy in copies.collect::<Vec<_>>() {
            libc::close(copy);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    #[test]
    fn no_file_of_ours_gets_the_number_of_a_standard_stream() {
        let open_and_print = || {
            // SAFETY: The thread uses only the file that it opens, and the new standard streams.
            unsafe { super::leave_hosts_descriptors() }.unwrap();
            let files = [(); 3].map(|()| tempfile::tempfile().unwrap());
            std::io::stderr().write_all(b"a panic's message").unwrap();
            files.map(|file| (file.as_raw_fd(), file.metadata().unwrap().len()))
        };
        assert_eq!(std::thread::spawn(open_and_print).join().unwrap(), [(3, 0), (4, 0), (5, 0)]);
    }
}
