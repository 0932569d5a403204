//! Finds the unit of debug info that describes each of some addresses.

use std::collections::BTreeMap;

use gimli::{DebugInfoOffset, Dwarf, Range, UnitHeader};
use hashbrown::HashSet;

use super::pages::PageLimit;
use super::sections::Bytes;

/// The indices of those sorted addresses that lie in a range of code.
pub(super) fn indices_in(addresses: &[u64], code: Range) -> std::ops::Range<usize> {
    // The linker moves the functions that it has discarded to address 0.
    if code.begin == 0 {
        return 0..0;
    }
    let start = addresses.partition_point(|&address| address < code.begin);
    // Few of a program's functions hold any of the addresses.
    if start == addresses.len() || addresses[start] >= code.end {
        return start..start;
    }
    start..start + addresses[start..].partition_point(|&address| address < code.end)
}

/// Where each unit starts in its section.
pub(super) fn starts(dwarf: &Dwarf<Bytes>, pages: &PageLimit) -> Vec<DebugInfoOffset> {
    let (mut headers, mut starts) = (dwarf.units(), Vec::new());
    while let Ok(Some(header)) = headers.next() {
        starts.extend(header.debug_info_offset());
        if starts.len().is_multiple_of(16) {
            pages.enforce();
        }
    }
    starts
}

/// The sorted addresses, by the unit that covers them. The key `None` has those that no unit covers.
pub(super) fn assign(
    dwarf: &Dwarf<Bytes>,
    starts: &[DebugInfoOffset],
    addresses: &[u64],
    pages: &PageLimit,
) -> BTreeMap<Option<DebugInfoOffset>, Vec<u64>> {
    let mut owners = vec![None; addresses.len()];
    let mut claim = |unit, code| {
        for owner in &mut owners[indices_in(addresses, code)] {
            owner.get_or_insert(unit);
        }
    };
    let (mut indexed, mut sets) = (HashSet::new(), dwarf.debug_aranges.headers());
    while let Ok(Some(set)) = sets.next() {
        let (unit, mut entries) = (set.debug_info_offset(), set.entries());
        while let Ok(Some(entry)) = entries.next() {
            claim(unit, entry.range());
        }
        indexed.insert(unit);
    }
    // Some compilers write no index, as Clang does by default.
    for &unit in starts.iter().filter(|&unit| !indexed.contains(unit)) {
        let ranges = dwarf.unit_header(unit).and_then(|header| code_of(dwarf, header));
        ranges.into_iter().flatten().for_each(|code| claim(unit, code));
        pages.enforce();
    }
    let mut by_unit = BTreeMap::<_, Vec<u64>>::new();
    for (owner, &address) in owners.into_iter().zip(addresses) {
        by_unit.entry(owner).or_default().push(address);
    }
    by_unit
}

fn code_of<'a>(
    dwarf: &Dwarf<Bytes<'a>>,
    header: UnitHeader<Bytes<'a>>,
) -> gimli::Result<Vec<Range>> {
    let abbreviations = dwarf.abbreviations(&header)?;
    let root = header.entries_raw(&abbreviations, None)?.read_abbreviation()?;
    let tells_code = |attribute: &gimli::AttributeSpecification| {
        matches!(attribute.name(), gimli::DW_AT_ranges | gimli::DW_AT_high_pc)
    };
    // Most units without an index hold only functions that were inlined elsewhere.
    if !root.is_some_and(|root| root.attributes().iter().any(tells_code)) {
        return Ok(Vec::new());
    }
    let unit = gimli::Unit::new_with_abbreviations(dwarf, header, abbreviations)?;
    let (mut ranges, mut code) = (dwarf.unit_ranges(&unit)?, Vec::new());
    while let Some(range) = ranges.next()? {
        code.push(range);
    }
    Ok(code)
}
