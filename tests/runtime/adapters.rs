//! What an adapter for somebody else's interpreter needs: readers, hooks and folded dependencies.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;

use stackspy::guest::{self, DeferredStack, GuestFrame, StackReading};
use stackspy::{AllocSpy, Limit};

use crate::names;

mod engine {
    use std::hint::black_box;

    #[inline(never)]
    pub fn call(hook: fn(), body: &mut dyn FnMut()) {
        hook();
        body();
        black_box(());
    }

    #[inline(never)]
    pub fn new_list() -> Vec<u8> {
        black_box(super::collections::reserve())
    }
}

mod collections {
    #[inline(never)]
    pub fn reserve() -> Vec<u8> {
        std::hint::black_box(Vec::with_capacity(64))
    }
}

fn declare() {
    guest::declare_interpreter("runtime::adapters::engine::*");
    guest::declare_interpreter_dependency("runtime::adapters::collections::*");
    guest::declare_constructor("runtime::adapters::engine::new_list", "list");
}

/// The frames of the only allocation, without this module's closures, up to `outermost`.
fn frames_of(outermost: &str, work: impl FnOnce()) -> String {
    declare();
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    work();
    let report = spy.close().unwrap();
    assert_eq!(report.allocations(), 1, "{report}");
    let all = names(report.contexts()[0].frames()).replace("<{{closure}}> ", "");
    all.split_inclusive(outermost).next().unwrap().to_owned()
}

#[derive(Default)]
struct Runtime {
    /// The guest's frames, innermost first.
    frames: Vec<GuestFrame>,
    entered_at: Cell<Option<usize>>,
    is_busy: Cell<bool>,
}

impl Runtime {
    fn new(names: &[&str]) -> Self {
        let frames = names.iter().map(|name| GuestFrame::new(name, None)).collect();
        Self { frames, ..Self::default() }
    }

    /// Drop the result before `self`.
    fn attach(&self) -> DeferredStack {
        unsafe fn read(runtime: *mut c_void, reading: &mut StackReading<'_>) -> bool {
            // SAFETY: `attach` has passed it.
            let runtime = unsafe { &*runtime.cast::<Runtime>() };
            if let Some(address) = runtime.entered_at.get() {
                reading.entered_at(address);
                runtime.frames.iter().all(|&frame| reading.push(frame));
            }
            !runtime.is_busy.get()
        }
        // SAFETY: The reader only loads, and each test drops the result first.
        unsafe {
            DeferredStack::new().with_reader(read, std::ptr::from_ref(self).cast_mut().cast())
        }
    }

    #[inline(never)]
    fn run(&self, body: &mut dyn FnMut()) {
        let local = 0u8;
        self.entered_at.set(Some(black_box(&raw const local).addr()));
        engine::call(|| (), body);
        self.entered_at.set(None);
    }
}

fn make_list() {
    drop(engine::new_list());
}

#[test]
fn a_reader_tells_the_stack_at_once_and_is_asked_later_if_it_cannot() {
    let runtime = Runtime::new(&["inner", "main"]);
    let deferred = runtime.attach();
    let allocate = || runtime.run(&mut || drop(engine::new_list()));
    assert_eq!(frames_of("main", allocate), "inner main");
    assert!(!deferred.is_wanted());

    runtime.is_busy.set(true);
    let later = GuestFrame::new("later", None);
    let frames = frames_of("later", || {
        allocate();
        assert!(deferred.is_wanted());
        deferred.supply([later]);
    });
    assert_eq!(frames, "later");
}

#[test]
fn a_recursion_under_a_reader_keeps_its_native_frames_at_every_depth() {
    #[inline(never)]
    fn descend(depth: usize) {
        if depth == 0 {
            make_list()
        } else {
            descend(depth - 1)
        }
        black_box(());
    }
    let mut runtime = Runtime::new(&["main"]);
    runtime.frames.insert(0, GuestFrame::unknown_native_call());
    let _deferred = runtime.attach();
    for depth in [0, 3, 0, 300, 3, 299] {
        let frames = frames_of("main", || runtime.run(&mut || descend(black_box(depth))));
        assert_eq!(frames.matches("<descend>").count(), depth + 1, "{frames}");
    }
}

#[test]
fn runtimes_that_call_one_another_come_in_call_order_whichever_was_attached_first() {
    let [a, b] = [Runtime::new(&["a2", "a1"]), Runtime::new(&["b"])];
    let _deferred = [a.attach(), b.attach()];
    let nested = |outer: &Runtime, inner: &Runtime| {
        outer.run(&mut || inner.run(&mut || drop(engine::new_list())))
    };
    let guests = |frames: String| {
        frames.split(' ').filter(|name| !name.starts_with('<')).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(guests(frames_of("none", || nested(&a, &b))), "b a2 a1");
    assert_eq!(guests(frames_of("none", || nested(&b, &a))), "a2 a1 b");
}

#[test]
fn a_stack_that_is_supplied_gets_that_of_the_runtime_that_has_called() {
    let outer = Runtime::new(&["outer"]);
    let (_reading, polling) = (outer.attach(), DeferredStack::new());
    let inner = GuestFrame::new("inner", None);
    let frames = frames_of("outer", || {
        outer.run(&mut || {
            drop(engine::new_list());
            polling.supply([inner]);
        })
    });
    assert_eq!(frames, "inner outer");
}

#[inline(never)]
fn host_function() {
    black_box(collections::reserve());
}

#[test]
fn a_native_call_without_an_address_keeps_the_hosts_function_and_its_own_use_of_a_dependency() {
    let mut runtime = Runtime::new(&["main"]);
    runtime.frames.insert(0, GuestFrame::unknown_native_call());
    let _deferred = runtime.attach();
    let frames = frames_of("main", || runtime.run(&mut host_function));
    assert_eq!(frames, "<reserve> <host_function> main");
}

#[test]
fn a_frame_from_a_hook_stands_outside_what_runs_after_the_hook() {
    #[inline(never)]
    fn on_enter() {
        // A large frame, so that it ends further down than the body's does.
        let mut padding = [0u8; 4096];
        black_box(&mut padding);
        guest::push_from_hook(GuestFrame::new("script", None));
    }
    let frames = frames_of("script", || {
        engine::call(on_enter, &mut host_function);
        guest::pop();
    });
    assert_eq!(frames, "<reserve> <host_function> script");
}

#[test]
fn a_site_is_headed_by_what_the_interpreter_has_made_also_in_a_saved_profile() {
    declare();
    let runtime = Runtime::new(&["main"]);
    let _deferred = runtime.attach();
    let report = stackspy::measure(|| runtime.run(&mut || drop(engine::new_list()))).1;
    let folder = tempfile::tempdir().unwrap();
    report.profile().save(folder.path().join("p.json")).unwrap();
    let saved = stackspy::Profile::load(folder.path().join("p.json")).unwrap();
    for text in [report.to_string(), saved.to_string()] {
        let mut rows = text.lines().skip_while(|line| !line.starts_with("list "));
        assert!(rows.nth(1).is_some_and(|line| line.ends_with("main")), "{text}");
    }
}
