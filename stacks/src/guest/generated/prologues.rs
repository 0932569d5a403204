//! Finds the instructions at which a function that keeps a frame pointer has not set it up.
//!
//! Bytes are matched without decoding. A match inside another instruction does no harm, since only
//! the address of an interrupted instruction is looked up here.

use super::unwinding::Unwinding;

/// The rule where the frame record is on the stack, and the frame pointer is still the caller's.
const RECORD_ONLY: Unwinding = Unwinding::FixedSize(16);

/// The instructions at which the frame pointer is not set up, by rising offset, each with its rule.
pub(super) fn find(code: &[u8]) -> Vec<(usize, Unwinding)> {
    if cfg!(target_arch = "aarch64") { in_aarch64(code) } else { in_x86_64(code) }
}

fn in_x86_64(code: &[u8]) -> Vec<(usize, Unwinding)> {
    const PUSH_RBP: u8 = 0x55;
    const POP_RBP: u8 = 0x5d;
    const LEAVE: u8 = 0xc9;
    let mut found = Vec::new();
    for at in (0..code.len()).filter(|&at| matches!(code[at], PUSH_RBP | POP_RBP | LEAVE)) {
        match code.split_at(at) {
            // `push rbp` is followed by `mov rbp, rsp`, in either encoding.
            (_, [PUSH_RBP, 0x48, 0x89, 0xe5, ..] | [PUSH_RBP, 0x48, 0x8b, 0xec, ..]) => {
                found.extend([(at, Unwinding::NoFrame), (at + 1, RECORD_ONLY)]);
            }
            // `pop rbp` or `leave` is followed by `ret`. Or `pop rbp` follows `mov rsp, rbp`, as it
            // does before a tail call's jump.
            (_, [POP_RBP | LEAVE, 0xc2 | 0xc3, ..]) | ([.., 0x48, 0x89, 0xec], [POP_RBP, ..]) => {
                found.push((at + 1, Unwinding::NoFrame));
            }
            _ => {}
        }
    }
    found
}

fn in_aarch64(code: &[u8]) -> Vec<(usize, Unwinding)> {
    /// `stp x29, x30, [sp, #-16]!` and `ldp x29, x30, [sp], #16`.
    const PUSH_RECORD: u32 = 0xa9bf_7bfd;
    const POP_RECORD: u32 = 0xa8c1_7bfd;
    let instruction = |at: usize| Some(u32::from_le_bytes(*code.get(at..)?.first_chunk()?));
    // Hint instructions sign and check the return address, and mark the target of a branch.
    let is_hint = |at| instruction(at).is_some_and(|word| word & 0xffff_f01f == 0xd503_201f);
    let mut found = Vec::new();
    for at in (0..code.len()).step_by(4) {
        match instruction(at) {
            Some(PUSH_RECORD) => {
                let hint = at.checked_sub(4).filter(|&before| is_hint(before));
                found.extend(hint.map(|hint| (hint, Unwinding::NoFrame)));
                found.extend([(at, Unwinding::NoFrame), (at + 4, RECORD_ONLY)]);
            }
            Some(POP_RECORD) => {
                found.push((at + 4, Unwinding::NoFrame));
                found.extend(is_hint(at + 4).then_some((at + 8, Unwinding::NoFrame)));
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::Unwinding::NoFrame;
    use super::*;

    #[test]
    fn a_frame_is_missing_before_its_prologue_ends_and_after_its_epilogue() {
        // push rbp; mov rbp, rsp; pop rbp; ret; mov rsp, rbp; pop rbp; jmp rax
        let code = [0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3, 0x48, 0x89, 0xec, 0x5d, 0xff, 0xe0];
        assert_eq!(in_x86_64(&code), [(0, NoFrame), (1, RECORD_ONLY), (5, NoFrame), (10, NoFrame)]);

        // paciasp; stp; mov x29, sp; ldp; autiasp; ret
        let code = [0xd503233f, 0xa9bf7bfd, 0x910003fd, 0xa8c17bfd, 0xd50323bf, 0xd65f03c0];
        let found = in_aarch64(code.map(u32::to_le_bytes).as_flattened());
        let expected = [(0, NoFrame), (4, NoFrame), (8, RECORD_ONLY), (16, NoFrame), (20, NoFrame)];
        assert_eq!(found, expected);
    }
}
