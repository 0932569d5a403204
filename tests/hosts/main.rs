//! No instrument changes what a program prints, writes or exits with. The programs are in
//! `programs`.
#![cfg(all(target_os = "linux", target_arch = "x86_64", not(feature = "__portable")))]

#[path = "../support/mod.rs"]
pub mod support;

mod case;

use case::Instrument::{Alloc, Cpu, Everything, Holders, Live, Service, Wall};
use case::{Case, PRINTING, SAMPLERS};

/// Each line is a test of the program of that name.
macro_rules! cases {
    ($($program:ident $(.$method:ident($($argument:expr),*))*;)*) => {$(
        #[test]
        fn $program() {
            Case::new(stringify!($program))$(.$method($($argument),*))*.check();
        }
    )*};
}

/// A static program has no loader, through which stackspy would learn of `exec` and `_exit`.
const IS_STATIC: bool = cfg!(target_feature = "crt-static");
const ANY_REPORT: &str = "stackspy: host, all threads";

mod signals {
    use super::*;

    cases! {
        resets_every_signal.stays_sampled();
        ignores_every_signal.stays_sampled();
        takes_sigurg_for_itself.stays_sampled();
        gets_each_of_many_resizes.stays_sampled();
        calls_the_handler_that_it_replaced.stays_sampled();
        calls_that_handler_with_one_argument.stays_sampled();
        puts_the_old_handler_back.stays_sampled();
        handles_a_signal_once.stays_sampled();
        gets_urgent_data_from_a_socket.stays_sampled();
        installs_ever_new_handlers.reports(SAMPLERS, "sampling stopped early");
        reports_its_own_crash.ends_without_warning().dies_of(libc::SIGTRAP);
        waits_for_any_signal.reports(SAMPLERS, "with signals blocked");
        profiles_itself_with_sigprof.stays_sampled();
        has_an_alarm_end_a_read;
        reports_an_abort_of_a_worker_during_exit.ends_without_warning().exits_with(9);
        dies_of_sigpipe.ends_without_warning().dies_of(libc::SIGPIPE);
        is_stopped_and_continued.stays_sampled();
    }
}

mod endings {
    use super::*;

    cases! {
        dies_of_sigterm.dies_of(libc::SIGTERM).reports(PRINTING, ANY_REPORT);
        dies_of_sigint_that_it_raises.dies_of(libc::SIGINT).reports(PRINTING, ANY_REPORT);
        dies_of_sighup_amid_allocations
            .dies_of(libc::SIGHUP).reports(PRINTING, ANY_REPORT).repeated(Live, 50);
        dies_of_a_signal_that_comes_twice
            .dies_of(libc::SIGTERM).reports(PRINTING, ANY_REPORT).repeated(Everything, 30);
        dies_of_a_signal_while_it_holds_stderr.dies_of(libc::SIGTERM).reports(PRINTING, ANY_REPORT);
        dies_of_a_signal_on_a_small_thread.dies_of(libc::SIGTERM).reports(PRINTING, ANY_REPORT);
        lives_through_an_ignored_sighup.after("trap '' HUP").stays_sampled();
        shuts_down_in_a_handler_that_calls_the_old_one.prints("shut down").stays_sampled();
        has_a_child_that_dies_of_sigterm.prints("15").stays_sampled();
        finds_the_default_and_puts_it_back
            .prints("0 0").dies_of(libc::SIGTERM).reports(PRINTING, ANY_REPORT);
        fails_to_allocate.dies_of(libc::SIGABRT).reports(&[Alloc, Live], ANY_REPORT);
        recovers_from_a_failed_allocation.prints("true").stays_sampled();
    }
}

mod descriptors {
    use super::*;

    cases! {
        closes_all_descriptors_and_writes_a_file.stays_sampled();
        reads_a_closed_stdin.after("exec <&-").reports(PRINTING, ANY_REPORT);
        prints_to_a_closed_stdout.after("exec >&-").reports(PRINTING, ANY_REPORT);
        closes_stderr_and_opens_a_file;
        opens_files_until_none_is_left.after("ulimit -n 64").stays_sampled();
        gets_the_lowest_number_each_time;
        writes_through_every_high_number.stays_sampled();
        sees_a_pipe_end_and_a_lock_go;
    }
}

mod waits {
    use super::*;

    cases! {
        times_out_on_a_socket.reports(&[Wall], "times_out_on_a_socket");
        makes_calls_that_never_restart.reports(&[Wall], if cfg!(target_env = "musl") { "epoll_pwait" } else { "epoll_wait" });
        alternates_short_work_and_short_waits;
        waits_in_io_uring;
        works_beside_a_thousand_idle_threads.stays_sampled();
        passes_messages_between_threads;
        waits_beside_a_runtime_that_polls;
        times_out_beside_a_runtime_with_a_callback;
    }
}

mod threads {
    use super::*;

    cases! {
        exits_from_a_worker_while_main_is_busy
            .exits_with(7).reports(PRINTING, ANY_REPORT).repeated(Cpu, 1000);
        returns_from_main_while_workers_are_busy.reports(PRINTING, ANY_REPORT).repeated(Wall, 100);
        ends_main_before_its_last_worker.reports(PRINTING, "computes_afterwards");
        ends_main_without_its_destructors.ends_without_warning().prints("the worker is done");
        ends_its_only_thread_with_a_code.ends_without_warning().exits_with(5);
        lets_detached_named_threads_end.repeated(Alloc, 20);
        first_allocates_in_a_key_destructor.prints("20 allocations");
        keeps_a_sampler_in_a_thread_local.reports(SAMPLERS, "until the thread ends");
        starts_thousands_of_short_threads;
        changes_its_user_while_others_run.repeated(Everything, 5);
    }
}

