//! Inlined frames, hints and idioms under the ways in which people build. See also the matrix.

use crate::support::{self, Outcome, assert_has, build};

fn run(program: &str, flags: &[&str]) -> Outcome {
    let program = build::rust(program, flags);
    support::run(&mut support::command(&program.path)).succeeded()
}

/// The call, then the frames up to `outer`, without the crate's name.
fn callers(flags: &[&str]) -> String {
    let printed = run("callers", flags).stdout;
    let lines: Vec<_> = printed.lines().collect();
    let end = lines.iter().position(|line| line.ends_with("::outer")).expect(&printed);
    let frames = lines[1..=end].iter().map(|line| line.rsplit("::").next().unwrap());
    [lines[0]].into_iter().chain(frames).collect::<Vec<_>>().join(", ")
}

const WITH_INLINED: &str =
    "Vec::push, inlined_twice inlined, inlined_once inlined, physical, outer";
const PHYSICAL_ONLY: &str = "Vec::push, physical, outer";

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn inlined_frames_come_in_order_at_each_level_of_debug_info() {
    for optimisation in ["-Copt-level=0", "-Copt-level=3"] {
        assert_eq!(callers(&[optimisation, "-Cdebuginfo=2"]), WITH_INLINED);
        assert_eq!(callers(&[optimisation, "-Cdebuginfo=line-tables-only"]), WITH_INLINED);
        assert_eq!(callers(&[optimisation, "-Cstrip=debuginfo"]), PHYSICAL_ONLY);
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn a_users_crate_named_like_the_librarys_code_is_not_excluded() {
    for name in ["--crate-name=alloc", "--crate-name=test", "--crate-name=slice"] {
        assert_eq!(callers(&[name, "-g"]), WITH_INLINED);
        for mangling in ["-Copt-level=3", "-Csymbol-mangling-version=v0"] {
            assert_eq!(
                callers(&[name, mangling, "-Copt-level=3", "-Cstrip=debuginfo"]),
                PHYSICAL_ONLY
            );
        }
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn a_build_without_lines_gets_one_hint() {
    let report = run("callers", &["-O", "-Cstrip=debuginfo"]).stderr;
    assert_eq!(report.matches("\"limited\"").count(), 1, "{report}");
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn a_stripped_program_gives_module_offset_build_id_and_one_hint() {
    let outcome =
        run("callers", &["-O", "-Cstrip=symbols", "-Clink-arg=-Wl,--build-id=0xc0ffee42"]);
    assert_has(&outcome.stdout, "\ncallers+0x");
    assert_has(&outcome.stderr, "build id c0ffee42");
    assert_eq!(outcome.stderr.matches("strip = false").count(), 1);
}

const IDIOMS: &str = "\
Vec::push u32
vec! u64
vec! i8
format! -
collect i32
Box::new f32
String::clone -
Vec::clone u16
to_string -
to_owned u8
String::push -
Vec::with_capacity char
Rc::new u8
Arc::new i64
VecDeque::push_back bool
BTreeMap::insert (u8, u8)
HashMap::insert (u8, u16)
";

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn idioms_are_headed_in_the_users_words_in_debug_and_release() {
    for flags in [
        &["-g"][..],
        &["-O", "-g"],
        &["-O", "-Cdebuginfo=line-tables-only"],
        &["-O", "-g", "-Csymbol-mangling-version=v0"],
    ] {
        assert_eq!(run("idioms", flags).stdout, IDIOMS, "{flags:?}");
    }
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn without_debug_info_the_calls_that_stay_out_of_line_are_still_named() {
    let printed = run("idioms", &["-O", "-Cstrip=debuginfo"]).stdout;
    let calls: Vec<_> = printed.lines().map(|line| line.split(' ').next().unwrap()).collect();
    let named = [calls[0], calls[3], calls[6], calls[16]];
    assert_eq!(named, ["Vec::push", "format!", "String::clone", "HashMap::insert"]);
}
