//! Programs that fork, spawn, exec or become daemons.

use std::ffi::{CStr, c_int, c_void};
use std::hint::black_box;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use stackspy::guest::{self, GuestFrame};
use stackspy::probe::{Engine, Node, Probe, ProbeListener, ProbeSlot, Probing};
use stackspy::{Clock, CpuSampler, CpuTracer};

use crate::common::{self, MS, in_child, ok, work};

programs! {
    becomes_a_daemon,
    spawns_children_that_list_what_they_inherit,
    replaces_itself,
    goes_on_after_exec_has_failed,
    passes_many_arguments_to_execl,
    ends_at_once_in_a_handler,
    enters_a_namespace_in_a_child,
    forks_busy_workers_beside_busy_threads,
    samples_in_a_child_forked_from_a_worker,
    forks_while_other_threads_use_probes_and_guests,
    reaches_a_probe_from_its_own_listener,
    exits_when_a_listener_is_dropped,
    exits_when_a_node_is_described,
}

/// Follows the steps of daemon(7).
fn becomes_a_daemon() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    work(20 * MS);
    let status = in_child(|| {
        // SAFETY: The calls take no pointer, and the first child leaves at once.
        unsafe {
            ok(libc::setsid());
            if ok(libc::fork()) != 0 {
                libc::_exit(0);
            }
            libc::umask(0o22);
        }
        work(50 * MS);
        std::fs::write("out", "from the daemon").unwrap();
    });
    drop(writer);
    println!("{status}, {:?}", reader.read(&mut [0]));
}

fn shell_that_lists_what_it_inherits() -> Command {
    // Of the ignored signals, not the highest: glibc takes one of those for itself with a first
    // thread.
    let script =
        "ls /proc/$$/fd; cat /proc/$$/timers; i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done
        exec sed -nE '/^(SigBlk|Threads)/p; s/^SigIgn.*(.{7})$/\\1/p' /proc/self/status";
    let mut shell = Command::new("sh");
    shell.args(["-c", script]);
    shell
}

fn spawns_children_that_list_what_they_inherit() {
    for _ in 0..10 {
        work(5 * MS);
        println!("{}", shell_that_lists_what_it_inherits().status().unwrap());
    }
}

fn replaces_itself() {
    work(20 * MS);
    panic!("{}", shell_that_lists_what_it_inherits().exec());
}

fn goes_on_after_exec_has_failed() {
    work(20 * MS);
    for _ in 0..20 {
        println!("{}", Command::new("/no/such/program").exec());
    }
    common::work_afterwards();
}

/// Some of the arguments go on the stack.
fn passes_many_arguments_to_execl() {
    let [a, b, c, d, e, f, g, h] =
        [c"a", c"b", c"c", c"d", c"e", c"f", c"g", c"h"].map(CStr::as_ptr);
    work(20 * MS);
    // SAFETY: The arguments are C strings, and end in a null pointer.
    unsafe { libc::execlp(c"echo".as_ptr(), a, b, c, d, e, f, g, h, std::ptr::null::<u8>()) };
}

/// `_exit` is allowed in a handler that has interrupted the allocator.
fn ends_at_once_in_a_handler() {
    extern "C" fn end(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: The call takes no pointer.
        unsafe { libc::_exit(8) }
    }
    common::handle(libc::SIGALRM, 0, end);
    // SAFETY: The call takes no pointer.
    unsafe { libc::alarm(1) };
    for size in (2000..100_000).step_by(997).cycle() {
        drop(black_box(Vec::<u8>::with_capacity(size)));
    }
}

/// Only a process with a single thread may do that.
fn enters_a_namespace_in_a_child() {
    in_child(|| {
        drop(black_box(vec![String::from("an argument"); 3]));
        // SAFETY: The call takes no pointer.
        common::show("unshare", unsafe { libc::unshare(libc::CLONE_NEWUSER) });
    });
}

fn forks_busy_workers_beside_busy_threads() {
    std::thread::spawn(|| {
        loop {
            work(MS / 10);
            std::thread::sleep(MS);
        }
    });
    let (allocating, computing) =
        (|| (0..200).for_each(|_| work(MS / 10)), || common::compute(30 * MS));
    println!("{} {}", in_child(allocating), in_child(computing));
}

fn samples_in_a_child_forked_from_a_worker() {
    fn sample() {
        let sampler = CpuSampler::builder().clock(Clock::Wall).start().unwrap();
        common::work_afterwards();
        let rows = sampler.close().histogram();
        println!("{}", rows.iter().any(|row| row.entry().name().ends_with("::work_afterwards")));
    }
    println!("{}", std::thread::spawn(|| in_child(sample)).join().unwrap());
}

fn forks_while_other_threads_use_probes_and_guests() {
    fn use_them() {
        guest::declare_interpreter("no_such_crate::*");
        let _frame = GuestFrame::new("guest", None).enter();
        stackspy::probe!("in every thread");
        black_box(CpuTracer::find(Engine::global()).payloads());
    }
    CpuTracer::find(Engine::global()).set_collecting(true);
    std::thread::spawn(|| {
        loop {
            std::thread::spawn(|| (0..20).for_each(|_| use_them())).join().unwrap();
        }
    });
    println!("{} failed", (0..300).filter(|_| in_child(use_them) != 0).count());
}

fn reaches_a_probe_from_its_own_listener() {
    fn probed() {
        stackspy::probe!("probed");
    }
    struct Listener;
    impl ProbeListener for Listener {
        fn probe_created(&self, _: &Probe) {
            probed();
            println!("told of a probe");
        }
    }
    let _subscription = Engine::global().add_listener(Listener);
    probed();
}

fn exits_when_a_listener_is_dropped() {
    struct Listener;
    impl ProbeListener for Listener {}
    impl Drop for Listener {
        fn drop(&mut self) {
            std::process::exit(4);
        }
    }
    work(20 * MS);
    drop(Engine::global().add_listener(Listener));
}

fn exits_when_a_node_is_described() {
    struct Leaf(ProbeSlot);
    impl Node for Leaf {
        fn probe_slot(&mut self) -> Option<&mut ProbeSlot> {
            Some(&mut self.0)
        }
        fn visit_children(&mut self, _: &mut dyn FnMut(&mut dyn Node)) {}
        fn description(&self) -> String {
            std::process::exit(4)
        }
    }
    work(20 * MS);
    Engine::global().register_prober(|probing: &mut Probing| drop(probing.probe()));
    Engine::global().apply_probers("main", &mut Leaf(ProbeSlot::new()));
}
