//! Everything at once: exact allocations with the live heap, the sampler at 10 kHz, the tracer
//! and Lua, with threads coming and going, panics, `dlopen` and forks.

#[path = "../../../tests/support/mod.rs"]
pub mod support;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use stackspy::probe::Engine;
use stackspy::{AllocSpy, CpuSampler, CpuTracer, Metric, measure};
use support::plugin::Plugin;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

static BLOCKS: AtomicU64 = AtomicU64::new(0);

#[inline(never)]
extern "C" fn known_block() {
    black_box(Vec::<u8>::with_capacity(7777));
    BLOCKS.fetch_add(1, Relaxed);
}

/// Returns how often the script ran.
fn run_lua_until(end: Instant) -> u64 {
    let lua = mlua::Lua::new();
    let _attached = stackspy_lua::attach(&lua).unwrap();
    let text = "local function tree(d)\n return d == 0 and {} or { tree(d - 1), tree(d - 1) } end\n\
        pcall(coroutine.wrap(function() tree(5) error('x') end))";
    let script = lua.load(text).set_name(text).into_function().unwrap();
    (0..).take_while(|_| Instant::now() < end).map(|_| script.call(()).map(|()| 1).unwrap()).sum()
}

#[test]
fn nothing_hangs_totals_are_exact_and_memory_is_level() {
    support::alone(|| {
        const PHASE: Duration = Duration::from_secs(6);
        let plugin = Plugin::new("soaked", 128);
        let tracer = CpuTracer::find(Engine::global());
        tracer.set_collecting(true);
        let sampler = CpuSampler::builder().period(Duration::from_micros(100)).start().unwrap();
        let spy = AllocSpy::builder().all_threads(true).live(true).start().unwrap();
        let load = |role| match role {
            0 => std::thread::spawn(|| assert_eq!(measure(|| known_block()).1.bytes(), 7777))
                .join()
                .unwrap(),
            1 => assert!(
                std::panic::catch_unwind(|| {
                    known_block();
                    std::panic::resume_unwind(Box::new(()))
                })
                .is_err()
            ),
            2 => plugin.load_and_call(known_block),
            _ => {
                // SAFETY: Ends the child without the exit handlers, whose locks `dlopen` may have held.
                let child = support::fork(|| unsafe {
                    libc::_exit((measure(|| known_block()).1.bytes() != 7777).into())
                });
                support::assert_exits_cleanly(child);
            }
        };
        let (mut runs, mut resident) = (0, Vec::new());
        support::under_load(4, load, || {
            for _ in 0..4 {
                // Sampling keeps finding stacks that it has not seen, so those are let go.
                sampler.clear_data();
                runs += run_lua_until(Instant::now() + PHASE);
                resident.push(support::anonymous_bytes());
            }
        });
        let samples = sampler.close().total(Metric::Samples);
        let report = spy.close().unwrap();
        let known =
            report.sites().iter().filter(|site| site.frame().name().ends_with("known_block"));
        let [bytes, alive] = known.fold([0; 2], |[bytes, alive], site| {
            [bytes + site.bytes(), alive + site.value(Metric::LiveBytes)]
        });
        assert_eq!((bytes, alive), (BLOCKS.load(Relaxed) * 7777, 0));
        let calls = tracer
            .payloads()
            .iter()
            .filter(|p| p.root_name() == "tree")
            .map(|p| p.count())
            .sum::<u64>();
        assert_eq!(calls, runs * 63);
        assert!(runs > 10 && samples > 1000, "{runs} runs, {samples} samples");
        assert!(resident[3] < resident[1] + resident[1] / 4 + (16 << 20), "{resident:?}");
    });
}
