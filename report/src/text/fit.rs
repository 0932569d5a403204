//! Makes names harmless to a terminal, and shortens them by dropping their least telling part.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{StackTraceEntry, path, source};
use unicode_width::UnicodeWidthStr;

/// Spells out control characters and those that reorder or break lines.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The start of `text`, with an ellipsis if some is missing.
pub fn keep_start(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let starts = text.char_indices().map(|(end, _)| &text[..end]);
    let start = starts.take_while(|start| start.width() < width).last();
    start.map(|start| format!("{start}…")).unwrap_or_default()
}

fn keep_end(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let ends = text.char_indices().rev().map(|(start, _)| &text[start..]);
    let end = ends.take_while(|end| end.width() < width).last();
    end.map(|end| format!("…{end}")).unwrap_or_default()
}

/// Ever shorter forms of a function's name: without generics, then without leading modules.
pub(crate) fn name_forms(frame: &StackTraceEntry) -> Vec<String> {
    let name = escape(frame.name());
    if !frame.data().has_rust_name() {
        return vec![name];
    }
    let plain = path::plain(&name).replace("{{closure}}", "{closure}");
    let segments: Vec<&str> = plain.split("::").collect();
    let closures = segments.iter().rev().take_while(|segment| segment.starts_with('{')).count();
    let last_start = segments.len().saturating_sub(closures + 2);
    let tails = (0..=last_start).map(|start| segments[start..].join("::"));
    // Qualified paths and generics are noise even where they would fit, except `f::<u8>`.
    let whole = Some(name.clone()).filter(|name| !name.starts_with('<') && name.ends_with('>'));
    whole.into_iter().chain(tails).collect()
}

/// Ever shorter forms of `file:line:column`, without leading folders.
fn place_forms(frame: &StackTraceEntry) -> Vec<String> {
    let Some(section) = frame.section() else { return Vec::new() };
    let place = escape(&section.to_string());
    let place = source::without_store(&place);
    let tails = place.match_indices(['/', '\\']).map(|(at, _)| format!("…{}", &place[at..]));
    let file = place.rsplit(['/', '\\']).next().map(str::to_owned);
    [place.to_owned()].into_iter().chain(tails).chain(file).collect()
}

/// `name` and `place` that together take at most `width`, two spaces between them included.
/// People click on the place, so it is the last to be shortened.
pub(super) fn frame(frame: &StackTraceEntry, width: usize) -> (String, String) {
    /// Below this width a name tells nothing, so the place gives way first.
    const TELLING_NAME: usize = 24;
    let (names, places) = (name_forms(frame), place_forms(frame));
    let shortest = names.last().map_or("", String::as_str);
    let for_place = width.saturating_sub(shortest.width().min(TELLING_NAME) + 2);
    let place = match places.iter().find(|place| place.width() <= for_place).or(places.last()) {
        Some(place) if place.width() + 2 + 4 <= width => place.clone(),
        _ => String::new(),
    };
    let room = width - if place.is_empty() { 0 } else { place.width() + 2 };
    let name = names.iter().find(|name| name.width() <= room).cloned();
    (name.unwrap_or_else(|| keep_end(shortest, room)), place)
}

/// The function's whole path, and its place from which no folder is missing.
pub(super) fn uncut_frame(frame: &StackTraceEntry) -> (String, String) {
    (name_forms(frame).into_iter().next().unwrap_or_default(), whole_place(frame))
}

/// A frame's `file:line:column`, from which no folder is missing.
pub(crate) fn whole_place(frame: &StackTraceEntry) -> String {
    place_forms(frame).into_iter().next().unwrap_or_default()
}

/// The shortest form of a function's name.
pub(super) fn short_name(frame: &StackTraceEntry) -> String {
    name_forms(frame).pop().unwrap_or_default()
}
