//! Generates a function that calls its argument.

use std::ops::Range;

/// Sets up a frame, calls its first argument as often as its second says, and returns.
#[cfg(target_arch = "x86_64")]
const CALLER: &[u8] = &[
    0x55, 0x48, 0x89, 0xe5, // push rbp; mov rbp, rsp
    0x57, 0x56, // push rdi; push rsi
    0xff, 0x55, 0xf8, // call [rbp - 8]
    0x48, 0xff, 0x4d, 0xf0, 0x75, 0xf7, // dec qword [rbp - 16]; jnz to the call
    0x48, 0x89, 0xec, 0x5d, 0xc3, // mov rsp, rbp; pop rbp; ret
];
#[cfg(target_arch = "x86_64")]
pub const CALL: Range<usize> = 6..9;

#[cfg(not(target_arch = "x86_64"))]
const CALLER: &[u8] = &[
    0xfd, 0x7b, 0xbf, 0xa9, 0xfd, 0x03, 0x00, 0x91, // stp x29, x30, [sp, -16]!; mov x29, sp
    0xe0, 0x07, 0xbf, 0xa9, // stp x0, x1, [sp, -16]!
    0x00, 0x00, 0x3f, 0xd6, // blr x0
    0xe0, 0x07, 0xc1, 0xa8, // ldp x0, x1, [sp], 16
    0x21, 0x04, 0x00, 0xf1, 0x81, 0xff, 0xff, 0x54, // subs x1, x1, 1; b.ne to the second stp
    0xfd, 0x7b, 0xc1, 0xa8, 0xc0, 0x03, 0x5f, 0xd6, // ldp x29, x30, [sp], 16; ret
];
#[cfg(not(target_arch = "x86_64"))]
pub const CALL: Range<usize> = 12..16;

/// The bytes between the function's stack pointer and its caller's, during the call.
pub const FRAME_BYTES: u32 = 32;

/// A generated function, which is unmapped when dropped.
pub struct Function(*mut u8);

impl Function {
    pub fn generate() -> Self {
        let (none, length) = (std::ptr::null_mut(), CALLER.len());
        let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: The mapping is new, and has room for the code.
        unsafe {
            let start = libc::mmap(none, length, libc::PROT_READ | libc::PROT_WRITE, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            start.cast::<u8>().copy_from(CALLER.as_ptr(), length);
            assert_eq!(libc::mprotect(start, length, libc::PROT_READ | libc::PROT_EXEC), 0);
            Self(start.cast())
        }
    }

    pub fn code(&self) -> &[u8] {
        // SAFETY: The mapping holds these bytes until `self` is dropped.
        unsafe { std::slice::from_raw_parts(self.0, CALLER.len()) }
    }

    #[inline(always)]
    pub fn call(&self, callee: extern "C" fn(), times: usize) {
        // SAFETY: The code has this signature.
        let function: extern "C" fn(extern "C" fn(), usize) =
            unsafe { std::mem::transmute(self.0) };
        function(callee, times.max(1));
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and no call is under way.
        unsafe { libc::munmap(self.0.cast(), CALLER.len()) };
    }
}
