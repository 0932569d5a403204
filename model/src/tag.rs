//! Tags: what kind of place in a guest program a frame or probe stands for.

use std::borrow::Cow;
use std::fmt;

/// A kind of place in a program: one of the standard constants, or a language's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(Cow<'static, str>);

impl Tag {
    /// The body of a function, method or script.
    pub const ROOT: Self = Self::new("root");
    /// A statement.
    pub const STATEMENT: Self = Self::new("statement");
    /// An expression.
    pub const EXPRESSION: Self = Self::new("expression");
    /// A call.
    pub const CALL: Self = Self::new("call");
    /// An assignment.
    pub const ASSIGNMENT: Self = Self::new("assignment");
    /// A loop.
    pub const LOOP: Self = Self::new("loop");
    /// A place that raises an error.
    pub const THROW: Self = Self::new("throw");
    /// A place that may run without entering its probe. Coverage never calls it unrun.
    pub const UNCOUNTED: Self = Self::new("uncounted");

    /// A language's own tag. Tags with the same name are the same tag.
    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    /// The name, as `STACKSPY_FILTER_TAGS` spells it.
    pub fn name(&self) -> &str {
        &self.0
    }
}

/// What stackspy's own crates need of a tag. `stackspy` does not export it.
pub trait TagInternals {
    /// The tag with a name that was read from a file.
    fn named(name: String) -> Self;
}

#[doc(hidden)]
impl TagInternals for Tag {
    fn named(name: String) -> Self {
        Self(Cow::Owned(name))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
