//! Our own memory is told from the host's, and never endangers it.

use stackspy::{Metric, Profile};
use stackspy_model::{OwnMemory, Recording, Values};
use stackspy_report::ProfileContents;

use crate::host;
use crate::support::running::Running;
use crate::support::{self, alone, assert_has, assert_lacks, run};

fn own_bytes(profile: &Profile) -> u64 {
    match Recording::of(profile).facts.own_memory {
        Some(OwnMemory::Resident(bytes)) => bytes,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_memory_for_many_threads_is_shown_as_ours_and_not_blamed_on_c() {
    let printed = run(&mut host(&["has_2000_threads"], &[("STACKSPY", "live")])).succeeded().stderr;
    assert_has(&printed, "stackspy itself has ");
    assert_lacks(&printed, "track_malloc");
}

#[test]
fn our_own_memory_explains_what_the_heap_does_not() {
    const BLOCKS: u64 = 1 << 20;
    /// glibc's smallest block.
    const BYTES_OF_BLOCK: u64 = 32;
    alone(|| {
        let spy = stackspy::AllocSpy::builder().live(true).start().unwrap();
        let own_and_resident = || {
            let own = own_bytes(spy.snapshot().unwrap().profile());
            stackspy::release_symbols();
            (own, support::anonymous_bytes())
        };
        own_and_resident();
        let before = own_and_resident();
        (0..BLOCKS).for_each(|_| _ = Box::leak(std::hint::black_box(Box::new(0u64))));
        let after = own_and_resident();
        let (own, unexplained) = (after.0 - before.0, after.1 - before.1 - BLOCKS * BYTES_OF_BLOCK);
        assert!(own > 3 << 20 && own.abs_diff(unexplained) < 1 << 20, "{own} and {unexplained}");
    });
}

const ON_SIGNAL: [(&str, &str); 3] =
    [("STACKSPY", "live"), ("STACKSPY_SIGNAL", "USR2"), ("STACKSPY_OUTPUT", "p.json")];

#[test]
fn a_report_that_would_not_fit_is_left_out_and_the_program_lives() {
    let mut service =
        Running::start(&mut host(&["has_65_536_stacks_and_little_address_space"], &ON_SIGNAL));
    service.wait_until(|| service.stderr().contains("ready"));
    service.signal(libc::SIGUSR2);
    service.wait_until(|| service.stderr().contains("no report for now: `ulimit -v`"));
    service.end_with(libc::SIGKILL);
}

#[test]
fn without_room_for_names_a_file_has_addresses_that_the_command_names() {
    let mut service =
        Running::start(&mut host(&["allocates_with_little_address_space"], &ON_SIGNAL));
    service.wait_until(|| service.stderr().contains("ready"));
    service.signal(libc::SIGUSR2);
    service.wait_until(|| service.file("p.json").exists());
    service.end_with(libc::SIGKILL);
    let show = |arguments: &[&str]| {
        let mut command = support::command(support::build::command());
        run(command.arg("show").arg(service.file("p.json")).args(arguments)).succeeded().stdout
    };
    assert_has(&show(&[]), "some frames have no names, since `ulimit -v`");
    let named = show(&["--symbols", env!("CARGO_BIN_EXE_host")]);
    assert_has(&named, "in host::profiled::in_parent");
    assert_has(&named, "profiled.rs:");
    assert_lacks(&named, "no names");
}

#[test]
fn a_long_run_is_written_with_fewer_stacks_and_reported_whole_at_its_end() {
    let variables = [("STACKSPY", "cpu"), ("STACKSPY_EVERY", "1s"), ("STACKSPY_OUTPUT", "p.json")];
    let mut service = Running::start(&mut host(&["computes_in_ever_new_stacks"], &variables));
    let saved = || Some(Recording::of(&Profile::load(service.file("p.json")).ok()?).clone());
    let is_thinned =
        |it: &Recording| it.facts.notes.iter().any(|note| note.contains("light stacks"));
    let thinned = service.wait_for(|| saved().filter(is_thinned));
    service.signal(libc::SIGTERM);
    let whole = service.wait_for(|| saved().filter(|it| !is_thinned(it)));
    service.end_with(libc::SIGTERM);
    assert!(thinned.samples.len() < whole.samples.len());
    let time = |values: &Values| values.get(Metric::Nanoseconds);
    let in_steps = thinned.samples.iter().flat_map(|it| &it.history).map(|(_, values)| values);
    let in_steps = in_steps.chain(thinned.steps().iter().map(|step| &step.lighter_stacks));
    assert!(in_steps.map(time).sum::<u64>() > time(&thinned.totals()) / 10 * 9);
}
