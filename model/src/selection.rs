//! The settings that choose frames. [`Selection::proves_counted`] runs in the allocator hook.

use crate::internals::LimitInternals;
use crate::{FrameData, Limit, Origin, path, source};

/// The frames in a context unless told otherwise.
pub const DEFAULT_CONTEXT_SIZE: Limit = Limit::AtMost(5);

/// The settings that choose frames. `None` and empty mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Counted frames in a context.
    pub context_size: Option<Limit>,
    /// Whether frames of the standard library and its like are dropped.
    pub exclude_library: Option<bool>,
    /// Path prefixes of more frames to drop.
    pub exclude: Vec<String>,
    /// Path prefixes of the frames that count; empty if all do.
    pub focus: Vec<String>,
    /// Whether all that the user's nearest frame has called is charged to that frame.
    pub mine: Option<bool>,
}

impl Selection {
    /// These settings, with `fallback` filling what they leave open.
    #[must_use]
    pub fn or(&self, fallback: &Self) -> Self {
        let pick = |own: &Vec<String>, other| if own.is_empty() { other } else { own.clone() };
        Self {
            context_size: self.context_size.or(fallback.context_size),
            exclude_library: self.exclude_library.or(fallback.exclude_library),
            exclude: pick(&self.exclude, fallback.exclude.clone()),
            focus: pick(&self.focus, fallback.focus.clone()),
            mine: self.mine.or(fallback.mine),
        }
    }

    /// The counted frames in a context; at least one.
    pub fn size(&self) -> usize {
        self.context_size.unwrap_or(DEFAULT_CONTEXT_SIZE).get().max(1)
    }

    /// Whether a symbol's name alone proves that its frame will count toward the context size. In
    /// doubt the answer is no, so that the walk goes further.
    pub fn proves_counted(&self, name: &str, is_v0: bool) -> bool {
        let path = path::plain(name);
        let may_be_library = path::is_library(&path) || (is_v0 && path::may_be_library_impl(name));
        let drops_library = self.exclude_library != Some(false) || !self.exclude.is_empty();
        let may_be_dropped = (may_be_library && drops_library)
            || matches_any(&self.exclude, &path)
            || is_profiler(&path)
            // Names without a path are C functions and the allocator's entry points.
            || !path.contains("::")
            || path.starts_with("__rustc::");
        !may_be_dropped && (self.focus.is_empty() || matches_any(&self.focus, &path))
    }
}

fn matches_any(prefixes: &[String], path: &str) -> bool {
    prefixes.iter().any(|prefix| path::has_prefix(path, prefix))
}

/// Whether a frame with this [path](path_of) matches a prefix. Library code also goes by its file,
/// since names such as `<u64>::wrapping_mul` and `<my::Id as ToString>::to_string` tell no crate.
pub fn frame_matches(prefixes: &[String], frame: &FrameData, path: &str) -> bool {
    let home = || match &frame.section {
        Some(section) => source::module(section.source()),
        None => path::is_of_primitive(path).then(|| "core".to_owned()),
    };
    let is_library = frame.origin == Origin::Library && !prefixes.is_empty();
    matches_any(prefixes, path)
        || (is_library && home().is_some_and(|home| matches_any(prefixes, &home)))
}

/// Whether a plain path is stackspy's own, such as `measure` around the user's closure.
pub fn is_profiler(path: &str) -> bool {
    let root = path.split("::").next().unwrap_or_default();
    matches!(root.strip_prefix("stackspy"), Some(rest)
        if matches!(rest, "" | "_alloc_spy" | "_model" | "_probe" | "_process" | "_report" | "_run" | "_sampler" | "_stacks"))
}

/// The path that prefixes are matched against. With `line-tables-only`, an inlined frame has
/// no path of its own, but a dependency's file tells its module.
pub fn path_of(frame: &FrameData) -> String {
    let path = path::plain(&frame.name);
    let file = frame
        .section
        .as_ref()
        .filter(|_| frame.origin != Origin::Library && !path::has_module(&path));
    match file.and_then(|section| source::module(section.source())) {
        Some(module) => format!("{module}::{path}"),
        None => path,
    }
}
