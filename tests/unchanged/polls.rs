//! The long polls of tokio's tasks are found from outside.

use crate::Scratch;
use crate::support::{self, assert_has, assert_lacks, build};

#[test]
fn only_the_poll_that_keeps_its_worker_is_long_in_any_build() {
    let (scratch, tokio) =
        (Scratch::new(), build::dependency("tokio", "1.55.0", &["rt-multi-thread"]));
    for flags in [&["-g"][..], &["-O", "-Clto=fat", "-Csymbol-mangling-version=v0"]] {
        let program = build::rust("tasks", &[flags, &[&tokio[0], &tokio[1]]].concat());
        let outcome = support::run(scratch.stackspy("run --cpu -o p.json --").arg(&program.path));
        assert_eq!(outcome.succeeded().stdout, "true\ntrue\n");
        let polls = scratch.run("show p.json --view polls").succeeded().stdout;
        assert_has(&polls, "2 of 1,006 took over 10 ms");
        assert_has(&polls, "hashes_password");
        assert_lacks(&polls, "is_meant_to_block");
        let usual = scratch.run("show p.json --limit all").succeeded().stdout;
        assert_has(&usual, "note: 2 polls of futures took over 10 ms");
        assert_lacks(&usual, "poll_task");
    }
}
