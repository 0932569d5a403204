//! Finds the functions at some addresses, inlined ones too, in one pass over a unit's entries.

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef};

use super::lines::Place;
use super::pages::PageLimit;
use super::sections::Bytes;
use super::units::indices_in;

const BYTES_BETWEEN_CHECKS: usize = 512 << 10;

/// A function whose code holds an address.
#[derive(Clone, Copy)]
pub(super) struct Call {
    /// The function's entry in its unit.
    pub(super) entry: UnitOffset,
    /// Where the function around this one calls it, if it is inlined.
    pub(super) called_at: Option<Place>,
}

/// A function whose children are being read.
struct OpenFunction {
    entry: UnitOffset,
    depth: isize,
    holds_address: bool,
}

/// For each sorted address, the function that holds it and then those that are inlined there.
pub(super) fn at(unit: UnitRef<Bytes>, addresses: &[u64], pages: &PageLimit) -> Vec<Vec<Call>> {
    let mut calls = vec![Vec::new(); addresses.len()];
    // What has been found before a damaged entry still holds.
    let _ = find(unit, addresses, pages, &mut calls);
    calls
}

fn find(
    unit: UnitRef<Bytes>,
    addresses: &[u64],
    pages: &PageLimit,
    calls: &mut [Vec<Call>],
) -> gimli::Result<()> {
    let (mut entries, mut function) = (unit.entries_raw(None)?, DebuggingInformationEntry::null());
    let mut open: Vec<OpenFunction> = Vec::new();
    let (mut missing, mut next_check) = (addresses.len(), 0);
    while !entries.is_empty() && (missing > 0 || !open.is_empty()) {
        let (entry, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        while open.last().is_some_and(|function| function.depth >= depth) {
            open.pop();
        }
        let caller = match (abbreviation.tag(), open.last()) {
            (gimli::DW_TAG_subprogram, _) if has_code(abbreviation) => None,
            (gimli::DW_TAG_inlined_subroutine, Some(caller)) if caller.holds_address => {
                Some(caller.entry)
            }
            _ => continue,
        };
        unit.entries_raw(Some(entry))?.read_entry(&mut function)?;
        let (mut ranges, mut holds_address) = (unit.die_ranges(&function)?, false);
        while let Some(code) = ranges.next()? {
            for chain in &mut calls[indices_in(addresses, code)] {
                // Of functions that the linker has merged, the first keeps the address.
                if chain.last().map(|call| call.entry) == caller {
                    missing -= usize::from(chain.is_empty());
                    chain.push(Call { entry, called_at: place_of_call(&function) });
                    holds_address = true;
                }
            }
        }
        open.push(OpenFunction { entry, depth, holds_address });
        if entry.0 >= next_check {
            pages.enforce();
            next_check = entry.0 + BYTES_BETWEEN_CHECKS;
        }
    }
    Ok(())
}

fn has_code(abbreviation: &gimli::Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
    names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

fn place_of_call(function: &DebuggingInformationEntry<Bytes>) -> Option<Place> {
    let AttributeValue::FileIndex(file) = function.attr_value(gimli::DW_AT_call_file)? else {
        return None;
    };
    let number = |name| function.attr(name).and_then(|it| it.udata_value()).unwrap_or(0) as u32;
    Some(Place {
        file,
        line: number(gimli::DW_AT_call_line),
        column: number(gimli::DW_AT_call_column),
    })
}
