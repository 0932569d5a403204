//! Compares a report with a baseline file that is checked in beside the test.

mod contents;
mod file;
mod user;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stackspy_model::Build;
use stackspy_process::startup;
use stackspy_report::Tally;
use stackspy_report::text::{self, Number, Page, escape};
use stackspy_run::{environment, stderr};

use self::contents::{Alive, Baseline, BaselineUser};
use super::check::{BaselinePlan, BudgetCheck};
use super::failure::{self, Bound, Excess};
use super::record::Record;
use crate::AllocReport;

/// A run that is further under its baseline than this, and than the tolerance, makes the baseline
/// stale.
const STALE_PERCENT: f64 = 10.0;
const HOW_TO_UPDATE: &str = "run the test with STACKSPY_UPDATE=1 and commit the file.";

impl Baseline {
    fn of(report: &AllocReport, plan: &BaselinePlan, user: BaselineUser) -> Self {
        let alive = |bound: Bound| {
            let [_, bytes] = bound.metrics();
            let tally = || Tally::of_metrics(report.contexts(), bound.metrics());
            plan.pins_live_heap.then(|| Alive { bytes: report.total(bytes), tally: tally() })
        };
        Self {
            record: Record::of(report),
            peak: alive(Bound::MaxPeakBytes),
            left: alive(Bound::MaxLiveBytes),
            user: Some(user),
            toolchain: Some(toolchain()),
        }
    }

    /// Each total that the plan pins, with the sites that make it up.
    fn totals(&self, plan: &BaselinePlan) -> Vec<(Bound, u64, &Tally)> {
        let Record { allocations, bytes, tally } = &self.record;
        let mut totals =
            vec![(Bound::MaxAllocations, *allocations, tally), (Bound::MaxBytes, *bytes, tally)];
        for (bound, alive) in [(Bound::MaxPeakBytes, &self.peak), (Bound::MaxLiveBytes, &self.left)]
        {
            let alive = alive.as_ref().filter(|_| plan.pins_live_heap);
            totals.extend(alive.map(|alive| (bound, alive.bytes, &alive.tally)));
        }
        totals
    }

    /// Says so if this program is built with another compiler, or for another target.
    fn other_toolchain(&self) -> Option<String> {
        let [compiler, target] = self.toolchain.as_ref().filter(|&made| *made != toolchain())?;
        let [our_compiler, our_target] = toolchain();
        Some(format!(
            "The baseline was made with {compiler} for {target}, and this is {our_compiler} for \
             {our_target}. That alone can change what is allocated."
        ))
    }
}

pub(super) fn toolchain() -> [String; 2] {
    [env!("BUILT_WITH"), env!("BUILT_FOR")].map(str::to_owned)
}

/// Finds a test's source file. The compiler gives source paths from the workspace's root. Tests
/// start in their package, but may have left it.
fn locate(source: &Path) -> PathBuf {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let starts = [Some(startup::folder().to_owned()), package, stackspy_process::program_path()];
    let folders = starts.iter().flatten().flat_map(|start| start.ancestors());
    let found = folders.map(|folder| folder.join(source)).find(|path| path.is_file());
    found.unwrap_or_else(|| source.to_owned())
}

