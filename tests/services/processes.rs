//! Each process that does work has a profile of its own, and no other has.

use std::path::Path;

use stackspy::{Metric, Profile};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;

use crate::support::running::Running;
use crate::support::time::{placed, share, weight};
use crate::support::{assert_has, assert_lacks, run};
use crate::{bytes_of, files_in, host};

#[test]
fn each_forked_worker_has_a_heap_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [("STACKSPY", "live"), ("STACKSPY_OUTPUT", "p.json")];
    run(host(&["works_in_forked_children"], &variables).current_dir(&folder)).succeeded();
    let functions = ["::in_parent", "::in_worker", "::in_worker_that_skips_exit_handlers"];
    let bytes = |name: &String| functions.map(|it| bytes_of(it, &folder.path().join(name)));
    let names = files_in(folder.path());
    assert_eq!((names[0].as_str(), bytes(&names[0])), ("p.json", [100_000, 0, 0]));
    let mut of_workers: Vec<_> = names[1..].iter().map(bytes).collect();
    of_workers.sort();
    assert_eq!(of_workers, [[0, 0, 300_000], [0, 200_000, 0]], "{names:?}");
    assert!(names[1].starts_with("p.pid"), "{names:?}");
}

#[test]
fn a_worker_that_never_allocates_is_sampled() {
    for clock in ["cpu", "wall"] {
        let folder = tempfile::tempdir().unwrap();
        let variables = [("STACKSPY", clock), ("STACKSPY_OUTPUT", "%p.json")];
        run(host(&["works_in_forked_children"], &variables).current_dir(&folder)).succeeded();
        let load = |name: String| Profile::load(folder.path().join(name)).unwrap();
        let profiles: Vec<_> = files_in(folder.path()).into_iter().map(load).collect();
        let is_the_workers = |it: &&Profile| share(it, "::computes_in_worker") > 0.9;
        let found: Vec<_> = profiles.iter().filter(is_the_workers).collect();
        assert!(found.len() == 1 && placed(found[0]).as_millis() > 20, "{clock}");
        assert_has(&found[0].to_string(), "stackspy: host (process ");
    }
}

#[test]
fn a_child_that_only_goes_on_to_exec_prints_nothing() {
    for modes in ["alloc", "live", "cpu", "wall"] {
        let outcome = run(&mut host(&["forks_children_that_only_exec"], &[("STACKSPY", modes)]));
        let printed = outcome.succeeded().stderr;
        assert_eq!(printed.matches("stackspy: ").count(), 1, "{printed}");
    }
}

#[test]
fn the_programs_before_and_after_exec_each_keep_their_file() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", "p.json")];
    run(host(&["works_and_then_replaces_itself"], &variables).current_dir(&folder)).succeeded();
    let bytes =
        |name| ["::before_exec", "::after_exec"].map(|it| bytes_of(it, &folder.path().join(name)));
    assert_eq!(["p.json", "p.2.json"].map(bytes), [[400_000, 0], [0, 500_000]]);
}

#[test]
fn a_program_that_tries_many_paths_reports_once_before_them() {
    let outcome = run(&mut host(&["goes_on_after_exec_has_failed"], &[("STACKSPY", "alloc")]));
    let printed = outcome.succeeded().stderr;
    assert_eq!(printed.matches("stackspy: host").count(), 2, "{printed}");
}

#[test]
fn a_daemon_writes_while_it_runs_and_takes_the_server_over() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let port = port.to_string();
    let variables = [
        ("STACKSPY", "live"),
        ("STACKSPY_EVERY", "100ms"),
        ("STACKSPY_OUTPUT", "p.json"),
        ("STACKSPY_SERVE", &port),
    ];
    let launcher = Running::start(&mut host(&["turns_into_a_daemon"], &variables));
    let folder = launcher.file("");
    let is_daemons = |name: &String| name.starts_with("p.pid");
    let file = folder.join(launcher.wait_for(|| files_in(&folder).into_iter().find(is_daemons)));
    launcher.wait_until(|| bytes_of("::in_daemon", &file) > 0);
    assert_eq!(
        [&file, &launcher.file("p.json")].map(|it| bytes_of("::in_parent", it)),
        [0, 100_000]
    );
    let address = launcher.address();
    launcher.wait_until(|| std::net::TcpStream::connect(&address).is_ok());
    assert_has(&crate::server::text(&address, "/heap.txt"), "in_daemon");
    std::fs::write(launcher.file("stop"), "").unwrap();
    launcher.wait_until(|| std::net::TcpStream::connect(&address).is_err());
}

#[test]
fn two_copies_of_stackspy_name_their_modules_and_see_nothing_of_each_other() {
    let library = std::env::current_exe().unwrap().with_file_name("libspied_library.so");
    let arguments = ["works_beside_a_library_that_links_stackspy", library.to_str().unwrap()];
    let folder = tempfile::tempdir().unwrap();
    let variables = [("STACKSPY", "cpu,wall"), ("STACKSPY_OUTPUT", "%k.json")];
    run(host(&arguments, &variables).current_dir(&folder)).succeeded();
    let load = |name: &str| Profile::load(Path::new(folder.path()).join(name)).unwrap();
    let text = |name: &str| load(name).by_thread(true).limit(stackspy::Limit::All).to_string();
    for name in files_in(folder.path()) {
        assert_lacks(&text(&name), "signals blocked");
        assert_lacks(&text(&name), "thread stackspy");
        // One copy waits for its threads to stop while the other still samples, and a busy machine
        // makes that long. A report would compute instead, for hundreds of samples.
        let mut running = Recording::from_profile(load(&name));
        running.samples.retain(|sample| sample.wait.is_none());
        let samples = running.into_profile().metric(Metric::Samples);
        assert!(samples.total(Metric::Samples) > 0 && weight(&samples, "exit") < 10, "{samples}");
    }
    assert_has(&text("cpu.json"), "stackspy: libspied_library.so in host, ");
    assert_has(&text("cpu.2.json"), "stackspy: host, ");
}
