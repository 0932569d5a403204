//! Defines the builder methods that all instruments share, so that they spell them alike.
//!
//! The argument is a field that holds an `Unrecorded`, which has the field `presentation` or
//! `selection`.

/// The methods that change how a report is shown.
#[macro_export]
macro_rules! presentation_methods {
    ($field:ident) => {
        /// Adds a view (`STACKSPY_VIEW`).
        pub fn view(mut self, view: $crate::View) -> Self {
            self.$field.update(|own| own.presentation.views.push(view));
            self
        }

        /// Sets the rows per histogram; 0 prints totals only (`STACKSPY_LIMIT`, default 10).
        pub fn limit(mut self, rows: impl Into<$crate::Limit>) -> Self {
            self.$field.update(|own| own.presentation.limit = Some(rows.into()));
            self
        }

        /// Sets which sites and guest frames are shown (`STACKSPY_FILTER_*`).
        pub fn filter(mut self, filter: $crate::SourceFilter) -> Self {
            self.$field.update(|own| own.presentation.filter = filter);
            self
        }

        /// Splits the report by thread name (`STACKSPY_BY_THREAD`).
        pub fn by_thread(mut self, by_thread: bool) -> Self {
            self.$field.update(|own| own.presentation.by_thread = Some(by_thread));
            self
        }

        /// Splits the report by the values of the label with this key (`STACKSPY_BY_LABEL`).
        pub fn by_label(mut self, key: &str) -> Self {
            self.$field.update(|own| own.presentation.by_label = Some(key.to_owned()));
            self
        }

        /// Sets whether an `.html` page holds the lines of source around its hot frames
        /// (`STACKSPY_SOURCE`, default on).
        pub fn show_source(mut self, show: bool) -> Self {
            self.$field.update(|own| own.presentation.source = Some(show));
            self
        }

        /// Sets the width of a line. The default is `COLUMNS`, else the terminal's, else 100.
        pub fn width(mut self, columns: usize) -> Self {
            self.$field.update(|own| own.presentation.width = Some(columns));
            self
        }

        /// Sets the width of the name column (`STACKSPY_NAME_SIZE`).
        pub fn name_size(mut self, columns: usize) -> Self {
            self.$field.update(|own| own.presentation.name_size = Some(columns));
            self
        }

        /// Sets the width of the number columns (`STACKSPY_NUMBER_SIZE`).
        pub fn number_size(mut self, columns: usize) -> Self {
            self.$field.update(|own| own.presentation.number_size = Some(columns));
            self
        }

        /// Sets the width of the bars (`STACKSPY_BAR_SIZE`).
        pub fn bar_size(mut self, columns: usize) -> Self {
            self.$field.update(|own| own.presentation.bar_size = Some(columns));
            self
        }
    };
}

/// The methods that choose frames.
#[macro_export]
macro_rules! selection_methods {
    ($field:ident) => {
        /// Drops frames whose path starts with these whole segments (`STACKSPY_EXCLUDE`).
        pub fn exclude(mut self, prefix: &str) -> Self {
            self.$field.update(|own| own.selection.exclude.push(prefix.to_owned()));
            self
        }

        /// Sets whether frames of the standard library, libtest, hashbrown and libc are dropped.
        /// By default they are for allocations. For samples, only the printed report drops them.
        pub fn exclude_library(mut self, exclude: bool) -> Self {
            self.$field.update(|own| own.selection.exclude_library = Some(exclude));
            self
        }

        /// Charges all that dependencies do to your own nearest frame (`STACKSPY_MINE`).
        pub fn mine(mut self, mine: bool) -> Self {
            self.$field.update(|own| own.selection.mine = Some(mine));
            self
        }

        /// Lets only frames with such a path prefix count: toward the size of a context, or as
        /// the two ends of a sampled stack. The frames between them are kept (`STACKSPY_FOCUS`).
        pub fn focus(mut self, prefix: &str) -> Self {
            self.$field.update(|own| own.selection.focus.push(prefix.to_owned()));
            self
        }
    };
    ($field:ident, contexts) => {
        $crate::selection_methods!($field);

        /// Sets the visible frames in an allocation context (`STACKSPY_CONTEXT_SIZE`, default 5).
        pub fn context_size(mut self, frames: impl Into<$crate::Limit>) -> Self {
            self.$field.update(|own| own.selection.context_size = Some(frames.into()));
            self
        }
    };
}
