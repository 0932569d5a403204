//! Reads the rules of glibc's functions from their code, and compares them with its unwind tables.
#![cfg(target_env = "gnu")]

use super::*;
use crate::unwind::fast::linux::eh_frame::{EhFrameReader, function_start};
use crate::unwind::fast::linux::modules;

/// What a rule of a call says.
#[derive(Clone, Copy)]
struct WayOut {
    from_fp: bool,
    size: i32,
    saved_words: [Option<i32>; 2],
}

impl WayOut {
    fn of(rule: Rule) -> Option<Self> {
        let Rule::Call { from_fp, size, return_address, saved_fp } = rule else { return None };
        Some(Self { from_fp, size, saved_words: [return_address, saved_fp] })
    }

    /// Around a prologue or an epilogue, a word may be both in its register and on the stack.
    fn agrees_with(self, other: Self) -> bool {
        let mut pairs = self.saved_words.into_iter().zip(other.saved_words);
        self.size == other.size && pairs.all(|(one, two)| one.zip(two).is_none() || one == two)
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
        let expected = tables.rule(&library, address).and_then(WayOut::of);
        let Some(expected) = expected.filter(|_| step.1 != Effect::Padding) else { continue };
        match code.rule(address, Standing::Interrupted).and_then(WayOut::of) {
            // A frame of a fixed size may be left by either pointer.
            Some(found) if found.from_fp != expected.from_fp => {}
            Some(found) if found.agrees_with(expected) => right += 1,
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

#[test]
fn a_tail_call_to_a_function_that_saves_the_same_registers_elsewhere_changes_nothing() {
    // pop rbp; jmp to the next; push rbx; push rbp; pop rbp; pop rbx; ret
    #[cfg(target_arch = "x86_64")]
    let bytes = [0x5d, 0xeb, 0x00, 0x53, 0x55, 0x5d, 0x5b, 0xc3];
    // ldp x29, x30, [sp], 16; b to the next; stp x29, x30, [sp, -32]!; ldp x29, x30, [sp], 32; ret
    #[cfg(target_arch = "aarch64")]
    let bytes = [0xa8c1_7bfd_u32, 0x1400_0001, 0xa9be_7bfd, 0xa8c2_7bfd, 0xd65f_03c0]
        .map(u32::to_le_bytes)
        .concat();
    let code = MachineCode { bytes: &bytes, start: 0x1000 };
    let expected =
        Rule::Call { from_fp: false, size: 16, return_address: Some(-8), saved_fp: Some(-16) };
    assert_eq!(code.rule(0x1000, Standing::Interrupted), Some(expected));
}
