//! Tells a site that keeps growing from one that grew once, or that only goes up and down.

mod rises;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::HashMap;
use stackspy_model::timeline::Step;
use stackspy_model::{Metric, Recording, Sample, Values};

use self::rises::Rises;
use super::context::{self, Site};

/// With fewer steps than this, growth cannot be told.
pub(crate) const FEWEST_STEPS: usize = 5;
/// The longest window of a floor is one part in this many of all steps.
const PARTS_FOR_WINDOW: usize = 8;
/// In a short run, an exit may take this many steps.
const FEWEST_EXIT_STEPS: usize = 4;
/// The fewest samples that show a trend in a sampled heap.
const FEWEST_SAMPLES: f64 = 12.0;
/// A sampled site has stopped only if a steady leak would look so with a smaller chance than this.
const CHANCE_OF_LEAK: f64 = 0.005;

/// What a site's history shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// The site keeps growing. It has done so from the first step on if there is no time.
    Growing {
        since: Option<Duration>,
    },
    /// A leak would look like this, and so would other things.
    Unclear(Doubt),
    /// The site first had nearly all its bytes at this time.
    Stopped {
        until: Duration,
    },
    UpAndDown,
}

/// What is too thin for a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doubt {
    FewSamples,
    /// The last of the rises was at this time.
    FewRises(Duration),
}

/// How the live bytes of a site have changed.
#[derive(Debug, PartialEq)]
pub(crate) struct Growth {
    pub(crate) verdict: Verdict,
    /// Bytes a second: lately for a site that is growing, over the whole time for one that may be,
    /// and else 0.
    pub(crate) rate: u64,
    /// The bytes that the site has gained, and kept.
    pub(crate) gained: u64,
}

/// A site with its growth.
pub(crate) struct GrowingSite {
    pub(crate) site: Site,
    pub(crate) growth: Growth,
    /// The bytes alive at the end of each step.
    pub(crate) bytes: Vec<u64>,
    /// Whether most of the site was freed in the last steps, which the verdict leaves out.
    pub(crate) is_freed_at_end: bool,
    /// The blocks alive at the end, or else before they were freed.
    pub(crate) blocks: u64,
    /// The two steps between which the site's latest gain lies: the later half of its growth.
    pub(crate) latest_steps: [usize; 2],
    /// The site with the weights to choose its type and callers by. If it keeps growing, they are that
    /// gain, since a cache and a leak may share a site. Else they are the bytes alive at the end.
    pub(crate) telling: Option<Site>,
}

/// The sites with memory at the end. Those that are or may be growing come first, the fastest
/// ahead. The recording must have at least [`FEWEST_STEPS`].
pub(crate) fn sites(recording: &Recording) -> Vec<GrowingSite> {
    let mut all = Vec::new();
    for site in context::sites(context::contexts(recording).0) {
        let bytes = site.series(recording, Metric::LiveBytes);
        let is_whole_run = recording.facts.range.is_none();
        let last = if is_whole_run { last_before_exit(&bytes) } else { bytes.len() - 1 };
        let is_freed_at_end = bytes[bytes.len() - 1] < bytes[last] / 2;
        let blocks = site.series(recording, Metric::LiveBlocks)[last];
        let samples =
            recording.facts.sample_every.map(|every| samples_in(bytes[last], blocks, every));
        let growth = of(&bytes[..=last], &recording.steps()[..=last], samples.flatten());
        if bytes[last] > 0 && (growth.gained > 0 || growth.verdict == Verdict::UpAndDown) {
            let began = match growth.verdict {
                Verdict::Growing { since: Some(time) } => {
                    recording.steps().partition_point(|step| step.time.end <= time)
                }
                _ => 0,
            };
            let latest_steps = [began.saturating_sub(1).midpoint(last), last];
            let telling = None;
            all.push(GrowingSite {
                site,
                growth,
                bytes,
                is_freed_at_end,
                blocks,
                latest_steps,
                telling,
            });
        }
    }
    all.sort_by_key(|GrowingSite { growth, .. }| Reverse((growth.rate, growth.gained)));
    add_telling_sites(&mut all, recording);
    all
}

/// The last step of a site's history before what a program frees as it exits. That lies in the last
/// step, or in the last few if it takes time: they then end far below where they began, unlike a spike.
fn last_before_exit(bytes: &[u64]) -> usize {
    let end = bytes.len() - 1;
    let exit_steps = (bytes.len() / PARTS_FOR_WINDOW).max(FEWEST_EXIT_STEPS);
    let first = end.saturating_sub(exit_steps).max(FEWEST_STEPS - 2).min(end);
    if bytes[end] < bytes[first] / 2 {
        return (first..end).max_by_key(|&step| bytes[step]).unwrap_or(end);
    }
    end - usize::from(bytes[end] < bytes[end - 1])
}