mod stacks {
    use super::*;

    cases! {
        first_allocates_on_small_threads;
        allocates_late_on_the_smallest_thread;
        passes_a_budget_on_a_small_thread;
        exits_on_a_small_thread.exits_with(5).reports(PRINTING, ANY_REPORT);
        exits_in_a_handler_on_the_alternate_stack
            .exits_with(6).reports(PRINTING, ANY_REPORT).repeated(Everything, 20);
        works_in_a_handler_on_the_alternate_stack;
        overflows_its_stack.ends_without_warning()
            .dies_of(libc::SIGABRT).reports(PRINTING, "has overflowed its stack");
        works_and_waits_on_stacks_that_it_unmaps;
        runs_a_coroutine_in_a_vector.after("ulimit -s unlimited").prints("0 bytes");
        frees_the_stack_of_a_coroutine.after("ulimit -s unlimited");
    }
}

mod processes {
    use super::*;

    cases! {
        becomes_a_daemon;
        spawns_children_that_list_what_they_inherit.has_child_that_counts_threads();
        replaces_itself.has_child_that_counts_threads().ends_without_warning()
            .reports(if IS_STATIC { &[] } else { PRINTING }, ANY_REPORT).repeated(Everything, 50);
        goes_on_after_exec_has_failed.stays_sampled();
        passes_many_arguments_to_execl.ends_without_warning().prints("b c d e f g h");
        ends_at_once_in_a_handler
            .ends_without_warning().exits_with(8)
            .reports(if IS_STATIC { &[] } else { &[Cpu] }, "a signal handler called _exit");
        enters_a_namespace_in_a_child.prints("unshare");
        forks_busy_workers_beside_busy_threads.prints("0 0").repeated(Everything, 10);
        samples_in_a_child_forked_from_a_worker.prints("true");
        forks_while_other_threads_use_probes_and_guests.prints("0 failed");
        reaches_a_probe_from_its_own_listener.prints("told of a probe");
        exits_when_a_listener_is_dropped.exits_with(4).reports(PRINTING, ANY_REPORT);
        exits_when_a_node_is_described.exits_with(4).reports(PRINTING, ANY_REPORT);
    }
}

mod limits {
    use super::*;

    cases! {
        starts_under_a_filter_that_kills.ends_without_warning()
            .stays_sampled().reports(&[Cpu], "a seccomp filter");
        puts_such_a_filter_on_all_its_threads.stays_sampled();
        exits_with_a_limit_on_file_sizes.exits_with(3).reports(&[Everything], "File too large");
        may_not_set_the_time_of_a_file.reports(&[Everything, Service], "wrote");
        starts_as_in_docker_on_an_old_kernel.stays_sampled().reports(&[Service], "from Linux 5.9 on");
        confines_a_child.prints("0");
        runs_with_no_address_space_left.reports(&[Service], "no report for now");
        runs_out_of_address_space_again_and_again;
        exits_with_no_descriptor_left.exits_with(3).reports(PRINTING, ANY_REPORT);
        allows_itself_no_pending_signals.reports(&[case::Instrument::CpuTimers], "got no timer");
        gives_up_its_privileges.stays_sampled().reports(&[Wall], "PR_SET_DUMPABLE");
        clears_its_environment_and_changes_its_folder.stays_sampled();
    }

    /// With ever more address space left, the report fails at ever later steps.
    #[test]
    fn exits_with_no_address_space_left() {
        for kibibytes in [0, 500, 2200, 2600, 4000, 9000, 30_000, 90_000] {
            let case = Case::new("exits_with_no_address_space_left").with(kibibytes.to_string());
            case.exits_with(3).reports(PRINTING, "stackspy: ").check();
        }
    }
}

mod scans {
    use super::*;

    cases! {
        maps_and_unmaps_while_its_heap_peaks.reports(&[Holders], "Holders in host, at").repeated(Holders, 20);
        watches_for_children_while_its_heap_peaks.reports(&[Holders], "Holders in host, at");
        has_blocks_that_cannot_be_read_or_copied.reports(&[Holders], "Holders in host, at");
        peaks_with_little_address_space_left.reports(&[Holders], "not scanned for its holders: `ulimit -v`");
    }
}

#[cfg(not(target_feature = "crt-static"))]
mod libraries {
    use std::path::Path;
    use std::process::Command;

    use super::support::plugin::Plugin;
    use super::*;

    #[test]
    fn unloads_a_library_that_used_stackspy() {
        let library = std::env::current_exe().unwrap().with_file_name("libspied_library.so");
        Case::new("unloads_a_library_that_used_stackspy").with(library).stays_sampled().check();
    }

    #[test]
    fn waits_in_a_library_that_it_keeps_unloading() {
        let plugin = Plugin::new("plugin", 64);
        let case = Case::new("waits_in_a_library_that_it_keeps_unloading").with(plugin.path());
        case.repeated(Everything, 5).check();
    }

    #[test]
    fn forks_children_that_load_a_library() {
        let plugin = Plugin::new("plugin", 64);
        Case::new("forks_children_that_load_a_library")
            .with(plugin.path())
            .prints("0 failed")
            .check();
    }

    cases! {
        measures_in_a_child_while_the_loader_is_locked.prints("named: true\n0");
    }

    #[test]
    fn loads_a_go_library() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("libgo_library.so");
        let mut go = Command::new("go");
        go.args(["build", "-buildmode=c-shared", "-o"]).arg(&library);
        support::run(go.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("hosts/go_library.go")))
            .succeeded();
        Case::new("loads_a_go_library").with(library).stays_sampled().repeated(Cpu, 20).check();
    }
}
