//! Selects frames and probes by name, source, language, tags and lines.

use std::ops::RangeInclusive;

use stackspy_process::{Unrecorded, gate};
use wildmatch::WildMatch;

use crate::internals::EntryInternals;
use crate::{SourceSection, StackTraceEntry, Tag};

/// Wildcard patterns, of which those that start with `!` leave out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patterns(Unrecorded<Vec<String>>);

impl Patterns {
    /// Wraps the patterns.
    pub fn new(patterns: Vec<String>) -> Self {
        Self(patterns.into())
    }

    /// A copy of the patterns.
    pub fn to_vec(&self) -> Vec<String> {
        self.0.to_vec()
    }

    fn add(&mut self, pattern: &str) {
        self.0.update(|patterns| patterns.push(pattern.to_owned()));
    }

    /// Whether no `!` pattern matches, and some other does or there is none.
    pub fn accepts(&self, text: &str) -> bool {
        self.accepts_any(&[text])
    }

    fn accepts_any(&self, texts: &[&str]) -> bool {
        let _own_work = gate::own_work();
        let matches = |pattern: &str| {
            let pattern = WildMatch::new(pattern);
            texts.iter().any(|text| pattern.matches(text))
        };
        let mut wanted = self.0.iter().filter(|pattern| !pattern.starts_with('!')).peekable();
        let mut unwanted = self.0.iter().filter_map(|pattern| pattern.strip_prefix('!'));
        (wanted.peek().is_none() || wanted.any(|pattern| matches(pattern)))
            && !unwanted.any(matches)
    }
}

/// Selects guest frames, probes and allocation sites.
///
/// Each method adds an alternative to its criterion. A place passes when every criterion has an
/// alternative that it meets. In patterns, `*` is any text, `?` is one character, and a leading
/// `!` leaves out what matches.
///
/// ```
/// # use stackspy_model::{SourceFilter, Tag};
/// let filter = SourceFilter::new().root("parse*").root("lex*").file("!vendor/*").tag(Tag::ROOT);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SourceFilter(Criteria);

/// The contents of a [`SourceFilter`]. An empty criterion passes everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Criteria {
    /// Patterns for the name of the function or root.
    pub roots: Patterns,
    /// Patterns for the source's path.
    pub files: Patterns,
    /// Patterns for the language.
    pub languages: Patterns,
    /// Patterns for the names of tags.
    pub tags: Patterns,
    /// Ranges of lines, of which the section must overlap one.
    pub lines: Unrecorded<Vec<RangeInclusive<u32>>>,
    /// Whether the source must be internal, or must not be.
    pub internal: Option<bool>,
}

impl SourceFilter {
    /// A filter that everything passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pattern for the name of the function or root.
    pub fn root(mut self, pattern: &str) -> Self {
        self.0.roots.add(pattern);
        self
    }

    /// Adds a pattern for the source. It may match the whole path, or its end from any folder on.
    pub fn file(mut self, pattern: &str) -> Self {
        self.0.files.add(pattern);
        self
    }

    /// Adds a pattern for the language. Native frames have the language `native`.
    pub fn language(mut self, pattern: &str) -> Self {
        self.0.languages.add(pattern);
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: Tag) -> Self {
        self.0.tags.add(tag.name());
        self
    }

    /// Adds a range of lines that the section must overlap.
    pub fn lines(mut self, lines: RangeInclusive<u32>) -> Self {
        self.0.lines.update(|all| all.push(lines));
        self
    }

    /// Passes only internal sources, or only the others.
    pub fn internal(mut self, internal: bool) -> Self {
        self.0.internal = Some(internal);
        self
    }

    /// Whether the frame passes. A native frame counts as a root.
    pub fn matches(&self, entry: &StackTraceEntry) -> bool {
        if entry.is_guest() {
            self.matches_place(entry.name(), entry.data().definition(), entry.tags())
        } else {
            self.passes(entry.name(), entry.section(), "native", &[Tag::ROOT])
        }
    }

    fn passes(
        &self,
        name: &str,
        section: Option<&SourceSection>,
        language: &str,
        tags: &[Tag],
    ) -> bool {
        let _own_work = gate::own_work();
        let source = section.map_or("", SourceSection::source);
        let path_ends = source.match_indices(['/', '\\']).map(|(at, _)| &source[at + 1..]);
        let overlaps = |lines: &RangeInclusive<u32>| {
            section.is_some_and(|s| s.line() <= *lines.end() && s.end_line() >= *lines.start())
        };
        let is_internal = section.is_some_and(SourceSection::is_internal);
        self.0.roots.accepts(name)
            && self.0.files.accepts_any(&path_ends.chain([source]).collect::<Vec<_>>())
            && self.0.languages.accepts(language)
            && self.0.tags.accepts_any(&tags.iter().map(Tag::name).collect::<Vec<_>>())
            && (self.0.lines.is_empty() || self.0.lines.iter().any(overlaps))
            && self.0.internal.is_none_or(|internal| internal == is_internal)
    }
}

