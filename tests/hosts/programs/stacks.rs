//! Programs that run on small, foreign or exhausted stacks.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr;

use stackspy::Budget;

use crate::common::{self, MS, handle, raise, work};

programs! {
    first_allocates_on_small_threads,
        allocates_late_on_the_smallest_thread,
    passes_a_budget_on_a_small_thread,
    exits_on_a_small_thread,
    exits_in_a_handler_on_the_alternate_stack,
    works_in_a_handler_on_the_alternate_stack,
    overflows_its_stack,
    works_and_waits_on_stacks_that_it_unmaps,
    runs_a_coroutine_in_a_vector,
    frees_the_stack_of_a_coroutine,
}

fn on_thread_of(kibibytes: usize, work: fn()) {
    std::thread::Builder::new().stack_size(kibibytes << 10).spawn(work).unwrap().join().unwrap();
}

fn first_allocates_on_small_threads() {
    extern "C" fn foreign(_: *mut c_void) -> *mut c_void {
        work(20 * MS);
        ptr::null_mut()
    }
    common::on_foreign_thread(24 << 10, foreign);
    (16..48).step_by(4).for_each(|size| on_thread_of(size, || work(5 * MS)));
}

/// After its first 10,000 allocations, a scope captures stacks in another way.
fn allocates_late_on_the_smallest_thread() {
    #[inline(never)]
    fn allocate() {
        black_box(vec![1u8; 10]).reserve(100);
    }
    fn allocate_with_6_kib_left() {
        let local = black_box(0u8);
        if (&raw const local).addr() - stack_start() > 6 << 10 {
            allocate_with_6_kib_left();
        } else {
            allocate();
        }
        black_box(&local);
    }
    (0..20_000).for_each(|number| drop(black_box(Box::new(number))));
    on_thread_of(16, allocate_with_6_kib_left);
}

/// The lowest address of this thread's stack.
fn stack_start() -> usize {
    static START: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    // SAFETY: The attributes are filled before they are read.
    *START.get_or_init(|| unsafe {
        let (mut attributes, mut start, mut size) = (std::mem::zeroed(), ptr::null_mut(), 0);
        libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
        libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        start.addr()
    })
}

fn passes_a_budget_on_a_small_thread() {
    on_thread_of(32, || drop(Budget::new().max_allocations(1).check(|| black_box(Box::new(1)))));
}

fn exits_on_a_small_thread() {
    on_thread_of(24, || {
        work(20 * MS);
        std::process::exit(5);
    });
}

fn exits_in_a_handler_on_the_alternate_stack() {
    extern "C" fn exit(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: The signal is raised at a point where no lock is held.
        unsafe { libc::exit(6) }
    }
    handle(libc::SIGUSR1, libc::SA_ONSTACK, exit);
    // A thread's alternate stack is the small one that the standard library makes.
    on_thread_of(1024, || {
        work(100 * MS);
        raise(libc::SIGUSR1);
    });
}

fn works_in_a_handler_on_the_alternate_stack() {
    extern "C" fn compute(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        let buffer = [0u8; 2000];
        common::compute(50 * MS);
        black_box(&buffer);
    }
    handle(libc::SIGUSR1, libc::SA_ONSTACK, compute);
    on_thread_of(1024, || {
        work(100 * MS);
        raise(libc::SIGUSR1);
    });
}

fn overflows_its_stack() {
    fn descend(depth: u64) -> u64 {
        let block = black_box(Box::new(depth));
        if depth == u64::MAX { 0 } else { descend(depth + 1) + *block }
    }
    on_thread_of(256, || println!("{}", descend(0)));
}

fn works_and_waits_on_stacks_that_it_unmaps() {
    const BYTES: usize = 64 << 10;
    extern "C" fn coroutine() {
        work(MS / 5);
        std::thread::sleep(MS / 5);
    }
    for _ in 0..500 {
        // SAFETY: The stack is mapped while the coroutine runs, which returns to `caller`.
        unsafe {
            let (access, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
            let stack = libc::mmap(ptr::null_mut(), BYTES, access, kind, -1, 0);
            run_on(std::slice::from_raw_parts_mut(stack.cast(), BYTES), coroutine);
            libc::munmap(stack, BYTES);
        }
    }
}

/// musl has no `makecontext`.
#[cfg(target_env = "musl")]
fn run_on(stack: &mut [u8], coroutine: extern "C" fn()) {
    /// Like `makecontext`, it tells unwinders that the new stack has no further frames.
    #[unsafe(naked)]
    unsafe extern "C" fn switch(_top: usize, _coroutine: extern "C" fn()) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "push r12",
            "mov r12, rsp",
            "lea rsp, [rdi - 16]",
            "call rsi",
            "mov rsp, r12",
            "pop r12",
            "ret",
            ".cfi_endproc",
        );
    }
    // SAFETY: The stack is borrowed while the coroutine runs, and its top is aligned.
    unsafe { switch(stack.as_mut_ptr_range().end.expose_provenance() & !15, coroutine) };
}

#[cfg(not(target_env = "musl"))]
fn run_on(stack: &mut [u8], coroutine: extern "C" fn()) {
    // SAFETY: The stack is borrowed while the coroutine runs, which returns to `caller`.
    unsafe {
        let [mut caller, mut callee]: [libc::ucontext_t; 2] = std::mem::zeroed();
        assert_eq!(libc::getcontext(&mut callee), 0);
        (callee.uc_stack.ss_sp, callee.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), stack.len());
        callee.uc_link = &raw mut caller;
        libc::makecontext(&mut callee, coroutine, 0);
        assert_eq!(libc::swapcontext(&raw mut caller, &callee), 0);
    }
}

extern "C" fn allocate_once() {
    black_box(Box::new(1u64));
}

/// Without a limit on stacks, glibc counts all the heap that grows later as the main stack.
fn runs_a_coroutine_in_a_vector() {
    const BELOW: usize = 64 << 10;
    let _grown_heap: Vec<_> = (0..64).map(|_| black_box(vec![1u8; 60_000])).collect();
    let mut block = vec![0xaau8; BELOW + (6 << 10)];
    run_on(&mut block[BELOW..], allocate_once);
    let overwritten = block[..BELOW].iter().filter(|&&byte| byte != 0xaa).count();
    println!("{overwritten} bytes below the stack are overwritten");
}

fn frees_the_stack_of_a_coroutine() {
    /// Marks itself as the root of its stack, as a thread's first function does.
    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    extern "C" fn entry() {
        std::arch::naked_asm!(
            ".cfi_startproc", ".cfi_undefined rip", "push rax", "call {}", "pop rax", "ret",
            ".cfi_endproc", sym allocate_once,
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let entry = allocate_once;
    for round in 0..3 {
        let mut stacks = Vec::with_capacity(50);
        (0..50).for_each(|_| stacks.push(vec![0u8; 100_000]));
        run_on(&mut stacks[49], entry);
        // malloc gives the top of the heap back to the kernel.
        drop(stacks);
        black_box(Box::new(round));
    }
}
