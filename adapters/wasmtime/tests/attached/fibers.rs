//! Async calls.

use std::hint::black_box;

use stackspy::{AllocSpy, CpuSampler, Labels, Limit, Metric};
use wasmtime::{Config, Engine, Func, Instance, Module, Store, Strategy};

use crate::by_label::total;
use crate::support::time::{assert_near, assert_share, paths, placed};
use crate::support::{alone, assert_has};
use crate::{allocate, frames_of_allocation, names, split};

/// Calls an export whose host function yields, and then does `in_host`.
async fn request(module: Module, name: &str, steps: u32, in_host: fn()) {
    let mut store = Store::new(module.engine(), ());
    let host = Func::wrap_async(&mut store, move |_, _: (u32,)| {
        Box::new(async move {
            tokio::task::yield_now().await;
            in_host();
        })
    });
    let instance = Instance::new_async(&mut store, &module, &[host.into()]).await.unwrap();
    let function = instance.get_typed_func::<u32, ()>(&mut store, name).unwrap();
    for _ in 0..10 {
        function.call_async(&mut store, steps).await.unwrap();
    }
}

#[inline(never)]
fn block_on(future: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future);
    black_box(());
}

#[test]
fn async_calls_keep_their_rust_callers_and_labels_on_any_worker() {
    alone(|| {
        let (module, _attached) = split(Strategy::Cranelift);
        let mut workers = tokio::runtime::Builder::new_multi_thread();
        let workers = workers.worker_threads(2).build().unwrap();
        let sampler = CpuSampler::builder().start().unwrap();
        let spy = AllocSpy::builder().all_threads(true).context_size(Limit::All).start().unwrap();
        let tasks = [("large", 1_500_000), ("small", 500_000)].repeat(3).into_iter();
        let tasks = tasks.map(|(tenant, steps)| {
            let request = request(module.clone(), "split", steps, allocate);
            workers.spawn(Labels::new().with("tenant", tenant).wrap(request))
        });
        for task in tasks.collect::<Vec<_>>() {
            workers.block_on(task).unwrap();
        }
        let (profile, report) = (sampler.close(), spy.close().unwrap());

        let [large, all] = [
            total(&profile, "tenant", Some("large"), Metric::Nanoseconds),
            placed(&profile).as_nanos() as u64,
        ];
        assert_near(large as f64 / all as f64, 0.75, profile.total(Metric::Samples), &profile);
        let in_wasm = paths(&profile).into_iter();
        for (path, _) in in_wasm.filter(|(path, _)| path.iter().any(|name| name == "split")) {
            assert_has(&path.join(" "), "fibers::request");
            assert_has(&path.join(" "), "worker::run");
        }
        let frames = report.contexts()[0].frames();
        assert_has(&names(frames), "<allocate> split");
        assert!(frames.iter().any(|frame| frame.name().contains("fibers::request")), "{report}");
    });
}

#[test]
fn on_wasmtimes_own_stacks_allocations_are_whole_and_samples_are_marked() {
    let module = Module::new(&Engine::new(&Config::new()).unwrap(), guests::SPLIT).unwrap();
    let _attached = stackspy_wasmtime::attach(&module).unwrap();
    let frames = frames_of_allocation(|| block_on(request(module.clone(), "outer", 0, allocate)));
    assert_has(&names(&frames), "<allocate> middle outer");
    assert!(frames.iter().any(|frame| frame.name().ends_with("fibers::block_on")));

    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    block_on(request(module, "split", 3_000_000, || ()));
    let profile = sampler.close();
    assert_share(&profile, "heavy", 2.0 / 3.0);
    assert_share(&profile, "[callers unknown]", 1.0);
}
