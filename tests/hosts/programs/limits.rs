//! Programs that confine themselves, or meet a limit.

use std::ffi::c_long;
use std::hint::black_box;
use std::os::unix::process::CommandExt;

use crate::common::{self, MS, ok, set_limit, work};

programs! {
    starts_under_a_filter_that_kills,
    works_afterwards,
    puts_such_a_filter_on_all_its_threads,
    exits_with_no_address_space_left,
    runs_with_no_address_space_left,
    runs_out_of_address_space_again_and_again,
    exits_with_a_limit_on_file_sizes,
    exits_with_no_descriptor_left,
    may_not_set_the_time_of_a_file,
    starts_as_in_docker_on_an_old_kernel,
    confines_a_child,
    allows_itself_no_pending_signals,
    gives_up_its_privileges,
    clears_its_environment_and_changes_its_folder,
}

/// Kills the process for these calls, as systemd's `@system-service` and `~@resources` do.
fn forbid(calls: &[c_long], flags: libc::c_ulong) {
    filter(calls, libc::SECCOMP_RET_KILL_PROCESS, flags);
}

fn refuse(calls: &[c_long]) {
    filter(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, libc::SECCOMP_FILTER_FLAG_TSYNC);
}

fn filter(calls: &[c_long], action: u32, flags: libc::c_ulong) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        filter.push(step(libc::BPF_RET, 0, action));
    }
    filter.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: The program is valid, and only restricts this process.
    unsafe {
        ok(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize));
        ok(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program));
    }
}

const UNUSUAL_CALLS: [c_long; 5] = [
    libc::SYS_get_robust_list,
    libc::SYS_perf_event_open,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_sched_setattr,
];

fn starts_under_a_filter_that_kills() {
    forbid(&UNUSUAL_CALLS, 0);
    start_again();
}

fn starts_as_in_docker_on_an_old_kernel() {
    refuse(&[libc::SYS_close_range, libc::SYS_unshare]);
    start_again();
}

fn may_not_set_the_time_of_a_file() {
    refuse(&[libc::SYS_utimensat]);
    work(20 * MS);
}

/// A privilege-separated worker may start no thread.
fn confines_a_child() {
    let confined = || {
        forbid(&[libc::SYS_clone, libc::SYS_clone3], 0);
        work(50 * MS);
    };
    println!("{}", common::in_child(confined));
}

fn start_again() {
    let this = std::env::current_exe().unwrap();
    panic!("{}", std::process::Command::new(this).arg("works_afterwards").exec());
}

fn works_afterwards() {
    let thread = std::thread::Builder::new().name("longer than the kernel keeps".to_owned());
    thread.spawn(common::work_afterwards).unwrap().join().unwrap();
}

fn puts_such_a_filter_on_all_its_threads() {
    work(50 * MS);
    forbid(&UNUSUAL_CALLS, libc::SECCOMP_FILTER_FLAG_TSYNC);
    works_afterwards();
}

fn address_space() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').next().unwrap().parse::<u64>().unwrap() * 4096
}

pub fn leave_address_space(kibibytes: u64) {
    set_limit(libc::RLIMIT_AS, address_space() + kibibytes * 1024);
}

/// Some reports begin with room, and then have none.
fn runs_out_of_address_space_again_and_again() {
    let limit_for_a_moment = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: The pointer is to a valid value.
        ok(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) });
        std::thread::sleep(2 * MS);
    };
    work(50 * MS);
    for _ in 0..200 {
        limit_for_a_moment(address_space());
        limit_for_a_moment(libc::RLIM_INFINITY);
    }
}

/// The second argument is the KiB that are left.
fn exits_with_no_address_space_left() {
    work(50 * MS);
    leave_address_space(std::env::args().nth(2).unwrap().parse().unwrap());
    std::process::exit(3);
}

fn runs_with_no_address_space_left() {
    leave_address_space(0);
    std::thread::sleep(1000 * MS);
}

fn exits_with_a_limit_on_file_sizes() {
    work(50 * MS);
    set_limit(libc::RLIMIT_FSIZE, 300);
    std::process::exit(3);
}

fn exits_with_no_descriptor_left() {
    work(50 * MS);
    set_limit(libc::RLIMIT_NOFILE, 3);
    work(50 * MS);
    std::process::exit(3);
}

fn allows_itself_no_pending_signals() {
    set_limit(libc::RLIMIT_SIGPENDING, 0);
    works_afterwards();
}

fn gives_up_its_privileges() {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: The calls take no pointer. The first fails without privileges, and the second then
    // has the same effect on `/proc`.
    unsafe {
        libc::setuid(NOBODY);
        ok(libc::prctl(libc::PR_SET_DUMPABLE, 0usize));
    }
    std::thread::sleep(100 * MS);
    works_afterwards();
}

fn clears_its_environment_and_changes_its_folder() {
    // SAFETY: No other thread of the program reads the environment.
    ok(unsafe { libc::clearenv() });
    std::fs::create_dir("gone").unwrap();
    std::env::set_current_dir("gone").unwrap();
    std::fs::remove_dir("../gone").unwrap();
    common::work_afterwards();
    println!("{}", black_box(std::env::vars_os()).count());
}
