//! A guest for `wasm32-unknown-unknown`. Tests find its lines by the comments.

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn call(argument: u32);
}

#[inline(always)]
fn inlined(argument: u32) {
    call(argument); // In inlined.
}

#[inline(never)]
fn mangled(argument: u32) {
    (0..argument).for_each(inlined); // In mangled.
    std::hint::black_box(());
}

#[unsafe(no_mangle)]
extern "C" fn run(argument: u32) {
    mangled(argument); // In run.
    std::hint::black_box(());
}
