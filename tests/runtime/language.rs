//! The example language itself.

use stackspy::probe::Engine;

use crate::mini::{Machine, Program};
use crate::{FIB, options};

/// The result or the error, which must be the same in both tiers.
fn outcome(source: &str) -> String {
    let [interpreted, compiled] = [0, 1].map(|tier| {
        let program = Program::load("t.mini", source, options(&Engine::new(), tier));
        let twice = |mut machine: Machine| (machine.run(), machine.run()).1;
        let result = program.and_then(|program| twice(Machine::new(&program)));
        result.map_or_else(|error| error.to_string(), |value| value.to_string())
    });
    assert_eq!(interpreted, compiled);
    interpreted
}

#[test]
fn programs_compute_the_same_in_both_tiers() {
    assert_eq!(outcome(&format!("{FIB} return fib(15);")), "610");
    assert_eq!(
        outcome("fn twice(x) { return x + x; } return map([1, \"a\"], twice);"),
        "[2, \"aa\"]"
    );
    assert_eq!(
        outcome("let l = []; while len(l) < 3 { push(l, len(l) * 2); } return l[2] - (1 + 2);"),
        "1"
    );
    assert_eq!(
        outcome("\u{feff}# note\r\nif 1 > 2 { return 1; } else { return str(true); }\r\n"),
        "true"
    );
}

#[test]
fn errors_give_their_position() {
    assert_eq!(outcome("let x = 1;\nx = x +;"), "t.mini:2:8: expected a value, found `;`");
    assert_eq!(outcome("fn f() {"), "t.mini:1:9: expected a value, found the end of the file");
    assert_eq!(outcome("return y;"), "t.mini:1:8: there is no `y`");
    assert_eq!(outcome("\n  return 1 / 0;"), "t.mini:2:10: Divide has no result for 1 and 0");
    assert_eq!(outcome("fn f(a) { throw a; } f();"), "t.mini:1:22: `f` takes 1 arguments, not 0");
}

#[test]
fn runaway_depth_is_an_error_and_no_crash() {
    assert_eq!(outcome("fn f() { return f(); } f();"), "t.mini:1:17: calls are nested too deep");
    assert!(outcome(&"(".repeat(100_000)).ends_with("nested more than 64 deep"));
    assert_eq!(
        outcome("let l = []; let n = 0; while n < 100000 { l = [l]; n = n + 1; } return n;"),
        "100000"
    );
}
