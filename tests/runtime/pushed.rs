//! Pushed guest frames in allocation contexts.

use std::collections::HashSet;
use std::hint::black_box;

use stackspy::guest::{self, Coroutine, GuestFrame};
use stackspy::{AllocSpy, Limit, SourceFilter, SourceSection, Tag, View, measure};

use crate::mini::builtins::Builtin;
use crate::mini::{Error, Machine, Value};
use crate::{machine_with, names};

#[test]
fn an_entry_tells_only_what_is_known_and_is_one_row_in_any_tier() {
    let section =
        SourceSection::new("a.mini", 3).with_column(5).with_end(9, 1).with_language("mini");
    let frame = GuestFrame::new("f", section.clone());
    let frames = [
        frame,
        frame.with_tier(0),
        frame.with_tier(2).with_inlined(false),
        frame.with_tier(1).with_inlined(true),
    ];
    let entries = frames.map(GuestFrame::entry);
    let known = entries.each_ref().map(|e| {
        (e.tier(), [e.is_interpreted(), e.is_compiled(), e.is_inlined(), e.is_compilation_root()])
    });
    let (no, yes) = (false, true);
    assert_eq!(
        known,
        [
            (None, [no; 4]),
            (Some(0), [yes, no, no, yes]),
            (Some(2), [no, yes, no, yes]),
            (Some(1), [no, yes, yes, no])
        ]
    );
    assert_eq!(HashSet::from(entries.clone()).len(), 1);
    assert_eq!((entries[0].section(), entries[0].tags()), (Some(&section), &[Tag::ROOT][..]));
    assert_eq!(entries[0].to_plain(), ("f", Some("a.mini"), Some(3)));
}

/// The guest frames of an allocation made here.
fn guests_here() -> String {
    let report = measure(|| black_box(Box::new(1))).1;
    let contexts = report.profile().clone().view(View::Guest).contexts();
    let frame = |entry: &stackspy::StackTraceEntry| {
        format!("{}{}", entry.name(), entry.tier().map_or(String::new(), |t| t.to_string()))
    };
    contexts[0]
        .frames()
        .iter()
        .filter(|entry| entry.is_guest())
        .map(frame)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_stack_can_be_cut_back_changed_at_the_top_and_swapped() {
    let [a, b, c] = ["a", "b", "c"].map(|name| GuestFrame::new(name, None));
    [a, b, c].into_iter().for_each(guest::push);
    guest::truncate(2);
    assert_eq!(guests_here(), "b a");
    guest::replace_top(c);
    guest::set_tier(1);
    assert_eq!(guests_here(), "c1 a");

    let mut coroutine = Coroutine::new();
    let running = coroutine.resume();
    guest::push(b);
    drop(running);
    assert_eq!(guests_here(), "c1 a");
    let elsewhere = std::thread::spawn(move || {
        let _running = coroutine.resume();
        guests_here()
    });
    assert_eq!(elsewhere.join().unwrap(), "b");
    (0..5).for_each(|_| guest::pop());
    assert_eq!(guest::depth(), 0);
}

#[test]
fn allocations_per_guest_function_are_exact_in_both_tiers() {
    let source = "fn pair(n) { return [n, n]; } fn empty() { return []; }
        let n = 0; while n < 100 { pair(n); if n < 30 { empty(); } n = n + 1; }";
    for tier in [0, 1] {
        let mut machine = machine_with(source, tier, []);
        machine.run().unwrap();
        let report = measure(|| machine.run().unwrap()).1;
        drop(machine);
        let of = |name| {
            report
                .sites()
                .iter()
                .filter(|s| s.frame().name() == name)
                .map(|s| s.allocations())
                .sum::<u64>()
        };
        // A list is one block, and its items are another.
        assert_eq!((of("pair"), of("empty"), report.allocations()), (200, 30, 230), "{report}");
        let frames = report.contexts()[0].frames();
        assert_eq!(
            (frames[0].tier(), frames[0].is_inlined(), frames[1].name()),
            (Some(tier), tier == 1, "main")
        );
    }
}

#[inline(never)]
pub fn through_rust(machine: &mut Machine) -> Result<Value, Error> {
    let [Value::Function(function)] = *machine.locals() else { panic!() };
    black_box(machine.call_with(function, &[]))
}

pub const THREE_DEEP: &str = "fn c() { innermost(); } fn b() { rust(c); } fn a() { rust(b); } a();";

#[inline(never)]
fn allocates(_: &mut Machine) -> Result<Value, Error> {
    black_box(Box::new(1));
    Ok(Value::Nil)
}

#[test]
fn guest_and_rust_frames_come_in_call_order_in_every_view() {
    for tier in [0, 1] {
        let mut machine = machine_with(
            THREE_DEEP,
            tier,
            [Builtin("rust", through_rust), Builtin("innermost", allocates)],
        );
        machine.run().unwrap();
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        machine.run().unwrap();
        let report = spy.close().unwrap();
        let profile = || report.profile().clone();
        let first = |profile: stackspy::Profile| names(profile.contexts()[0].frames());
        assert_eq!(
            first(profile().context_size(7)),
            "<allocates> c <through_rust> b <through_rust> a main"
        );
        assert_eq!(first(profile().view(View::Guest)), "c b a main");
        assert_eq!(
            first(profile().view(View::Guest).filter(SourceFilter::new().root("!b"))),
            "c a main"
        );
        assert_eq!(
            first(profile().view(View::Native)).matches("<call>").count(),
            4 - usize::from(tier)
        );
        // With a size of its own, a scope captures no stack whole.
        let spy = AllocSpy::builder().context_size(5).start().unwrap();
        machine.run().unwrap();
        let short = spy.close().unwrap();
        assert_eq!(
            names(short.contexts()[0].frames()),
            "<allocates> c <through_rust> b <through_rust>"
        );
    }
}
