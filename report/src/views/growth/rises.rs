//! Finds the steps at which a site's memory rose by more than it has ever fallen.
//!
//! Spikes would hide a leak beneath them. So the bytes are first replaced by their *floor*: the
//! least of each few steps in a row. The caller tries windows of several lengths.

use stackspy_model::timeline::Step;

/// The fewest rises that show a trend.
const FEWEST_RISES: usize = 4;
/// A pause ends a trend only if it takes one part in this many of all steps.
const PARTS_FOR_PAUSE: usize = 10;
/// A rise in the last this many steps has had no time to end.
const LATEST_STEPS: usize = 3;

/// The rises of one site, for one length of window.
pub(super) struct Rises {
    window: usize,
    /// For each step, the least bytes in the window that ends there.
    pub(super) floors: Vec<u64>,
    /// The furthest that the floor has fallen from an earlier high.
    pub(super) fall: u64,
    /// The steps at which the floor stood more than `fall` above the last such step's.
    pub(super) steps: Vec<usize>,
}

/// A series of rises that lasts to the end.
pub(super) struct Trend {
    /// The first step of the growth.
    pub(super) began: usize,
    /// The two rises between which the present rate is measured.
    pub(super) latest: [usize; 2],
}

fn longest_gap(rises: &[usize]) -> usize {
    rises.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
}

/// The rises from the last one in the first half of their time on.
fn later_half(rises: &[usize]) -> &[usize] {
    let middle = rises[0].midpoint(rises[rises.len() - 1]);
    &rises[rises.partition_point(|&step| step <= middle) - 1..]
}

/// The step after which the last `count` of those in `first..=end` begin, or an earlier one if they are
/// shorter than usual. A report cuts the last step short, which must not look like slower growth.
fn start_of_last(count: usize, first: usize, end: usize, axis: &[Step]) -> usize {
    let time_since =
        |step: usize| axis[end].time.end.saturating_sub(axis[step].time.end).as_nanos();
    let usual_time = time_since(first) * count as u128 / (end - first).max(1) as u128;
    (first..=end - count).rev().find(|&step| time_since(step) >= usual_time).unwrap_or(first)
}

impl Rises {
    pub(super) fn new(bytes: &[u64], window: usize) -> Self {
        let least =
            |last: usize| bytes[last + 1 - window..=last].iter().copied().min().unwrap_or(0);
        let floors: Vec<u64> = (0..bytes.len()).map(|step| least(step.max(window - 1))).collect();
        let (mut highest, mut fall) = (0, 0);
        for &floor in &floors {
            highest = floor.max(highest);
            fall = fall.max(highest - floor);
        }
        let (mut level, mut steps) = (floors[0], Vec::new());
        for (step, &floor) in floors.iter().enumerate() {
            if floor.saturating_sub(level) > fall {
                level = floor;
                steps.push(step);
            }
        }
        Self { window, floors, fall, steps }
    }

    /// The step in which a rise happened. The floor shows it once it fills the window.
    pub(super) fn without_lag(&self, step: usize) -> usize {
        step.saturating_sub(self.window - 1)
    }

    /// The steps since the last rise.
    fn quiet_steps(&self) -> Option<usize> {
        self.steps.last().map(|last| self.floors.len() - 1 - last)
    }

    pub(super) fn has_just_risen(&self) -> bool {
        self.quiet_steps().is_some_and(|quiet| quiet < LATEST_STEPS)
    }

    /// Whether the site has been quiet for about as long between two earlier rises.
    pub(super) fn may_rise_again(&self) -> bool {
        self.steps.len() > 1 && self.is_pause_usual(&self.steps)
    }

    fn is_pause_usual(&self, rises: &[usize]) -> bool {
        self.quiet_steps().is_some_and(|quiet| quiet <= 2 * longest_gap(later_half(rises)))
    }

    /// The trend at the end, if there is one.
    pub(super) fn trend(&self, axis: &[Step]) -> Option<Trend> {
        let recent = self.since_last_pause();
        let end = self.floors.len() - 1;
        let is_steady =
            |rises: &&[usize]| rises.last().is_some_and(|&last| self.is_steady(rises, last, axis));
        // A leak may come in bursts with pauses, or go on slowly after a cache has filled.
        let slower = || {
            Some(later_half(recent.first().map(|_| recent)?))
                .filter(|it| self.is_steady(it, end, axis))
        };
        let rises = [recent, &self.steps].into_iter().find(is_steady).or_else(slower)?;
        let (first, last) = (rises[0], rises[rises.len() - 1]);
        let usual_gap = (last - first) / (rises.len() - 1);
        let began = self.without_lag(first + 1).saturating_sub(usual_gap);
        Some(Trend { began, latest: [later_half(rises)[0], last] })
    }

    fn since_last_pause(&self) -> &[usize] {
        let follows_pause = |&at: &usize| {
            let later = &self.steps[at..];
            let shortest = (self.floors.len() / PARTS_FOR_PAUSE).max(3 * longest_gap(later));
            later.len() >= FEWEST_RISES && later[0] - self.steps[at - 1] > shortest
        };
        &self.steps[(1..self.steps.len()).rev().find(follows_pause).unwrap_or(0)..]
    }

    /// Whether the rises keep their pace up to the step `end`, and may go on. A vector that doubles
    /// does so: its last gap is half of its time, and brings half of its bytes.
    fn is_steady(&self, rises: &[usize], end: usize, axis: &[Step]) -> bool {
        if rises.len() < FEWEST_RISES {
            return false;
        }
        let (first, last) = (rises[0], rises[rises.len() - 1]);
        let gain_since =
            |step: usize| u128::from(self.floors[end].saturating_sub(self.floors[step]));
        let [last_half, last_quarter] = [(end - first).div_ceil(2), (end - first) / 4]
            .map(|count| start_of_last(count, first, end, axis));
        let is_spread = 5 * longest_gap(rises) <= 3 * (last - first);
        is_spread
            && 3 * gain_since(last_half) >= gain_since(first)
            && 8 * gain_since(last_quarter) >= gain_since(first)
            && self.is_pause_usual(rises)
    }

    /// Whether the floor has slowed to a crawl, as that of a cache that is nearly full does.
    pub(super) fn has_levelled_off(&self, axis: &[Step]) -> bool {
        let last = self.floors.len() - 1;
        let gain_since =
            |step: usize| u128::from(self.floors[last].saturating_sub(self.floors[step]));
        20 * gain_since(start_of_last(last / 4, 0, last, axis)) < u128::from(self.floors[last])
    }
}
