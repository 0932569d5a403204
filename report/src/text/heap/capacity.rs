//! The `capacity` view.

use std::cmp::Reverse;

use stackspy_model::scan::Moment;
use stackspy_model::{Recording, SaturatingSum};

use super::holders::describe_moment;
use super::rows::{remark, row_of};
use crate::text::section::{Section, table_of};
use crate::text::{Number, Row};
use crate::views::capacity::{self, Fit, Site};
use crate::views::holders;

pub(super) fn sections(recording: &Recording, limit: usize) -> Vec<Section> {
    let moment = holders::moments(recording).first().copied().unwrap_or(Moment::Now);
    let scans = recording.scans.iter().filter(|scan| scan.moment == moment);
    let (all, at_ns) = scans.fold((0u64, 0), |(bytes, at), scan| {
        (bytes.saturating_add(scan.bytes()), scan.at_ns.max(at))
    });
    let sites = capacity::sites(recording, moment);
    let with_spare = Vec::from_iter(sites.iter().filter(|site| site.spare_bytes > 0));
    let spare = with_spare.iter().map(|site| site.spare_bytes).saturating_sum();
    let mut grown = Vec::from_iter(sites.iter().filter(|site| site.final_sizes.count() > 0));
    grown.sort_by_key(|site| Reverse((site.resizes, site.moved_bytes)));
    let [resizes, moved] = [|site: &&Site| site.resizes, |site: &&Site| site.moved_bytes]
        .map(|of| grown.iter().map(of).saturating_sum());
    let name = &recording.facts.name;
    vec![
        Section {
            title: format!(
                "Capacity in {name}, {}: {} of {} is spare",
                describe_moment(recording, moment, at_ns, all),
                Number::Bytes(spare),
                Number::Bytes(all)
            ),
            table: table_of("site", &["spare", "elements", "blocks"], &with_spare, limit, |site| {
                spare_row(site)
            }),
            closing: Vec::new(),
        },
        Section {
            title: format!(
                "Growth in {name}: {} have moved {}",
                Number::counted(resizes, "step"),
                Number::Bytes(moved)
            ),
            table: table_of("site", &["steps", "moved"], &grown, limit, |site| growth_row(site)),
            closing: Vec::new(),
        },
    ]
}

fn spare_row(site: &Site) -> Row {
    let (mut row, all) = (row_of(&site.group), site.lengths.count());
    if let Some((((capacity, with_capacity), (length, with_length)), (most, _))) =
        site.capacities.mode().zip(site.lengths.mode()).zip(site.lengths.quantile(95))
    {
        let [capacity, length, most] = [capacity, length, most].map(Number::Count);
        let share = |count| Number::Share(count, all).within(4);
        let room = if with_capacity == all {
            format!("room for {capacity}")
        } else {
            format!("{} have room for {capacity}", share(with_capacity))
        };
        row.details.push(remark(match all {
            1 => format!("{room}; holds {length}"),
            _ if with_length >= all.div_ceil(2) => {
                format!("{room}; {} hold {length}", share(with_length))
            }
            _ => format!("{room}; 95% hold up to {most}"),
        }));
    }
    let numbers = vec![
        Number::Bytes(site.spare_bytes),
        Number::Count(site.spare_elements),
        Number::Count(all),
    ];
    Row { numbers, weight: site.spare_bytes, ..row }
}

fn growth_row(site: &Site) -> Row {
    let (mut row, grown) = (row_of(&site.group), site.final_sizes.count());
    let fit = match site.fit() {
        Some(Fit::Elements(count)) => format!("with_capacity({count})"),
        Some(Fit::Bytes(bytes)) => format!("room for {}", Number::Bytes(bytes)),
        None => String::new(),
    };
    // Blocks that another site has made may grow here.
    let of_all = if site.made >= grown {
        format!(" of {}", Number::Count(site.made))
    } else {
        String::new()
    };
    let part = if grown < 20 { "would do" } else { "fits 95% of those" };
    row.details.push(remark(format!("{}{of_all} grew; {fit} {part}", Number::Count(grown))));
    Row {
        numbers: vec![Number::Count(site.resizes), Number::Bytes(site.moved_bytes)],
        weight: site.resizes,
        ..row
    }
}