pub(super) fn check(
    name: &str,
    plan: &BaselinePlan,
    report: &AllocReport,
    check: &BudgetCheck,
) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | ' ');
    if name.is_empty() || !name.chars().all(is_plain) {
        return Err(format!(
            "the baseline name {name:?} must be letters, digits, spaces and - _ ."
        ));
    }
    if !(0.0..f64::INFINITY).contains(&plan.tolerance_percent) {
        return Err(format!("the tolerance must be 0 or more, not {}", plan.tolerance_percent));
    }
    let source = locate(Path::new(check.caller.file()));
    let path =
        source.with_file_name("baselines").join(format!("{name}.{}.toml", Build::CURRENT.name()));
    let (shown, baseline) = (escape(&path.to_string_lossy()), Baseline::read(&path));
    let user = user::claim(name, &path, baseline.as_ref().ok(), plan, report, check)?;
    if environment().update {
        Baseline::of(report, plan, user).write(&path).map_err(|error| error.to_string())?;
        stderr::warn(format_args!("wrote {shown}"));
        return Ok(());
    }
    let baseline = baseline.map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("there is no baseline {shown}\nTo make it, {HOW_TO_UPDATE}"),
        _ => {
            format!("{error}\nMend the file, or run the test with STACKSPY_UPDATE=1 to rewrite it.")
        }
    })?;
    if plan.pins_live_heap && (baseline.peak.is_none() || baseline.left.is_none()) {
        return Err(format!(
            "the baseline {shown} does not pin the live heap\nTo add that, {HOW_TO_UPDATE}"
        ));
    }
    judge(name, &baseline, plan, report)
}

fn judge(
    name: &str,
    baseline: &Baseline,
    plan: &BaselinePlan,
    report: &AllocReport,
) -> Result<(), String> {
    let part = |total: u64, percent: f64| (total as f64 * percent / 100.0) as u64;
    let (mut broken, mut far_under) = (Vec::new(), Vec::new());
    for (bound, total, _) in baseline.totals(plan) {
        broken.extend(Excess::of(
            bound,
            total.saturating_add(part(total, plan.tolerance_percent)),
            report,
        ));
        let (actual, gain) =
            (report.total(bound.metric()), part(total, plan.tolerance_percent.max(STALE_PERCENT)));
        if actual < total.saturating_sub(gain) {
            far_under.push((
                bound,
                format!("{}, down from {}", bound.amount(actual), Number::Count(total)),
            ));
        }
    }
    let title = format!("allocation baseline \"{name}\"");
    if !broken.is_empty() {
        let title = format!(
            "{title} exceeded (tolerance {}%): {}",
            plan.tolerance_percent,
            failure::list(&broken)
        );
        let bounds: Vec<_> = broken.iter().map(|excess| excess.bound).collect();
        return Err(explain(&title, &bounds, baseline, plan, report));
    }
    let (bounds, gains): (Vec<_>, Vec<_>) = far_under.into_iter().unzip();
    let title = format!("{title} is stale: {}", gains.join("; "));
    if !bounds.is_empty() && plan.fails_if_stale.unwrap_or(environment().fail_if_stale) {
        return Err(explain(&title, &bounds, baseline, plan, report));
    } else if !bounds.is_empty() {
        stderr::warn(format_args!("{title}. To keep the gain, {HOW_TO_UPDATE}"));
    }
    Ok(())
}

/// The message of a failure: what changed in the totals that `bounds` limit.
fn explain(
    title: &str,
    bounds: &[Bound],
    baseline: &Baseline,
    plan: &BaselinePlan,
    report: &AllocReport,
) -> String {
    let mut page = Page::uncut(report.presentation());
    failure::write_circumstances(&mut page, report);
    for (bound, _, tally) in baseline.totals(plan) {
        // Allocations and bytes share their sites.
        let is_listed = bound == Bound::MaxBytes && bounds.contains(&Bound::MaxAllocations);
        if bounds.contains(&bound) && !is_listed {
            let heading = match bound.needs_live_heap() {
                true => {
                    format!("Changed since the baseline, in blocks and bytes{}:", bound.words())
                }
                false => "Changed since the baseline:".to_owned(),
            };
            if failure::write_changes(
                &mut page,
                &heading,
                tally,
                bound.metrics(),
                bound.metric(),
                report,
            ) {
                page.blank();
            }
        }
    }
    failure::write_advice(&mut page, report);
    if let Some(difference) = baseline.other_toolchain() {
        page.paragraph(&difference);
        page.blank();
    }
    page.paragraph(&format!("If this is intended, {HOW_TO_UPDATE}"));
    text::escape(title) + "\n" + &page.finish()
}