fn add_telling_sites(sites: &mut [GrowingSite], recording: &Recording) {
    let mut samples = Vec::new();
    for GrowingSite { site, growth, latest_steps, .. } in &*sites {
        let is_growing = matches!(growth.verdict, Verdict::Growing { .. });
        for sample in site.samples().map(|index| &recording.samples[index]) {
            let bytes = recording.series([sample], Metric::LiveBytes);
            let [before, after] = latest_steps.map(|step| bytes[step]);
            if let weight @ 1.. = if is_growing { after.saturating_sub(before) } else { after } {
                let values = Values::from_iter([(Metric::LiveBytes, weight)]);
                samples.push(Sample { values, history: Vec::new(), ..sample.clone() });
            }
        }
    }
    let key = |site: &Site| (site.call().to_owned(), site.label(), site.frame().clone());
    let telling = context::sites(context::contexts(&recording.with_samples(samples)).0);
    let mut telling: HashMap<_, _> = telling.into_iter().map(|site| (key(&site), site)).collect();
    sites.iter_mut().for_each(|it| it.telling = telling.remove(&key(&it.site)));
}

/// How many samples some blocks have been estimated from; `None` if they are so large that each was
/// seen.
fn samples_in(bytes: u64, blocks: u64, sample_every: u64) -> Option<f64> {
    let chance = -(-(bytes as f64) / blocks.max(1) as f64 / sample_every as f64).exp_m1();
    (chance < 0.99).then_some(blocks as f64 * chance)
}

/// Judges a site by the bytes that were alive at the end of each step. In a sampled heap, the last
/// of those figures rests on so many `samples`.
pub(crate) fn of(bytes: &[u64], steps: &[Step], samples: Option<f64>) -> Growth {
    let (last, time) = (bytes.len() - 1, |step: usize| steps[step].time.end);
    let at_start = if steps[0].time.start.is_zero() { 0 } else { bytes[0] };
    let per_second =
        |bytes: u64, time: Duration| (bytes as f64 / time.as_secs_f64().max(1e-9)).ceil() as u64;
    let by_window = rises_by_window(bytes);
    // A floor counts as kept if it is that of the longest window, or has risen clear of all falls.
    let risen = by_window.iter().filter(|rises| !rises.steps.is_empty());
    let risen = risen.map(|rises| rises.floors[last].saturating_sub(rises.fall));
    let kept = risen.chain(by_window.last().map(|rises| rises.floors[last])).max().unwrap_or(0);
    let gained = kept.saturating_sub(at_start);
    let unclear = |doubt| Growth {
        verdict: Verdict::Unclear(doubt),
        rate: per_second(gained, time(last) - steps[0].time.start),
        gained,
    };

    if let Some((rises, trend)) = by_window.iter().find_map(|it| Some((it, it.trend(steps)?))) {
        let since_began = bytes[last].saturating_sub(rises.floors[trend.began.saturating_sub(1)]);
        let share = since_began as f64 / bytes[last].max(1) as f64;
        if samples.is_some_and(|samples| samples * share < FEWEST_SAMPLES) {
            return unclear(Doubt::FewSamples);
        }
        let [from, to] = trend.latest;
        let elapsed = time(rises.without_lag(to)) - time(rises.without_lag(from));
        let since = (trend.began > 1 + last / 32).then(|| steps[trend.began].time.start);
        let rate = per_second(rises.floors[to] - rises.floors[from], elapsed);
        return Growth { verdict: Verdict::Growing { since }, rate, gained };
    }

    let nearly_all = kept - gained / 10;
    let until =
        bytes.iter().rposition(|&bytes| bytes < nearly_all).map_or(0, |step| step + 1).min(last);
    // A steady leak has each of its samples in a part of the time with that part as the chance.
    let part_of_time = (until + 1) as f64 / bytes.len() as f64;
    let may_be_leak = |samples: f64| until > 0 && part_of_time.powf(0.9 * samples) > CHANCE_OF_LEAK;
    if gained > 0 && samples.is_some_and(may_be_leak) {
        return unclear(Doubt::FewSamples);
    }
    let latest = Some(&by_window[0]).filter(|rises| rises.has_just_risen());
    let clearest = by_window.iter().min_by_key(|rises| rises.fall).filter(|it| it.may_rise_again());
    if let Some(rises) = latest.into_iter().chain(clearest).find(|it| !it.has_levelled_off(steps)) {
        let last_rise = rises.without_lag(rises.steps[rises.steps.len() - 1]);
        return unclear(samples.map_or(Doubt::FewRises(time(last_rise)), |_| Doubt::FewSamples));
    }
    let is_mostly_change = by_window[0].fall > gained;
    let verdict =
        if is_mostly_change { Verdict::UpAndDown } else { Verdict::Stopped { until: time(until) } };
    Growth { verdict, rate: 0, gained }
}

/// The rises for ever longer windows, up to one whose floor never falls.
fn rises_by_window(bytes: &[u64]) -> Vec<Rises> {
    let mut all = vec![Rises::new(bytes, 1)];
    let mut window = 2;
    while window <= bytes.len() / PARTS_FOR_WINDOW && all[all.len() - 1].fall > 0 {
        all.push(Rises::new(bytes, window));
        window *= 2;
    }
    all
}
