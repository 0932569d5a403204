//! The sources of chunks, and the names that their text gives to functions.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use hashbrown::HashMap;
use stackspy::SourceSection;

/// The name of the chunks that we load ourselves.
pub(crate) const OWN_CHUNK: &str = "=stackspy";

pub(crate) struct Source {
    /// Tells sources apart, whatever their names.
    pub(crate) number: usize,
    pub(crate) is_own: bool,
    name: String,
    lines: Vec<String>,
}

impl Source {
    pub(crate) fn line(&self, line: u32) -> SourceSection {
        SourceSection::new(&*self.name, line.max(1)).with_language("lua")
    }

    /// For each function that starts on the line, its name if it has one.
    pub(crate) fn names_on(&self, line: u32) -> Vec<Option<String>> {
        let text = line.checked_sub(1).and_then(|index| self.lines.get(index as usize));
        text.map(|text| defined_names(text)).unwrap_or_default()
    }
}

/// The lines as Lua counts them: each ends in LF, CR, or one of each in either order.
fn lines_of(mut text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    while !text.is_empty() {
        let (line, rest) = text.split_at(text.find(['\n', '\r']).unwrap_or(text.len()));
        lines.push(line.to_owned());
        let ends = ["\r\n", "\n\r", "\n", "\r"];
        text = ends.iter().find_map(|end| rest.strip_prefix(end)).unwrap_or_default();
    }
    lines
}

#[derive(Default)]
pub(crate) struct Sources {
    by_chunk_name: HashMap<Box<[u8]>, Rc<Source>>,
    by_file: HashMap<PathBuf, Rc<Source>>,
}

impl Sources {
    /// The source of a chunk, whose name is `@file`, `=label`, or else its text. A file keeps its
    /// first spelling.
    pub(crate) fn of_chunk(&mut self, chunk_name: &[u8]) -> Rc<Source> {
        if let Some(known) = self.by_chunk_name.get(chunk_name) {
            return known.clone();
        }
        let (chunk, number) = (String::from_utf8_lossy(chunk_name), self.by_chunk_name.len());
        let new = |name: &str, text: &str| {
            let lines = lines_of(text);
            Rc::new(Source { number, is_own: chunk == OWN_CHUNK, name: name.to_owned(), lines })
        };
        let source = match chunk.split_at_checked(1) {
            Some(("@", path)) => match script_at(path) {
                Some(file) => {
                    let read = |file: &PathBuf| {
                        new(
                            path,
                            &String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()),
                        )
                    };
                    self.by_file.entry(file).or_insert_with_key(read).clone()
                }
                None => new(path, ""),
            },
            Some(("=", label)) => new(label, ""),
            _ => new(&name_of_text(&chunk), &chunk),
        };
        self.by_chunk_name.insert(chunk_name.into(), source.clone());
        source
    }
}

/// The script at a path. It must not be a pipe or a device, which reading would consume or wait
/// for, nor the Rust file that loaded a text.
fn script_at(path: &str) -> Option<PathBuf> {
    Path::new(path).canonicalize().ok().filter(|file| file.is_file() && !path.ends_with(".rs"))
}

/// Names a chunk after its text, as Lua's own messages do.
fn name_of_text(text: &str) -> String {
    const MOST_BYTES: usize = 45;
    let first_line = text.split('\n').next().unwrap_or_default();
    let rest = if first_line == text && text.len() < MOST_BYTES { "" } else { "..." };
    format!("[string \"{}{rest}\"]", &first_line[..first_line.floor_char_boundary(MOST_BYTES)])
}

/// The words, quoted strings and signs of one line, up to its comment.
fn tokens(line: &str) -> Vec<&str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut tokens, mut rest) = (Vec::new(), line.trim_start());
    while let Some(first) = rest.chars().next().filter(|_| !rest.starts_with("--")) {
        let length = match first {
            '"' | '\'' => quoted_length(rest, first),
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

fn quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == quote {
            return at + 1;
        }
    }
    text.len()
}

/// The names that a line defines, by `function a.b:c(`, `a.b = function(` or `a["b"] = function(`.
fn defined_names(line: &str) -> Vec<Option<String>> {
    let tokens = tokens(line);
    let name_at = |at: usize| match (&tokens[..at], &tokens[at + 1..]) {
        ([before @ .., "="], ["(", ..]) => assigned_name(before),
        (_, after) => {
            let name = &after[..after.iter().position(|&token| token == "(")?];
            (!name.is_empty()).then(|| name.concat())
        }
    };
    (0..tokens.len()).filter(|&at| tokens[at] == "function").map(name_at).collect()
}

/// The variable or field that these tokens end with.
fn assigned_name(tokens: &[&str]) -> Option<String> {
    let is_word = |token: &str| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let (table, field) = match tokens {
        [table @ .., "[", key, "]"] => {
            let key = key.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
            (assigned_name(table), key)
        }
        [table @ .., ".", field] if is_word(field) => (assigned_name(table), *field),
        [.., word] if is_word(word) => (None, *word),
        _ => return None,
    };
    Some(table.map_or_else(|| field.to_owned(), |table| format!("{table}.{field}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_gives_its_name_only_where_that_is_certain() {
        for (line, expected) in [
            ("local function fib(n)", &[Some("fib")][..]),
            ("function M.Tree:size ()", &[Some("M.Tree:size")]),
            ("  local t = { cmp = function(a, b)", &[Some("cmp")]),
            ("table.sort(t, function(a, b)", &[None]),
            ("function a() return function() end end", &[Some("a"), None]),
            ("local function get_function_name(x) -- a function", &[Some("get_function_name")]),
            ("M[\"quoted\"] = function(x) return 'a \\' function' end", &[Some("M.quoted")]),
            ("t[i] = function() end", &[None]),
        ] {
            let names = defined_names(line);
            assert_eq!(Vec::from_iter(names.iter().map(Option::as_deref)), expected, "{line}");
        }
    }
}
