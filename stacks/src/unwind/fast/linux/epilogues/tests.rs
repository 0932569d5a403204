//! Reads the rules of glibc's functions from their code, and compares them with its unwind tables.
#![cfg(target_env = "gnu")]

use super::*;
use crate::unwind::fast::linux::eh_frame::{EhFrameReader, function_start};
use crate::unwind::fast::linux::modules;

/// Where a rule has the caller's stack pointer.
fn callers_sp(rule: Rule) -> Option<(bool, i32)> {
    match rule {
        Rule::Call { from_fp, size, .. } => Some((from_fp, size)),
        _ => None,
    }
}

#[test]
fn the_code_of_a_c_library_tells_what_its_tables_do() {
    modules::prepare();
    let library = modules::loaded().into_iter().find(|module| {
        let path = crate::unwind::identities::of(module.index).unwrap().path;
        String::from_utf8_lossy(path).contains("libc.so")
    });
    let (library, mut tables) = (library.unwrap(), EhFrameReader::new());
    // SAFETY: The C library stays loaded.
    let code = unsafe { MachineCode::new(library.code.clone()) };
    let (mut random, [mut right, mut wrong, mut unknown]) = (fastrand::Rng::with_seed(1), [0; 3]);
    for _ in 0..3000 {
        let inside = random.usize(library.code.clone());
        let Some(mut address) = function_start(&library, inside) else { continue };
        let mut step = decode(code.from(address)).unwrap();
        while address + step.0 <= inside {
            address += step.0;
            step = decode(code.from(address)).unwrap();
        }
        let expected = tables.rule(&library, address).and_then(callers_sp);
        let Some(expected) = expected.filter(|_| step.1 != Effect::Padding) else { continue };
        match code.rule(address, Standing::Interrupted).and_then(callers_sp) {
            // A frame of a fixed size may be left by either pointer.
            Some(found) if found.0 != expected.0 => {}
            Some(found) if found == expected => right += 1,
            Some(_) => wrong += 1,
            None => unknown += 1,
        }
    }
    // glibc has functions that never return and that musl lacks, after which a search goes astray.
    assert!(
        right > 1500 && wrong < right / 50 && unknown < right / 10,
        "{right}, {wrong}, {unknown}"
    );
}
