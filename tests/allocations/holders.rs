//! Scans of a scope's heap, and budgets on what is lost. `tests/holders.rs` has the seeded programs.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::process::Command;
use std::rc::{Rc, Weak};
use std::sync::{LazyLock, Mutex, mpsc};

use stackspy::{AllocSpy, Budget, Metric, Profile, View};

use crate::HAS_DEBUG_INFO;
use crate::support::{alone, assert_has, assert_lacks, under_load};
use crate::why::profile_of;

/// Call this [`alone`]: a stale pointer that another test has left could take a block from its holder.
fn scanned<T>(work: impl FnOnce() -> T) -> Profile {
    profile_of(AllocSpy::builder().holders(true), work)
}

fn nothing_lost() -> Budget {
    Budget::new().max_lost_bytes(0)
}

#[derive(Default)]
struct Package {
    needs: RefCell<Vec<Rc<Package>>>,
    parent: RefCell<Weak<Package>>,
}

#[inline(never)]
fn link(is_cycle: bool) -> Rc<Package> {
    let (first, second) = (Rc::<Package>::default(), Rc::<Package>::default());
    *second.parent.borrow_mut() = Rc::downgrade(&first);
    second.needs.borrow_mut().extend(is_cycle.then(|| first.clone()));
    first.needs.borrow_mut().push(second);
    black_box(first)
}

#[test]
fn a_cycle_fails_a_budget_and_a_forgotten_tree_is_no_cycle() {
    alone(|| {
        let error = nothing_lost().try_check(|| drop(link(true))).unwrap_err();
        let report = error.report().unwrap();
        assert_eq!(report.lost_bytes(), report.live_bytes());
        [" bytes lost, limit 0", "a cycle of ", ".max_lost_bytes("]
            .iter()
            .for_each(|it| assert_has(&error.to_string(), it));
        if HAS_DEBUG_INFO {
            assert_has(&error.to_string(), "a cycle of Rc<Package>");
            assert_lacks(
                &nothing_lost()
                    .try_check(|| std::mem::forget(link(false)))
                    .unwrap_err()
                    .to_string(),
                "a cycle of",
            );
        }
        nothing_lost().check(|| drop(link(false)));
    });
}

#[test]
fn what_anything_still_reaches_never_fails_a_budget() {
    static LAZY: LazyLock<HashMap<u32, String>> =
        LazyLock::new(|| (0..50).map(|key| (key, key.to_string())).collect());
    static OLDER: Mutex<Vec<String>> = Mutex::new(Vec::new());
    thread_local!(static OF_THREAD: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });
    let text = || black_box("text").to_owned();
    OLDER.lock().unwrap().reserve(10);
    let (mut captured, mut boxed) = (None, Box::new(VecDeque::with_capacity(4)));
    let (sender, receiver) = mpsc::channel();
    let (to_worker, jobs) = mpsc::channel::<Box<u64>>();
    let worker =
        std::thread::spawn(move || jobs.recv().map(|first| *first + jobs.iter().count() as u64));

    assert_eq!(nothing_lost().check(|| LAZY.len()), 50);
    assert_eq!(nothing_lost().check(|| Box::new(vec![text()]))[0], "text");
    drop(nothing_lost().check(|| link(true)));
    nothing_lost().check(|| OLDER.lock().unwrap().push(text()));
    nothing_lost().check(|| OF_THREAD.with_borrow_mut(|all| all.push(text())));
    nothing_lost().check(|| captured = Some(text()));
    nothing_lost().check(|| boxed.push_front(text()));
    nothing_lost().check(|| sender.send(text()).unwrap());
    nothing_lost().check(|| to_worker.send(Box::new(7)).unwrap());
    drop(to_worker);
    assert_eq!(
        (captured, boxed.pop_back(), receiver.recv().ok()),
        (Some(text()), Some(text()), Some(text()))
    );
    assert_eq!(worker.join().unwrap(), Ok(7));
}

/// musl holds a lock while it starts a child, and the copy of the process inherits that lock.
#[test]
fn a_scan_ends_while_another_thread_starts_children() {
    alone(|| {
        let start_child = |_| assert!(Command::new("true").status().unwrap().success());
        under_load(1, start_child, || {
            (0..30).for_each(|_| drop(nothing_lost().check(|| link(false))))
        });
    });
}

/// Values whose words look like those of other containers, and iterators that are under way.
#[test]
fn no_value_in_use_is_taken_for_spare_capacity() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let texts = |count: usize| Vec::from_iter((0..count).map(|number| Box::new(number as u64)));
        let count = random.usize(1..70);
        let kept = nothing_lost().check(|| {
            let mut ring = VecDeque::from(texts(count));
            (0..random.usize(..count)).for_each(|_| ring.rotate_left(1));
            ring.drain(..random.usize(..count));
            let mut grown = VecDeque::new();
            texts(count).into_iter().for_each(|text| grown.push_front(text));
            let slices = Vec::from_iter(
                (1..40)
                    .map(|number| (number, texts(number % 9 + 1).into_boxed_slice(), number % 3)),
            );
            let boxes = Vec::from_iter(
                (0..40usize).map(|number| (number % 5, Box::new([0; 4].map(Box::new)), number % 2)),
            );
            let mut half_read = texts(count).into_iter();
            half_read.nth(count / 2);
            (ring, Vec::from(grown), slices, boxes, half_read, random.usize(..count))
        });
        black_box(kept);
    }
}

#[test]
fn a_scan_amid_a_collect_or_a_drain_loses_nothing() {
    let spy = AllocSpy::builder().holders(true).start().unwrap();
    let check =
        |number: usize| assert!(number != 70 || spy.snapshot().unwrap().lost_bytes() == Some(0));
    let mut boxes = Vec::from_iter((0..100).map(Box::new).inspect(|number| check(**number)));
    boxes.retain(|number| (check(**number), true).1);
    boxes.drain(..).for_each(|number| check(*number));
}

