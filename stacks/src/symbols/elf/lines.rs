//! Finds the lines of some addresses, in one pass over a unit's line table.

use std::sync::Arc;

use gimli::{ColumnType, LineRow, Range, UnitRef};
use hashbrown::HashMap;
use stackspy_model::SourceSection;

use super::pages::PageLimit;
use super::sections::Bytes;
use super::units::indices_in;

const ROWS_BETWEEN_CHECKS: usize = 1 << 16;

/// A place in the source, with its file as an index into the unit's line table.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) file: u64,
    pub(super) line: u32,
    pub(super) column: u32,
}

impl Place {
    fn of(row: &LineRow) -> Self {
        let column = match (row.line(), row.column()) {
            (Some(_), ColumnType::Column(column)) => column.get() as u32,
            _ => 0,
        };
        Self {
            file: row.file_index(),
            line: row.line().map_or(0, |line| line.get() as u32),
            column,
        }
    }
}

/// The place of each sorted address.
pub(super) fn places(
    unit: UnitRef<Bytes>,
    addresses: &[u64],
    pages: &PageLimit,
) -> Vec<Option<Place>> {
    let mut places = vec![None; addresses.len()];
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
        return places;
    };
    let (mut missing, mut count) = (addresses.len(), 0);
    // The row before, unless this one begins a sequence.
    let mut previous: Option<LineRow> = None;
    // The first address from the previous row on.
    let mut next_wanted = u64::MAX;
    while let Ok(Some((_, &row))) = rows.next_row() {
        match previous {
            Some(previous) if row.address() > next_wanted => {
                let found =
                    indices_in(addresses, Range { begin: previous.address(), end: row.address() });
                next_wanted = addresses.get(found.end).copied().unwrap_or(u64::MAX);
                for place in places[found].iter_mut().filter(|place| place.is_none()) {
                    *place = Some(Place::of(&previous));
                    missing -= 1;
                }
            }
            Some(_) => {}
            None => {
                let rest = indices_in(addresses, Range { begin: row.address(), end: u64::MAX });
                next_wanted = addresses[rest].first().copied().unwrap_or(u64::MAX);
            }
        }
        if missing == 0 {
            break;
        }
        previous = (!row.end_sequence()).then_some(row);
        count += 1;
        if count % ROWS_BETWEEN_CHECKS == 0 {
            pages.enforce();
        }
    }
    places
}

/// The paths of a unit's files, each of which is put together once.
pub(super) struct FilePaths<'unit, 'a> {
    unit: UnitRef<'unit, Bytes<'a>>,
    paths: HashMap<u64, Option<Arc<str>>>,
}

impl<'unit, 'a> FilePaths<'unit, 'a> {
    pub(super) fn of(unit: UnitRef<'unit, Bytes<'a>>) -> Self {
        Self { unit, paths: HashMap::new() }
    }

    pub(super) fn section(&mut self, place: Place) -> Option<SourceSection> {
        let path = self.paths.entry(place.file).or_insert_with(|| path(self.unit, place.file));
        Some(SourceSection::new(path.clone()?, place.line).with_column(place.column))
    }
}

fn path(unit: UnitRef<Bytes>, index: u64) -> Option<Arc<str>> {
    let table = unit.line_program.as_ref()?.header();
    // Before DWARF 5, index 0 means no file.
    let file = table.file(index).filter(|_| index > 0 || table.version() >= 5)?;
    // Directory 0 is the one that the compiler ran in.
    let directory = file.directory(table).filter(|_| file.directory_index() > 0);
    let directory = directory.and_then(|directory| unit.attr_string(directory).ok());
    let parts = [unit.comp_dir, directory, Some(unit.attr_string(file.path_name()).ok()?)];
    let mut path = String::new();
    for part in parts.iter().flatten().map(Bytes::to_string_lossy) {
        // `PathBuf` would join by the rules of the system that reads the file.
        if part.starts_with('/') {
            path.clear();
        } else if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path += &part;
    }
    Some(path.into())
}
