//! Splits a source into words, numbers, strings and signs.

/// A piece of the source. The token at the end is empty.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    /// The rest of the token's line, from the token on.
    pub(super) line_rest: &'a str,
    pub(super) line: u32,
    pub(super) column: u32,
}

impl Token<'_> {
    pub(super) fn is_word(&self) -> bool {
        self.text.starts_with(|c: char| c.is_alphabetic() || c == '_')
    }

    pub(super) fn last_column(&self) -> u32 {
        self.column + (self.text.chars().count() as u32).saturating_sub(1)
    }
}

pub(super) fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut end = Token { text: "", line_rest: "", line: 1, column: 1 };
    for (line, mut rest) in (1..).zip(source.trim_start_matches('\u{feff}').lines()) {
        let mut column = 1;
        while let Some(first) = rest.chars().next().filter(|&first| first != '#') {
            let is_word = |c: char| c.is_alphanumeric() || c == '_';
            let length = match first {
                '"' => rest[1..].find('"').map_or(rest.len(), |close| close + 2),
                '<' | '>' | '=' | '!' if rest[1..].starts_with('=') => 2,
                _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            let token = Token { text: &rest[..length], line_rest: rest, line, column };
            tokens.extend((!first.is_whitespace()).then_some(token));
            (rest, column) = (&rest[length..], token.last_column() + 1);
        }
        (end.line, end.column) = (line, column);
    }
    tokens.push(end);
    tokens
}
