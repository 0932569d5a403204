//! Programs that fork, spawn, exec or become daemons.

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
        std::hint::black_box(CpuTracer::find(Engine::global()).payloads());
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
