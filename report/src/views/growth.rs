//! Tells a site that keeps growing from one that grew once, or that only goes up and down.
//!
//! The time is divided into parts, and each part has a floor: the least that was alive in it.
//! Spikes leave the floor alone, a cache raises it for a while, and a leak raises it to the end.

use std::time::Duration;

use stackspy_model::timeline::Step;

const PARTS: usize = 8;
/// With fewer steps than this, growth cannot be told.
pub(crate) const FEWEST_STEPS: usize = 4;
/// Growth that began late counts once the floor has risen this often in a row.
const RISES_IN_A_ROW: usize = 3;

/// How the live bytes of a site have changed.
#[derive(Debug, PartialEq)]
pub(crate) struct Growth {
    /// Bytes a second in the later half, if the site keeps growing.
    pub(crate) rate: Option<u64>,
    /// The bytes gained from the start to the end.
    pub(crate) gained: u64,
    /// When the site first had nearly all that it gained.
    pub(crate) until: Duration,
}

/// Judges a site by the bytes that were alive at the end of each step. There must be at least
/// [`FEWEST_STEPS`].
pub(crate) fn of(live: &[u64], steps: &[Step]) -> Growth {
    let parts = PARTS.min(live.len());
    let floor_of = |part: usize| {
        let within = part * live.len() / parts..(part + 1) * live.len() / parts;
        let lowest = within.min_by_key(|&step| live[step]).unwrap_or(0);
        (live[lowest], steps[lowest].time.end)
    };
    let floors: Vec<_> = (0..parts).map(floor_of).collect();
    let is_highest = |part: usize| floors[..part].iter().all(|before| before.0 < floors[part].0);
    let rises: Vec<bool> = (1..parts).map(is_highest).collect();
    let rises_often = 2 * rises.iter().filter(|&&rises| rises).count() > rises.len();
    let mut latest = rises.iter().rev().copied();
    let keeps_growing = latest.clone().take(RISES_IN_A_ROW).all(|rises| rises)
        || (rises_often && latest.by_ref().take(2).any(|rises| rises));

    let ((middle, middle_at), (last, last_at)) = (floors[(parts - 1) / 2], floors[parts - 1]);
    let rate = last.saturating_sub(middle) as f64 / (last_at - middle_at).as_secs_f64().max(1e-9);
    let at_start = if steps[0].time.start.is_zero() { 0 } else { live[0] };
    let at_end = if keeps_growing { live[live.len() - 1] } else { last };
    let gained = at_end.saturating_sub(at_start);
    let nearly_all = live.iter().position(|&bytes| bytes >= at_end - gained / 10).unwrap_or(0);
    let rate = Some(rate.ceil() as u64).filter(|&rate| keeps_growing && rate > 0);
    Growth { rate, gained, until: steps[nearly_all].time.end }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The growth of a site over 64 seconds.
    fn growth(bytes_at: impl Fn(u64) -> u64) -> Growth {
        let time = |second| Duration::from_secs(second - 1)..Duration::from_secs(second);
        let steps: Vec<_> =
            (1..=64).map(|end| Step { time: time(end), ..Step::default() }).collect();
        of(&(1..=64).map(bytes_at).collect::<Vec<_>>(), &steps)
    }

    #[test]
    fn a_leak_has_its_rate_even_under_spikes_or_if_it_began_late() {
        assert_eq!(growth(|second| 20 * second).rate, Some(20));
        let spike = |second| if second % 4 == 0 { 9000 } else { 0 };
        assert_eq!(growth(|second| 20 * second + spike(second)).rate, Some(20));
        assert!(growth(|second| 20 * second.saturating_sub(36)).rate.is_some());
    }

    #[test]
    fn a_cache_a_late_step_a_spike_and_a_sawtooth_do_not_keep_growing() {
        let cache = growth(|second| 100 * second.min(36));
        assert_eq!(cache, Growth { rate: None, gained: 3600, until: Duration::from_secs(33) });
        let step = growth(|second| if second > 50 { 500 } else { 0 });
        assert_eq!((step.rate, step.gained), (None, 500));
        for other in [growth(|second| u64::from(second == 64) << 30), growth(|second| second % 8)] {
            assert_eq!((other.rate, other.gained), (None, 0));
        }
    }
}
