//! What the words of guest frames stand for.

use std::sync::Arc;

use stackspy_model::{FrameData, Interner};
use stackspy_process::InheritedLock;

/// What a guest frame's word stands for. The value is never freed, so names outlive their VM.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Interned {
    Frame(Box<FrameData>),
    NativeCall(usize),
    UnknownNativeCall,
}

static INTERNED: InheritedLock<Option<Interner<Arc<Interned>>>> = InheritedLock::new(None);

pub(super) fn index_of(interned: Arc<Interned>) -> usize {
    INTERNED.lock().get_or_insert_default().intern(interned)
}

pub(crate) fn interned(index: usize) -> Arc<Interned> {
    INTERNED.lock().get_or_insert_default().values()[index].clone()
}
