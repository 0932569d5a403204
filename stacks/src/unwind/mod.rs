//! Captures native stacks.

mod fallback;

if_ported!({
    mod linux;
    pub use linux::*;
} else {
    mod portable;
    pub use portable::*;
});
