//! Draws a number over time as a line of bars, and the times beneath such lines.

use std::time::Duration;

use stackspy_model::timeline::Step;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Ticks are at least this many columns apart.
const TICK_ROOM: usize = 12;

/// The time at a position that is given in columns.
fn time_at(steps: &[Step], position: f64, width: usize) -> Duration {
    let (start, end) = (steps[0].time.start, steps[steps.len() - 1].time.end);
    start + (end - start).mul_f64(position / width as f64)
}

/// Draws `height` lines, top first, of one value for each step. A column shows the highest of its
/// steps, so that no spike is lost.
pub(super) fn lines(values: &[u64], steps: &[Step], width: usize, height: usize) -> Vec<String> {
    let step_at =
        |time: Duration| steps.partition_point(|step| step.time.end < time).min(steps.len() - 1);
    let highest = values.iter().copied().max().unwrap_or(0).max(1);
    let eighths = |column: usize| {
        let edge = |column: usize| time_at(steps, column as f64, width);
        let first = step_at(edge(column) + Duration::from_nanos(1));
        let value = values[first..=step_at(edge(column + 1)).max(first)].iter().max().copied();
        (u128::from(value.unwrap_or(0)) * 8 * height as u128).div_ceil(highest.into()) as usize
    };
    let columns: Vec<usize> = (0..width).map(eighths).collect();
    let line = |line: usize| {
        let bars = columns.iter().map(|eighths| BARS[eighths.saturating_sub(8 * line).min(8)]);
        bars.collect::<String>().trim_end().to_owned()
    };
    (0..height).rev().map(line).collect()
}

/// Marks round times, spelt as `--from` takes them.
pub(super) fn axis(steps: &[Step], width: usize) -> String {
    const MILLISECONDS: [u64; 9] = [1, 2, 5, 10, 20, 50, 100, 200, 500];
    const SECONDS: [u64; 17] =
        [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10_800, 21_600, 43_200];
    let (start, end) = (time_at(steps, 0.0, width), time_at(steps, width as f64, width));
    let least = time_at(steps, TICK_ROOM as f64, width) - start;
    let days = (0..32).map(|doublings| Duration::from_secs(86_400 << doublings));
    let short = MILLISECONDS.map(Duration::from_millis).into_iter();
    let mut gaps = short.chain(SECONDS.map(Duration::from_secs)).chain(days);
    let gap = gaps.find(|&gap| gap >= least).unwrap_or(Duration::MAX).as_millis();

    let (mut axis, mut used) = (String::new(), 0);
    for tick in start.as_millis().div_ceil(gap)..=end.as_millis() / gap {
        let time = Duration::from_millis((tick * gap) as u64);
        let column =
            (time.saturating_sub(start).div_duration_f64(end - start) * width as f64) as usize;
        let text = humantime::format_duration(time).to_string().replace(' ', "");
        if column >= used && column + 1 + text.len() <= width {
            axis += &format!("{}└{text}", " ".repeat(column - used));
            used = column + 1 + text.len();
        }
    }
    axis
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(count: u32, length: Duration) -> Vec<Step> {
        (0..count)
            .map(|at| Step { time: length * at..length * (at + 1), ..Step::default() })
            .collect()
    }

    #[test]
    fn steps_are_stretched_or_squeezed_to_the_width_and_a_spike_stays() {
        let (values, steps) = ([0, 4, 16, 1], steps(4, Duration::from_secs(1)));
        assert_eq!(lines(&values, &steps, 8, 2), ["    ██", "  ▄▄██▁▁"]);
        assert_eq!(lines(&values, &steps, 2, 1), ["▂█"]);
    }

    #[test]
    fn the_axis_has_round_times_at_any_scale() {
        let axis = |length| axis(&steps(100, Duration::from_secs(length)), 50);
        assert_eq!(axis(1), "└0s            └30s           └1m");
        assert_eq!(axis(25_920), "└0s          └8days       └16days       └24days");
    }
}
