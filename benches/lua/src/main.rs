//! Runs one of `adapters/lua/programs`, in the mode that the second argument names.

use stackspy::{AllocSpy, CpuSampler, Metric};
use stackspy_workloads::serve::{RESULT, serve_rounds};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let path =
        format!("{}/../../adapters/lua/programs/{}.lua", env!("CARGO_MANIFEST_DIR"), arguments[1]);
    let mode = arguments[2].as_str();
    let lua = mlua::Lua::new();
    let script = lua.load(std::path::Path::new(&path)).into_function().unwrap();
    let builder = stackspy_lua::Attached::builder().stacks(mode != "without-stacks");
    if mode == "plain-with-thread" {
        // glibc's allocator takes no locks until a process has had a second thread.
        std::thread::spawn(|| ()).join().unwrap();
    }
    let _attached = (!mode.starts_with("plain")).then(|| builder.attach(&lua).unwrap());
    let sampler = (mode == "cpu" || mode.starts_with("split"))
        .then(|| CpuSampler::builder().start().unwrap());
    let _spy = (mode == "alloc").then(|| AllocSpy::builder().start().unwrap());
    let run = || script.call::<()>(mode == "split-in-coroutines").unwrap();
    let Some(sampler) = sampler.as_ref().filter(|_| mode.starts_with("split")) else {
        return serve_rounds(run);
    };
    let began = std::time::Instant::now();
    while began.elapsed().as_secs() < 3 {
        run();
    }
    let profile = sampler.snapshot();
    for name in ["heavy", "light"] {
        let weight = profile
            .histogram()
            .iter()
            .find(|row| row.entry().name() == name)
            .map_or(0, |row| row.total_weight());
        println!("{RESULT}{}", 100.0 * weight as f64 / profile.total(Metric::Nanoseconds) as f64);
    }
}
