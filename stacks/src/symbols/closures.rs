//! Finds the owners of closures. With `line-tables-only`, an inlined one is called just
//! `{closure#0}`, and the body of an `async fn` just `{async_fn#0}`.

use hashbrown::HashMap;
use stackspy_model::{FrameData, SourceSection, path, source};

/// Names closures after the functions around them. It keeps the user's source files that it has
/// read, or an empty text where reading failed.
#[derive(Default)]
pub(super) struct Owners(HashMap<String, String>);

impl Owners {
    /// Names the closures among the frames at one address, which come inlined ones first.
    pub(super) fn name_closures(&mut self, frames: &mut [FrameData]) {
        for at in (0..frames.len()).rev() {
            let [closure, outer @ ..] = &mut frames[at..] else { continue };
            let Some(place) = closure.section.as_ref().filter(|_| closure.name.starts_with('{'))
            else {
                continue;
            };
            let declared = self.declared_around(place);
            // An `async fn` is polled by other functions than its own.
            let candidates = outer.iter().filter(|_| !closure.name.starts_with("{async_fn"));
            let is_declared =
                |frame: &&FrameData| declared.is_none_or(|name| function_name(&frame.name) == name);
            let owner = nearest(place, candidates.filter(is_declared)).or(declared);
            if let Some(owner) = owner {
                closure.name = format!("{owner}::{}", closure.name);
            }
        }
    }

    /// The name of the function that the user's source has around a place.
    fn declared_around(&mut self, place: &SourceSection) -> Option<&str> {
        let file = place.source();
        if !file.ends_with(".rs")
            || source::in_library_layout(file).is_some()
            || source::in_dependency(file).is_some()
        {
            return None;
        }
        let text = self
            .0
            .entry_ref(file)
            .or_insert_with(|| std::fs::read_to_string(file).unwrap_or_default());
        declared_around(text, place.line() as usize)
    }
}

/// The last segment that is no closure.
fn function_name(name: &str) -> String {
    path::last_segment(path::without_closures(&path::canonical(name))).to_owned()
}

/// The name of the frame that lies in the same file, and closest.
fn nearest<'a>(
    place: &SourceSection,
    frames: impl Iterator<Item = &'a FrameData>,
) -> Option<&'a str> {
    let in_file = frames.filter_map(|frame| {
        let section =
            frame.section.as_ref().filter(|section| section.source() == place.source())?;
        Some((section.line().abs_diff(place.line()), frame.name.as_str()))
    });
    in_file.min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}

/// The first `fn` from this line upward that has not been closed by then, going by indentation.
fn declared_around(text: &str, line: usize) -> Option<&str> {
    let lines: Vec<_> = text.lines().take(line).collect();
    let mut closed_from = usize::MAX;
    for (up, line) in lines.iter().rev().enumerate().filter(|_| lines.len() == line) {
        let code = line.trim_start();
        let indent = line.len() - code.len();
        if up > 0 && code == "}" {
            closed_from = closed_from.min(indent);
        }
        if indent < closed_from
            && let Some(name) = declared_in(code)
        {
            return Some(name);
        }
    }
    None
}

fn declared_in(code: &str) -> Option<&str> {
    let (qualifiers, rest) = code.split_once("fn ")?;
    let (name, _) = rest.split_once(['(', '<'])?;
    let is_identifier = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_identifier && !qualifiers.contains("//")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(frames: &[(&str, &str, u32)], source: &str) -> String {
        let frame = |&(name, file, line): &(&str, &str, u32)| FrameData {
            name: name.to_owned(),
            section: Some(SourceSection::new(file, line)),
            ..FrameData::default()
        };
        let mut frames: Vec<_> = frames.iter().map(frame).collect();
        Owners([("a.rs".to_owned(), source.to_owned())].into_iter().collect())
            .name_closures(&mut frames);
        frames.swap_remove(0).name
    }

    #[test]
    fn without_its_source_a_closure_belongs_to_the_nearest_caller_in_its_file() {
        let outer = [("poll", "runtime.rs", 20), ("helper", "a.rs", 5), ("app::owner", "a.rs", 22)];
        let named = |name| named(&[&[(name, "a.rs", 20)][..], &outer].concat(), "");
        assert_eq!(
            ["{closure#0}", "{async_fn#0}"].map(named),
            ["app::owner::{closure#0}", "{async_fn#0}"]
        );
    }

    #[test]
    fn its_source_tells_the_owner_whoever_calls_it() {
        let source = "async fn get<T>() {\n    fn nested() {\n    }\n    // fn no\n    work();\n}\nfn main() {}";
        for name in ["{closure#0}", "{async_fn#0}"] {
            assert_eq!(
                named(&[(name, "a.rs", 5), ("app::main", "a.rs", 7)], source),
                format!("get::{name}")
            );
        }
        assert_eq!(
            named(&[("{closure#0}", "a.rs", 5), ("app::get", "a.rs", 1)], source),
            "app::get::{closure#0}"
        );
    }
}