/// Earlier work has left pointers to the very addresses that the closure would get.
#[test]
fn nearly_every_single_block_that_is_forgotten_is_found() {
    alone(|| {
        const TRIES: usize = 40;
        let mut random = fastrand::Rng::with_seed(3);
        let mut is_found = |_: &usize| {
            let size = random.usize(1..600);
            drop(black_box(vec![vec![1u8; size]; random.usize(1..20)]));
            let error =
                nothing_lost().try_check(|| std::mem::forget(black_box(vec![1u8; size]))).err();
            error
                .inspect(|error| {
                    assert_eq!(error.report().unwrap().lost_bytes(), Some(size as u64))
                })
                .is_some()
        };
        let found = (0..TRIES).filter(&mut is_found).count();
        assert!(found * 100 >= TRIES * 95, "{found} of {TRIES}");
    });
}

#[test]
fn a_block_that_only_a_sleeping_thread_has_is_not_lost() {
    let spy = AllocSpy::builder().holders(true).start().unwrap();
    let (handle, (has_block, told)) = (spy.handle(), mpsc::sync_channel(0));
    let sleeper = std::thread::spawn(move || {
        let _entered = handle.enter();
        let block = black_box(Box::new([1u8; 5000]));
        has_block.send(()).unwrap();
        std::thread::park();
        block[black_box(7)]
    });
    told.recv().unwrap();
    assert_eq!(spy.snapshot().unwrap().lost_bytes(), Some(0));
    sleeper.thread().unpark();
    assert_eq!(sleeper.join().unwrap(), 1);
}

static RETRIES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[inline(never)]
fn parse(size: usize) -> Vec<u8> {
    black_box(vec![b'!'; size])
}

#[test]
fn the_holder_that_grew_is_named_and_no_content_is_saved() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = [10, 50].map(|count| {
            let profile =
                scanned(|| RETRIES.lock().unwrap().extend((0..count).map(|_| parse(1000))));
            *RETRIES.lock().unwrap() = Vec::new();
            let file = folder.path().join("p.json");
            profile.save(&file).unwrap();
            assert_lacks(&std::fs::read_to_string(&file).unwrap(), "!!!!");
            let loaded = Profile::load(file).unwrap();
            assert_eq!(loaded.clone().width(200).to_string(), profile.to_string());
            <stackspy_model::Recording as stackspy_report::ProfileContents>::from_profile(loaded)
        });
        let difference = stackspy_report::compare([old, new], false, false).text;
        let first_row =
            difference.lines().skip_while(|line| !line.starts_with('─')).nth(1).unwrap();
        assert!(
            first_row.starts_with("static allocations::holders::RETRIES ")
                && first_row.contains(" 40.0 KiB "),
            "{difference}"
        );
    });
}

#[test]
fn a_peak_is_scanned_though_all_is_freed_by_the_end() {
    alone(|| {
        let profile = scanned(|| drop(black_box(Vec::from_iter((0..2000).map(|_| parse(100))))));
        let text = profile.metric(Metric::PeakBytes).view(View::Holders).to_string();
        ["at the peak", "\na local ", "holders::parse"]
            .iter()
            .for_each(|part| assert_has(&text, part));
    });
}

#[test]
fn a_deep_list_is_one_row() {
    alone(|| {
        struct Item(Option<Box<Item>>);
        impl Drop for Item {
            fn drop(&mut self) {
                while let Some(mut next) = self.0.take() {
                    self.0 = next.0.take();
                }
            }
        }
        let text = scanned(|| (0..100_000).fold(Item(None), |rest, _| Item(Some(Box::new(rest)))))
            .to_string();
        assert!(
            text.lines().any(|line| line.starts_with("  ") && line.contains(" 100,000 ")),
            "{text}"
        );
    });
}

#[inline(never)]
fn keys(length: u64) -> Vec<u64> {
    let mut keys = Vec::new();
    (0..length).for_each(|key| black_box(&mut keys).push(key));
    keys
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug info tells that a block is a container's")]
fn capacity_is_told_in_elements_with_the_room_that_would_do() {
    alone(|| {
        let text =
            |length| scanned(|| [(); 50].map(|()| keys(length))).view(View::Capacity).to_string();
        ["1.2 KiB of 1.6 KiB is spare", "room for 4; 100% hold 1"]
            .iter()
            .for_each(|part| assert_has(&text(1), part));
        ["100 steps", "50 of 50 grew; with_capacity(13) fits"]
            .iter()
            .for_each(|part| assert_has(&text(13), part));
    });
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug info tells that a block is a container's")]
fn the_room_and_the_length_of_one_large_container_are_not_rounded() {
    alone(|| {
        let work = || {
            let mut numbers = Vec::<u64>::with_capacity(1000);
            numbers.extend(0..777);
            numbers
        };
        assert_has(&scanned(work).view(View::Capacity).to_string(), "room for 1,000; holds 777");
    });
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug info tells that a block is a container's")]
fn a_stale_copy_of_a_container_makes_no_capacity_spare() {
    alone(|| {
        let work = || {
            let mut numbers = Vec::<u64>::with_capacity(1000);
            numbers.extend(0..10);
            // SAFETY: A `Vec` is three words, which are only copied.
            let stale: [usize; 3] = unsafe { std::mem::transmute_copy(&numbers) };
            numbers.extend(10..900);
            #[repr(C)]
            struct InOrder([usize; 3], Vec<u64>, [usize; 3]);
            Box::new(InOrder(stale, numbers, stale))
        };
        assert_has(&scanned(work).view(View::Capacity).to_string(), "room for 1,000; holds 900");
    });
}
