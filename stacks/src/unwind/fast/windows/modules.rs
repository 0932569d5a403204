//! Finds the module of an address. [`locate`] runs in the allocator hook, and while a thread is
//! suspended.
//!
//! Hazard: Windows' own lookups take the loader's locks. So the loader tells us of each module that
//! comes or goes, and walks read our list without a lock. A module stays mapped until the walks that
//! may have seen it are over.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use hashbrown::HashMap;
use stackspy_process::ProcessLock;
use stackspy_process::os::images::{self, Image, ImageEvent};

use crate::RawFrame;
use crate::ranges::{RangeReader, Ranges, Registration};

/// A frame has room for any index below this number.
const MOST_MODULES: usize = 16_000;

/// A module as it is loaded now.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub(crate) index: u16,
    pub(crate) image: Image,
    pub(crate) is_permanent: bool,
}

impl Module {
    #[inline]
    pub(crate) fn frame(&self, address: usize) -> RawFrame {
        RawFrame::in_module(self.index, (address - self.image.range.start) as u64)
    }
}

/// What tells a module from others, wherever it is loaded.
#[derive(PartialEq)]
struct Identity {
    path: PathBuf,
    stamp: u32,
    bytes: usize,
}

#[derive(Default)]
struct Known {
    /// Each module that has ever been loaded. Its position is its index.
    identities: Vec<Identity>,
    /// The entries of [`LOADED`], by their start.
    registrations: HashMap<usize, Registration<Module>>,
}

static LOADED: Ranges<Module> = Ranges::new();
static KNOWN: ProcessLock<Known> = ProcessLock::new();
static IS_PREPARED: AtomicBool = AtomicBool::new(false);

/// Until this has run, no address is in a module. Threads that race here each do the work, since the
/// one that waited might hold the loader's lock.
pub(crate) fn prepare() {
    if !IS_PREPARED.load(Acquire) && images::watch(note) {
        IS_PREPARED.store(true, Release);
    }
}

fn note(event: ImageEvent) {
    let mut known = KNOWN.lock();
    let replaced = match event {
        ImageEvent::Loaded(image, path) => known.add(image, path),
        ImageEvent::Unloading { start } => known.registrations.remove(&start),
    };
    drop(known);
    // This waits for the walks that are under way.
    drop(replaced);
}

impl Known {
    /// Returns the entry that the new one replaces.
    fn add(&mut self, image: Image, path: PathBuf) -> Option<Registration<Module>> {
        let Range { start, end } = image.range;
        let identity = Identity { path, stamp: image.stamp, bytes: end - start };
        let index = match self.identities.iter().position(|known| *known == identity) {
            Some(index) => index,
            None if self.identities.len() == MOST_MODULES => return None,
            None => {
                self.identities.push(identity);
                self.identities.len() - 1
            }
        };
        let module = Module { index: index as u16, is_permanent: image.stays_loaded(), image };
        self.registrations.insert(start, LOADED.insert(start..end, module))
    }
}

/// The module that holds `address`. It stays mapped while it has code on this thread's stack, or
/// while a [`RangeReader`] from before this call exists.
pub(crate) fn locate(address: usize) -> Option<Module> {
    LOADED.find(address, &RangeReader::new()).map(|entry| entry.value.clone())
}

/// The frame for an address, as a capture has it.
///
/// # Safety
/// The call is always sound here, and unsafe only to match Linux.
pub unsafe fn frame_on_stack(address: usize) -> RawFrame {
    frame(address)
}

/// The frame for an address, in its module if that is known.
pub(crate) fn frame(address: usize) -> RawFrame {
    locate(address).map_or(RawFrame::absolute(address), |module| module.frame(address))
}

/// Whether an address that [`locate`] does not find is in no module at all.
pub(crate) fn knows_all() -> bool {
    IS_PREPARED.load(Acquire)
}

/// The path of the module with this index, and where it starts if it is still loaded.
pub(crate) fn describe(index: u16) -> (PathBuf, Option<usize>) {
    let known = KNOWN.lock();
    let path = known.identities.get(usize::from(index)).map(|identity| identity.path.clone());
    let loaded = known.registrations.iter().find(|(_, it)| it.entry().value.index == index);
    (path.unwrap_or_default(), loaded.map(|(&start, _)| start))
}