/// What stackspy's own crates need of a filter. `stackspy` does not export it.
pub trait FilterInternals: Sized {
    /// All that the filter asks for.
    fn criteria(&self) -> &Criteria;

    /// All that the filter asks for, to change it.
    fn criteria_mut(&mut self) -> &mut Criteria;

    /// Whether a sampled native function passes. Languages, tags and lines choose only among
    /// guest frames.
    fn matches_sampled(&self, entry: &StackTraceEntry) -> bool;

    /// Whether a place in a guest program passes.
    fn matches_place(&self, root: &str, section: Option<&SourceSection>, tags: &[Tag]) -> bool;

    /// Whether the tags criterion is set, and passes `tag`.
    fn asks_for(&self, tag: &Tag) -> bool;

    /// Whether the tags criterion is set.
    fn has_tags(&self) -> bool;

    /// This filter, with each criterion that `other` sets replaced by that one.
    fn overridden_by(&self, other: &Self) -> Self;
}

#[doc(hidden)]
impl FilterInternals for SourceFilter {
    fn criteria(&self) -> &Criteria {
        &self.0
    }

    fn criteria_mut(&mut self) -> &mut Criteria {
        &mut self.0
    }

    fn matches_sampled(&self, entry: &StackTraceEntry) -> bool {
        let (roots, files) = (self.0.roots.clone(), self.0.files.clone());
        (roots.0.is_empty() && files.0.is_empty())
            || Self(Criteria { roots, files, ..Criteria::default() }).matches(entry)
    }

    fn matches_place(&self, root: &str, section: Option<&SourceSection>, tags: &[Tag]) -> bool {
        let language = section.and_then(SourceSection::language).unwrap_or_default();
        self.passes(root, section, language, tags)
    }

    fn asks_for(&self, tag: &Tag) -> bool {
        !self.0.tags.0.is_empty() && self.0.tags.accepts(tag.name())
    }

    fn has_tags(&self) -> bool {
        !self.0.tags.0.is_empty()
    }

    fn overridden_by(&self, other: &Self) -> Self {
        let pick = |own: &Patterns, theirs: &Patterns| {
            if theirs.0.is_empty() { own.clone() } else { theirs.clone() }
        };
        Self(Criteria {
            roots: pick(&self.0.roots, &other.0.roots),
            files: pick(&self.0.files, &other.0.files),
            languages: pick(&self.0.languages, &other.0.languages),
            tags: pick(&self.0.tags, &other.0.tags),
            lines: if other.0.lines.is_empty() { &self.0.lines } else { &other.0.lines }.clone(),
            internal: other.0.internal.or(self.0.internal),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(filter: SourceFilter) -> bool {
        let section = SourceSection::new("app/lib/fib.mini", 10).with_end(20, 1);
        filter.matches_place("fib", Some(&section.with_language("mini")), &[Tag::ROOT])
    }

    #[test]
    fn alternatives_are_ored_and_criteria_anded() {
        assert!(passes(SourceFilter::new()));
        assert!(passes(SourceFilter::new().root("main").root("f?b")));
        assert!(passes(SourceFilter::new().tag(Tag::LOOP).tag(Tag::ROOT).language("mini")));
        assert!(!passes(SourceFilter::new().root("fib").language("lua")));
        assert!(!passes(SourceFilter::new().root("fib").tag(Tag::STATEMENT)));
    }

    #[test]
    fn a_negated_pattern_wins() {
        assert!(passes(SourceFilter::new().root("!main")));
        assert!(!passes(SourceFilter::new().root("*").root("!fi*")));
    }

    #[test]
    fn files_match_from_any_folder_on() {
        assert!(passes(SourceFilter::new().file("fib.mini")));
        assert!(passes(SourceFilter::new().file("lib/*")));
        assert!(!passes(SourceFilter::new().file("ib.mini")));
    }

    #[test]
    fn lines_must_overlap_and_internal_must_agree() {
        assert!(passes(SourceFilter::new().lines(1..=3).lines(20..=30).internal(false)));
        assert!(!passes(SourceFilter::new().lines(21..=30)));
        assert!(!passes(SourceFilter::new().internal(true)));
    }
}
