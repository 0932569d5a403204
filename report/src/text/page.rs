//! A text that is laid out for a width.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use stackspy_model::internals::EntryInternals;
use stackspy_model::{Owner, Presentation, StackTraceEntry};
use stackspy_process::os;
use unicode_width::UnicodeWidthStr;

use super::fit::{self, escape};

pub(super) const PLAIN: Style = Style::new();
pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const BAR: Style = AnsiColor::Cyan.on_default();

/// Sets the user's own functions apart from those of dependencies.
pub(super) const USERS_MARK: &str = "*";

/// A piece of a line in one style. Its text is already escaped.
pub(super) type Span = (Style, String);

/// A report being written.
pub struct Page<'a> {
    pub(super) presentation: &'a Presentation,
    pub(super) width: usize,
    colour: bool,
    /// Whether a word or a frame that does not fit is shortened, or makes its line longer.
    cuts: bool,
    /// Whether the user's own frames get [`USERS_MARK`].
    pub(super) marks_users_code: bool,
    text: String,
}

impl<'a> Page<'a> {
    /// An empty page as wide as the settings say, else as the terminal, else 100.
    pub fn new(presentation: &'a Presentation, colour: bool) -> Self {
        /// Keeps an absurd setting from filling memory with padding.
        const WIDEST: usize = 2000;
        let width = presentation.width.or_else(os::stderr_columns).unwrap_or(100);
        Self {
            presentation,
            width: width.clamp(1, WIDEST),
            colour,
            cuts: true,
            marks_users_code: false,
            text: String::new(),
        }
    }

    /// A page for a failing test, on which no name or path is ever shortened.
    pub fn uncut(presentation: &'a Presentation) -> Self {
        Self { cuts: false, ..Self::new(presentation, false) }
    }

    /// The text.
    pub fn finish(self) -> String {
        self.text
    }

    /// Adds an empty line.
    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    /// Adds bold text, wrapped at spaces.
    pub fn title(&mut self, text: &str) {
        self.wrapped(STRONG, text);
    }

    /// Adds text, wrapped at spaces.
    pub fn paragraph(&mut self, text: &str) {
        self.wrapped(PLAIN, text);
    }

    /// Adds one line, without what does not fit.
    pub fn clipped(&mut self, text: &str) {
        self.line(vec![(PLAIN, escape(text))]);
    }

    /// Adds `lead`, then the frame's name and place in the room that is left.
    pub fn frame(&mut self, lead: &str, frame: &StackTraceEntry) {
        self.line(self.describe(lead, Some(frame), "", self.width));
    }

    fn wrapped(&mut self, style: Style, text: &str) {
        let text = escape(text);
        let words = text.trim_start();
        let indent = &text[..text.len() - words.len()];
        let mut line = String::new();
        for word in words.split(' ') {
            if !line.is_empty() && line.width() + 1 + word.width() > self.width {
                self.line(vec![(style, std::mem::take(&mut line))]);
            }
            line.push_str(if line.is_empty() { indent } else { " " });
            line.push_str(word);
        }
        self.line(vec![(style, line)]);
    }

    pub(super) fn line(&mut self, mut spans: Vec<Span>) {
        while spans.pop_if(|(_, text)| text.trim_end().is_empty()).is_some() {}
        let mut room = if self.cuts { self.width } else { usize::MAX };
        for (style, text) in spans {
            let text = fit::keep_start(&text, room);
            room -= text.width().min(room);
            let style = if self.colour && !text.is_empty() { style } else { PLAIN };
            // Writing to a `String` cannot fail.
            let _ = write!(self.text, "{style}{text}{style:#}");
        }
        self.text.push('\n');
    }

    /// `lead`, a frame and `tail` in at most `width` columns.
    pub(super) fn describe(
        &self,
        lead: &str,
        frame: Option<&StackTraceEntry>,
        tail: &str,
        width: usize,
    ) -> Vec<Span> {
        let width = if self.cuts { width } else { usize::MAX / 2 };
        let Some(frame) = frame else {
            return vec![(PLAIN, fit::keep_start(&escape(lead), width))];
        };
        let is_marked = self.marks_users_code && frame.data().owner() == Owner::User;
        let lead = escape(lead) + if is_marked { USERS_MARK } else { "" };
        let lead = fit::keep_start(&lead, width * 2 / 3);
        let tail = if tail.width() <= width / 5 { tail } else { "" };
        let (name, place) = match self.cuts {
            true => fit::frame(frame, width - lead.width() - tail.width()),
            false => fit::uncut_frame(frame),
        };
        let gap = if place.is_empty() { "" } else { "  " };
        let style = if is_marked { STRONG } else { PLAIN };
        vec![(PLAIN, lead), (style, name + gap), (FAINT, place), (PLAIN, tail.to_owned())]
    }
}
