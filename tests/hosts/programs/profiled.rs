//! Programs whose profiles `tests/services` reads. Each does known work in functions of its own.

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::{MS, in_child, ok};

programs! {
    works_in_forked_children,
    forks_children_that_only_exec,
    works_and_then_replaces_itself,
    keeps_one_block,
    turns_into_a_daemon,
    climbs_by_100_mib_a_second,
    has_2000_threads,
    has_65_536_stacks_and_little_address_space,
    allocates_with_little_address_space,
    computes_in_ever_new_stacks,
}

macro_rules! allocating_functions {
    ($($name:ident: $bytes:expr;)*) => {$(
        #[inline(never)]
        fn $name() {
            black_box(vec![1u8; $bytes]).leak();
        }
    )*};
}

allocating_functions! {
    in_parent: 100_000;
    in_worker: 200_000;
    in_worker_that_skips_exit_handlers: 300_000;
    before_exec: 400_000;
    after_exec: 500_000;
    in_daemon: 1000;
    takes_a_mebibyte: 1 << 20;
}

/// Never allocates, and calls no library.
#[inline(never)]
fn computes_in_worker() {
    let mut step = 0u32;
    while black_box(step) < if cfg!(debug_assertions) { 100_000_000 } else { 400_000_000 } {
        step += 1;
    }
}

fn works_in_forked_children() {
    in_parent();
    in_child(in_worker);
    in_child(computes_in_worker);
    in_child(|| {
        in_worker_that_skips_exit_handlers();
        // SAFETY: The call takes no pointer.
        unsafe { libc::_exit(0) }
    });
}

fn forks_children_that_only_exec() {
    for program in ["true", "/no/such/program"].repeat(10) {
        let mut command = Command::new(program);
        let prepare = || {
            drop(black_box(vec![String::from("a variable"); 100]));
            Ok(())
        };
        // SAFETY: glibc's allocator works in a child.
        drop(unsafe { command.pre_exec(prepare) }.status());
    }
}

fn works_and_then_replaces_itself() {
    before_exec();
    panic!("{}", Command::new(std::env::current_exe().unwrap()).arg("keeps_one_block").exec());
}

fn keeps_one_block() {
    after_exec();
}

/// The daemon runs for a minute, or for as long as its folder has no file `stop`.
fn turns_into_a_daemon() {
    in_parent();
    // SAFETY: The call takes no pointer.
    ok(unsafe { libc::daemon(1, 1) });
    for _ in (0..6000).take_while(|_| !std::path::Path::new("stop").exists()) {
        in_daemon();
        std::thread::sleep(10 * MS);
    }
}

/// Climbs for as many MiB as the second argument says, and then waits to be killed.
fn climbs_by_100_mib_a_second() {
    for _ in 0..std::env::args().nth(2).unwrap().parse().unwrap() {
        takes_a_mebibyte();
        std::thread::sleep(10 * MS);
    }
    std::thread::sleep(200_000 * MS);
}

fn has_2000_threads() {
    crate::common::start_idle_threads(2000);
}

#[inline(never)]
fn branch(path: u32, levels: u32) {
    match levels {
        0 => drop(black_box(Box::new(0u8))),
        _ if path & 1 == 0 => black_box(branch as fn(_, _))(path.rotate_right(1), levels - 1),
        _ => branch(path.rotate_right(1), levels - 1),
    }
    black_box(());
}

fn has_65_536_stacks_and_little_address_space() {
    (0..1 << 16).for_each(|path| branch(path, 16));
    super::limits::leave_address_space(40 << 10);
    eprintln!("ready");
    std::thread::sleep(200_000 * MS);
}

fn computes_in_ever_new_stacks() {
    for path in (0..).step_by(77) {
        branch(path, 200);
    }
}

fn allocates_with_little_address_space() {
    in_parent();
    super::limits::leave_address_space(24 << 10);
    eprintln!("ready");
    std::thread::sleep(200_000 * MS);
}
