//! The command runs scripts as `lua` does, and reports however they end.
#![cfg(target_os = "linux")]

mod signals;
#[path = "../../../../tests/support/mod.rs"]
pub mod support;

use std::process::Command;

/// The exit status, stdout and stderr, and the folder that it ran in.
fn run(script: &str, arguments: &str) -> (i32, String, String, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("app")).unwrap();
    std::fs::write(folder.path().join("app/main.lua"), script).unwrap();
    std::fs::write(folder.path().join("app/helper.lua"), "return 'helped'").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_stackspy-lua"));
    let output =
        command.env_clear().current_dir(&folder).args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr, folder)
}

#[test]
fn a_script_gets_its_arguments_and_its_neighbours() {
    let script = "\u{feff}#!/usr/bin/env lua\r\nprint(arg[0], #arg, require('helper'), debug.getinfo(1).currentline, ...)";
    let (status, stdout, stderr, _) = run(script, "app/main.lua --cpu -x");
    assert_eq!((status, stdout.as_str()), (0, "app/main.lua\t2\thelped\t2\t--cpu\t-x\n"));
    assert!(stderr.contains("of CPU time"), "{stderr}");
}

#[test]
fn an_error_gives_a_traceback_and_still_a_report() {
    let (status, _, stderr, _) =
        run("local function fail() error('no luck') end\nfail()", "--trace --alloc app/main.lua");
    assert_eq!(status, 1);
    for part in
        ["stackspy-lua: app/main.lua:1: no luck\nstack traceback:", "2 executions", "allocations"]
    {
        assert!(stderr.contains(part), "{stderr}");
    }
    assert!(!stderr.contains("no symbols"), "{stderr}");
    assert!(run("", "missing.lua").2.contains("cannot open missing.lua"));
}

#[test]
fn os_exit_keeps_its_status_and_reports_the_repetitions_so_far() {
    let script = "runs = (runs or 0) + 1 if runs == 4 then pcall(os.exit, 7) end";
    let (status, _, stderr, folder) = run(script, "--repeat 9 -o out.csv app/main.lua");
    assert_eq!(status, 7, "{stderr}");
    assert_eq!(
        std::fs::read_to_string(folder.path().join("out.csv")).unwrap().lines().count(),
        1 + 3
    );
}

#[test]
fn coverage_is_listed_or_saved() {
    let script = "if arg[1] then\n  print('never')\nend\n";
    assert!(run(script, "--coverage app/main.lua").2.contains("#####     2 |   print('never')"));
    let folder = run(script, "--coverage -o out.lcov app/main.lua").3;
    assert!(
        std::fs::read_to_string(folder.path().join("out.lcov"))
            .unwrap()
            .contains("DA:1,1\nDA:2,0\n")
    );
}

/// A folder with `module.so`, built from this source.
fn c_module(source: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-shared", "-fPIC", "-o", "module.so", "module.c"]);
    assert!(cc.status().unwrap().success());
    folder
}

#[test]
fn a_c_module_finds_luas_functions() {
    let folder = c_module(
        "void lua_pushinteger(void *, long long);
        int luaopen_module(void *state) { lua_pushinteger(state, 42); return 1; }",
    );
    let script = "package.cpath = ... .. '/?.so' print((require 'module'))";
    let (_, stdout, stderr, _) = run(script, &format!("app/main.lua {}", folder.path().display()));
    assert_eq!(stdout, "42\n", "{stderr}");
}

#[cfg(not(feature = "luajit"))]
#[test]
fn warnings_and_the_collector_are_those_of_lua() {
    let script =
        "warn('unseen') warn('@on') warn('in ', 'parts') print(collectgarbage('incremental'))";
    let (_, stdout, stderr, _) = run(script, "app/main.lua");
    assert_eq!(stdout, "generational\n");
    assert!(stderr.starts_with("Lua warning: in parts\nstackspy"), "{stderr}");
}
