//! Reads the names of a function's entry, which may refer to entries in other units for them.

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitOffset, UnitRef};

use super::pages::PageLimit;
use super::sections::Bytes;
use super::units;

/// The longest chain of references that is followed. A damaged file may have a circle.
const MOST_REFERENCES: u8 = 16;
/// How many of the units that entries refer to stay parsed.
const MOST_KEPT_UNITS: usize = 32;

/// What a function is called.
#[derive(Clone, Default)]
pub(super) struct Names<'a> {
    /// The mangled name, if the build has such.
    pub(super) linked: Option<Bytes<'a>>,
    /// The name without a path, which alone has the generic arguments under legacy mangling.
    pub(super) bare: Option<Bytes<'a>>,
    /// The line that the function starts at. `line-tables-only` has none.
    pub(super) line: Option<u32>,
}

/// The units of one file, for the references that lead into them.
pub(super) struct Units<'dwarf, 'a> {
    dwarf: &'dwarf Dwarf<Bytes<'a>>,
    pages: &'dwarf PageLimit<'dwarf>,
    starts: OnceCell<Vec<DebugInfoOffset>>,
    /// The units that were last referred to, the latest last.
    kept: Vec<Rc<Unit<Bytes<'a>>>>,
    /// The units of the file into which `dwz` has moved shared entries.
    supplement: Option<Box<Self>>,
}

impl<'dwarf, 'a> Units<'dwarf, 'a> {
    pub(super) fn of(dwarf: &'dwarf Dwarf<Bytes<'a>>, pages: &'dwarf PageLimit) -> Self {
        let supplement = dwarf.sup().map(|supplement| Box::new(Self::of(supplement, pages)));
        Self { dwarf, pages, starts: OnceCell::new(), kept: Vec::new(), supplement }
    }

    pub(super) fn starts(&self) -> &[DebugInfoOffset] {
        self.starts.get_or_init(|| units::starts(self.dwarf, self.pages))
    }

    /// The names of an entry in one of these units.
    pub(super) fn names(&mut self, unit: &Unit<Bytes<'a>>, entry: UnitOffset) -> Names<'a> {
        self.follow(unit, entry, MOST_REFERENCES).unwrap_or_default()
    }

    fn follow(&mut self, unit: &Unit<Bytes<'a>>, at: UnitOffset, hops: u8) -> Option<Names<'a>> {
        let entry = unit.entry(at).ok().filter(|_| hops > 0)?;
        let text = |name| UnitRef::new(self.dwarf, unit).attr_string(entry.attr_value(name)?).ok();
        let linked =
            text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
        let line = entry.attr(gimli::DW_AT_decl_line).and_then(|line| line.udata_value());
        let own =
            Names { linked, bare: text(gimli::DW_AT_name), line: line.map(|line| line as u32) };
        self.pages.enforce();
        if own.bare.is_some() {
            return Some(own);
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let referred = match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
            Some(AttributeValue::UnitRef(at)) => self.follow(unit, at, hops - 1),
            Some(AttributeValue::DebugInfoRef(at)) => self.follow_into_unit(at, hops - 1),
            Some(AttributeValue::DebugInfoRefSup(at)) => {
                self.supplement.as_mut().and_then(|units| units.follow_into_unit(at, hops - 1))
            }
            _ => None,
        };
        let referred = referred.unwrap_or_default();
        Some(Names { linked: own.linked.or(referred.linked), ..referred })
    }

    fn follow_into_unit(&mut self, at: DebugInfoOffset, hops: u8) -> Option<Names<'a>> {
        let holds_entry = |unit: &Rc<Unit<_>>| at.to_unit_offset(&unit.header).is_some();
        let unit = match self.kept.iter().rposition(holds_entry) {
            Some(index) => self.kept.remove(index),
            None => {
                let after = self.starts().partition_point(|&start| start <= at);
                let header = self.dwarf.unit_header(*self.starts()[..after].last()?).ok()?;
                let mut unit = self.dwarf.unit(header).ok()?;
                // The table of files is the larger part of a unit, and names do not need it.
                unit.line_program = None;
                Rc::new(unit)
            }
        };
        if self.kept.len() == MOST_KEPT_UNITS {
            self.kept.remove(0);
        }
        self.kept.push(unit.clone());
        self.follow(&unit, at.to_unit_offset(&unit.header)?, hops)
    }
}
