//! Seeded visitors race with routes that open and close. CI also runs these under ThreadSanitizer.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::*;

/// The period tells the inboxes apart.
fn open(period: u64) -> Route {
    Route::open(Inbox::new(0, 1, period)).unwrap()
}

#[test]
fn a_token_survives_its_word_and_other_words_are_no_tokens() {
    let route = open(7);
    let token = Token::from_word(route.token(RecordSource::Request).word()).unwrap();
    assert_eq!((token.source, token.visit().unwrap().inbox().period), (RecordSource::Request, 7));
    let pointer = (&raw const route).addr() as u64;
    assert!([0, 1, pointer, u64::MAX].into_iter().all(|word| Token::from_word(word).is_none()));
}

#[test]
fn a_late_token_reaches_its_own_inbox_or_none() {
    const ROUTES: usize = 3000;
    let tokens: Vec<_> = (0..ROUTES).map(|_| AtomicU64::new(0)).collect();
    let (newest, visits, is_done) =
        (AtomicUsize::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let visit_recent = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_done.load(Relaxed) {
            let number = newest.load(Relaxed).saturating_sub(random.usize(..3));
            let token = Token::from_word(tokens[number].load(Relaxed));
            if let Some(visit) = token.and_then(Token::visit) {
                (0..random.u32(..200)).for_each(|_| std::hint::spin_loop());
                assert_eq!(visit.inbox().period, number as u64);
                visits.fetch_add(1, Relaxed);
            }
        }
    };
    std::thread::scope(|threads| {
        let visitors = [1, 2].map(|seed| threads.spawn(move || visit_recent(seed)));
        for (number, token) in tokens.iter().enumerate() {
            let route = open(number as u64);
            token.store(route.token(RecordSource::CpuTimer).word(), Relaxed);
            newest.store(number, Relaxed);
            // Now and then the route stays open until a visitor has come, so that some closes meet
            // one.
            let before = visits.load(Relaxed);
            let may_come = || visitors.iter().all(|visitor| !visitor.is_finished());
            while number % 30 == 0 && visits.load(Relaxed) == before && may_come() {
                std::thread::yield_now();
            }
        }
        is_done.store(true, Relaxed);
        visitors.into_iter().for_each(|visitor| visitor.join().unwrap());
    });
}

#[test]
fn closing_waits_for_a_visit_that_is_under_way() {
    let route = open(7);
    let (token, inbox) = (route.token(RecordSource::CpuTimer), Arc::downgrade(&route.inbox));
    let visit = token.visit().unwrap();
    let closer = std::thread::spawn(move || drop(route));
    while token.visit().is_some() {
        std::thread::yield_now();
    }
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(inbox.upgrade().is_some());
    drop(visit);
    closer.join().unwrap();
}
