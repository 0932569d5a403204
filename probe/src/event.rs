//! What a runtime tells instruments about one execution.

use std::any::Any;

/// What a runtime tells instruments about one execution. All of it is optional.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Event<'a> {
    tier: Option<u8>,
    node: Option<&'a dyn Any>,
    frame: Option<&'a dyn Any>,
}

impl<'a> Event<'a> {
    /// An event that tells nothing.
    #[inline(always)]
    pub fn new() -> Self {
        Self { tier: None, node: None, frame: None }
    }

    #[inline(always)]
    pub(crate) fn in_tier(tier: Option<u8>) -> Self {
        Self { tier, ..Self::new() }
    }

    /// Sets the tier that runs the code, where 0 is the interpreter.
    #[inline(always)]
    pub fn with_tier(self, tier: u8) -> Self {
        Self { tier: Some(tier), ..self }
    }

    /// Sets the runtime's own node.
    #[inline(always)]
    pub fn with_node(self, node: &'a dyn Any) -> Self {
        Self { node: Some(node), ..self }
    }

    /// Sets the runtime's own frame.
    #[inline(always)]
    pub fn with_frame(self, frame: &'a dyn Any) -> Self {
        Self { frame: Some(frame), ..self }
    }

    /// The tier, if the runtime tells it.
    #[inline(always)]
    pub fn tier(&self) -> Option<u8> {
        self.tier
    }

    /// The runtime's node, if it is a `T`.
    pub fn node<T: Any>(&self) -> Option<&'a T> {
        self.node?.downcast_ref()
    }

    /// The runtime's frame, if it is a `T`.
    pub fn frame<T: Any>(&self) -> Option<&'a T> {
        self.frame?.downcast_ref()
    }
}
