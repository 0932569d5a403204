//! What is left when a program is killed, and when it is started again.

use std::os::unix::process::CommandExt;
use std::path::Path;

use stackspy::{Metric, Profile};

use crate::support::running::Running;
use crate::support::{self, assert_has, run};
use crate::{bytes_of, files_in, host};

const MIB: u64 = 1 << 20;
const LEAVE_ON: [(&str, &str); 5] = [
    ("STACKSPY", "live,cpu"),
    ("STACKSPY_SAMPLE_EVERY", "512KiB"),
    ("STACKSPY_PERIOD", "10ms"),
    ("STACKSPY_OUTPUT", "%k.json"),
    ("STACKSPY_EVERY", "1h"),
];

#[test]
fn a_climb_is_written_long_before_the_timer_and_survives_a_kill() {
    let mut service = Running::start(&mut host(&["climbs_by_100_mib_a_second", "200"], &LEAVE_ON));
    let file = service.file("live.json");
    // The heap climbs while it is read, so its peak may lag behind the bytes allocated.
    let peak = || Profile::load(&file).unwrap().total(Metric::PeakBytes);
    service.wait_until(|| file.exists() && peak() >= 120 * MIB);
    service.end_with(libc::SIGKILL);
    assert!(peak() >= 120 * MIB && bytes_of("::takes_a_mebibyte", &file) >= 119 * MIB);
    assert_has(&Profile::load(&file).unwrap().width(200).to_string(), "profiled.rs:");
}

/// Starts a command to which a folder looks like its cgroup; `None` without the right to mount.
fn start_in_cgroup(folder: &Path, command: &mut std::process::Command) -> Option<Running> {
    // SAFETY: The call takes no pointer.
    if unsafe { libc::geteuid() } != 0 {
        assert!(std::env::var_os("TEST_NEEDS_ROOT").is_none(), "this test needs root");
        return None;
    }
    let folder = std::ffi::CString::new(folder.to_str().unwrap()).unwrap();
    let mount = move || {
        let none = std::ptr::null();
        // SAFETY: The paths are C strings, and the mounts are made in the child's own namespace.
        let is_mounted = unsafe {
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(
                    none,
                    c"/".as_ptr(),
                    none,
                    libc::MS_REC | libc::MS_PRIVATE,
                    none.cast(),
                ) == 0
                && libc::mount(
                    folder.as_ptr(),
                    c"/sys/fs/cgroup".as_ptr(),
                    none,
                    libc::MS_BIND,
                    none.cast(),
                ) == 0
        };
        if is_mounted { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: The closure makes only system calls.
    Some(Running::start(unsafe { command.pre_exec(mount) }))
}

#[test]
fn nearing_the_cgroups_limit_is_written_with_as_many_names_as_there_is_room_for() {
    let cgroup = tempfile::tempdir().unwrap();
    std::fs::create_dir(cgroup.path().join("memory")).unwrap();
    // The figures are given for both versions, since the process may be in either.
    let set = |files: [&str; 2], bytes: u64| {
        files
            .iter()
            .for_each(|file| std::fs::write(cgroup.path().join(file), bytes.to_string()).unwrap());
    };
    let set_used = |bytes| set(["memory.current", "memory/memory.usage_in_bytes"], bytes);
    set(["memory.max", "memory/memory.limit_in_bytes"], 100 * MIB);
    set_used(10 * MIB);
    let mut command = host(&["climbs_by_100_mib_a_second", "4"], &LEAVE_ON);
    let Some(mut service) = start_in_cgroup(cgroup.path(), &mut command) else { return };
    let file = service.file("live.json");
    std::thread::sleep(500 * crate::MS);
    assert!(!file.exists());

    set_used(93 * MIB);
    service.wait_until(|| file.exists());
    let text = Profile::load(&file).unwrap().width(300).to_string();
    assert_has(&text, "some frames have no names, since the cgroup's limit leaves too little");
    let mut show = support::command(support::build::command());
    show.arg("show").arg(&file).args(["--symbols", env!("CARGO_BIN_EXE_host")]);
    assert_has(&run(&mut show).succeeded().stdout, "takes_a_mebibyte");

    set_used(99 * MIB + MIB / 2);
    service.wait_until(|| service.stderr().contains("no report for now: the cgroup's limit"));
    set_used(10 * MIB);
    service.end_with(libc::SIGTERM);
    assert!(bytes_of("::takes_a_mebibyte", &file) > 0);
}

/// Runs a program that writes while it runs, and once at its end.
fn run_in(folder: &Path, program: &str, output: &str) {
    let variables = [("STACKSPY", "live"), ("STACKSPY_EVERY", "1h"), ("STACKSPY_OUTPUT", output)];
    run(host(&[program], &variables).current_dir(folder)).succeeded();
}

#[test]
fn a_new_run_keeps_the_last_runs_file_beside_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let has_block = |name: &str| bytes_of("::after_exec", &folder.path().join(name)) > 0;
    run_in(folder.path(), "keeps_one_block", "p.json");
    run_in(folder.path(), "works_afterwards", "p.json");
    assert_eq!(["previous.p.json", "p.json"].map(has_block), [true, false]);
    run_in(folder.path(), "keeps_one_block", "p.json");
    assert_eq!(files_in(folder.path()), ["p.json", "previous.p.json"]);
    assert_eq!(["previous.p.json", "p.json"].map(has_block), [false, true]);
}

#[test]
fn the_numbered_files_of_two_runs_never_mix() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["p-2.json", "p-10.json", "previous.p-7.json", "p-notes.json"] {
        std::fs::write(folder.path().join(name), name).unwrap();
    }
    run_in(folder.path(), "keeps_one_block", "p-%n.json");
    let expected = ["p-1.json", "p-notes.json", "previous.p-10.json", "previous.p-2.json"];
    assert_eq!(files_in(folder.path()), expected);
}

/// Under a supervisor that has the variable too, restarts belong to one run.
#[test]
fn a_restart_within_one_run_numbers_its_files_apart() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = support::command("sh");
    supervisor.args(["-c", "$0 keeps_one_block; mv p-1.json p-5.json; $0 keeps_one_block; true"]);
    supervisor.arg(env!("CARGO_BIN_EXE_host")).current_dir(&folder);
    run(supervisor.env("STACKSPY", "live").env("STACKSPY_OUTPUT", "p-%n.json")).succeeded();
    assert_eq!(files_in(folder.path()), ["p-1.2.json", "p-5.json"]);
}

#[test]
fn a_name_may_hold_the_program_and_the_time_of_its_start() {
    let now =
        || run(support::command("date").args(["-u", "+host-%Y%m%dT%H%M%SZ-9%%x.json"])).stdout;
    let (folder, before) = (tempfile::tempdir().unwrap(), now());
    run_in(folder.path(), "keeps_one_block", "%e-%t-9%x.json");
    let name = files_in(folder.path()).remove(0);
    assert!((before.trim()..=now().trim()).contains(&name.as_str()), "{name} after {before}");
}

#[test]
fn a_pipe_without_a_reader_costs_one_message_and_one_with_a_reader_gets_the_profile() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("p.json");
    run(support::command("mkfifo").arg(&pipe)).succeeded();
    let variables = [("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", pipe.to_str().unwrap())];
    let profile = || run(&mut host(&["keeps_one_block"], &variables)).succeeded().stderr;
    assert_eq!(profile().matches("nothing reads from that pipe").count(), 1);
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| bytes_of("::after_exec", &pipe));
        assert_has(&profile(), "wrote");
        assert_eq!(reader.join().unwrap(), 500_000);
    });
}
