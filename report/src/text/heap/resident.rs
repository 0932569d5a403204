//! The `resident` view.

use std::cmp::Reverse;

use stackspy_model::{Metric, Recording, Resident};

use crate::text::allocations::site_row;
use crate::text::section::{Section, table_of};
use crate::text::{Number, Row};
use crate::views::context::{self, Site};

/// The resident bytes that need no explanation.
const USUAL_BYTES: u64 = 32 << 20;
const USUAL_FACTOR: u64 = 4;

/// A line that points to the view, if far more is resident than the live heap explains.
pub(crate) fn hint(recording: &Recording) -> Option<String> {
    let resident = recording.facts.resident?;
    let unexplained = resident.free.saturating_add(resident.other).saturating_add(resident.stacks);
    (unexplained > USUAL_BYTES.saturating_add(resident.live.saturating_mul(USUAL_FACTOR))).then(
        || {
            format!(
                "{} is resident, far more than is alive. The view `resident` tells why.",
                Number::Bytes(resident.total())
            )
        },
    )
}

pub(super) fn sections(recording: &Recording, limit: usize) -> Vec<Section> {
    let Some(resident) = recording.facts.resident else { return Vec::new() };
    let Resident { live, free, stacks, files, other, own, .. } = resident;
    let parts = [
        (live, "alive"),
        (free, "free in the allocator"),
        (stacks, "stacks"),
        (files, "files"),
        (other, "other mappings"),
        (own, "stackspy"),
    ];
    let parts = parts.map(|(bytes, what)| format!("{} {what}", Number::Bytes(bytes))).join(" + ");
    let title = format!(
        "Resident in {}: {} = {parts}",
        recording.facts.name,
        Number::Bytes(resident.total())
    );
    let mut sections = vec![Section { title, ..Section::default() }];
    let (sites, totals) = (context::sites(context::contexts(recording).0), recording.totals());
    // Less than this is in every program.
    let least = (resident.total() / 100).max(256 << 10);
    let [kept, untouched] =
        [Metric::KeptBytes, Metric::UntouchedBytes].map(|metric| totals.get(metric));
    if kept >= least {
        let title = format!(
            "{} of the free part lies in pages that a few survivors keep",
            Number::Bytes(kept)
        );
        sections.push(by_site(title, &sites, (Metric::KeptBytes, "kept"), limit));
    }
    if untouched >= least {
        let title = format!(
            "{} more is alive and has never been touched, so it takes no memory",
            Number::Bytes(untouched)
        );
        sections.push(by_site(title, &sites, (Metric::UntouchedBytes, "untouched"), limit));
    }
    sections.push(Section {
        title: verdict(recording, resident, kept, totals.get(Metric::PeakBytes)),
        ..Section::default()
    });
    sections
}

fn by_site(
    title: String,
    sites: &[Site],
    (metric, column): (Metric, &str),
    limit: usize,
) -> Section {
    let mut sites = Vec::from_iter(sites.iter().filter(|site| site.value(metric) > 0));
    sites.sort_by_key(|site| Reverse(site.value(metric)));
    let row = |site: &&Site| {
        let [weight, bytes, blocks] =
            [metric, Metric::LiveBytes, Metric::LiveBlocks].map(|metric| site.value(metric));
        Row {
            numbers: vec![Number::Bytes(weight), Number::Bytes(bytes), Number::Count(blocks)],
            weight,
            ..site_row(site, metric)
        }
    };
    Section {
        title,
        table: table_of("site", &[column, "alive", "blocks"], &sites, limit, row),
        closing: Vec::new(),
    }
}

fn verdict(recording: &Recording, resident: Resident, kept: u64, peak: u64) -> String {
    const TO_SEE_C: &str = "`stackspy run` or `track_malloc!` shows what C code allocates.";
    let Resident { live, free, stacks, files, other, own, knows_all_blocks } = resident;
    let largest = [live, free, stacks, files, other, own].into_iter().max().unwrap_or(0);
    let verdict = if largest == live {
        "the largest part is alive. The views `sites` and `holders` tell where it comes from and what keeps it.".to_owned()
    } else if largest == files {
        "the largest part is mapped files, such as the program's code. The kernel takes those back when it needs to.".to_owned()
    } else if largest == stacks {
        "the largest part is the stacks of threads. Fewer threads or shallower calls would take less.".to_owned()
    } else if largest == other {
        let of_c = if knows_all_blocks { "" } else { ", and large blocks of C code" };
        format!(
            "the largest part has not come from the allocator. It is statics, memory that the program maps by itself{of_c}."
        )
    } else if largest == own {
        "the largest part is stackspy's own, and goes with it.".to_owned()
    } else if !knows_all_blocks && free / 2 > peak {
        format!(
            "the allocator has far more than this heap has ever had, so blocks that are not recorded may take it. {TO_SEE_C}"
        )
    } else if recording.facts.sample_every.is_some() {
        "the allocator keeps memory that has been freed. An exact heap tells whether survivors keep its pages.".to_owned()
    } else if kept >= free / 2 {
        "a few survivors keep pages that are otherwise free. Make them apart from the blocks that die, or copy them \
         once those are gone."
            .to_owned()
    } else if knows_all_blocks {
        "the allocator keeps free pages that no block is in. It could give them back, as glibc does on `malloc_trim`.".to_owned()
    } else {
        format!(
            "the allocator has pages that no recorded block is in. Unless C code uses them, it could give them back, as \
             glibc does on `malloc_trim`. {TO_SEE_C}"
        )
    };
    format!("Verdict: {verdict}")
}
