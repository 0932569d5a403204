//! Finds the instruments that are linked into the program.
//!
//! The order of constructors is not defined, so an instrument cannot register in one of its own.
//! Each puts a [`Registration`] into one section instead, and the linker lays those side by side.

use std::sync::atomic::AtomicU8;

use crate::instrument::{Instrument, Role};

/// The address of this static tells this copy of the crate from other versions in the same program.
static THIS_COPY: AtomicU8 = AtomicU8::new(0);

/// An entry of the section. All versions share the section, so the layout must never change. A
/// linker may pad the section with zeros, which are an empty entry.
#[repr(C, align(16))]
pub struct Registration {
    copy: Option<&'static AtomicU8>,
    instrument: Option<&'static &'static dyn Instrument>,
}

impl Registration {
    const EMPTY: Self = Self { copy: None, instrument: None };

    /// The entry that [`register!`](crate::register) puts into the section.
    pub const fn new(instrument: &'static &'static dyn Instrument) -> Self {
        Self { copy: Some(&THIS_COPY), instrument: Some(instrument) }
    }
}

/// Makes a constant [`Instrument`] a part of the process-wide run.
#[macro_export]
macro_rules! register {
    ($instrument:expr) => {
        $crate::register!(entry: $crate::Registration::new(&(&$instrument as &dyn $crate::Instrument)));
    };
    (entry: $entry:expr) => {
        #[used]
        #[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = "stackspy_run"))]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__stackspy_run,regular,no_dead_strip"))]
        #[cfg_attr(windows, unsafe(link_section = ".stackspy_run$b"))]
        static REGISTRATION: $crate::Registration = $entry;

        // MinGW's linker drops a section that nothing refers to, but keeps every constructor.
        #[cfg(windows)]
        #[used]
        #[unsafe(link_section = ".CRT$XCU")]
        static KEEPS_REGISTRATION: extern "C" fn() = {
            extern "C" fn refer() {
                ::std::hint::black_box(&REGISTRATION);
            }
            refer
        };
    };
}

// The section and its bounds must exist even in a program without an instrument.
register!(entry: Registration::EMPTY);

#[cfg(unix)]
unsafe extern "C" {
    #[cfg_attr(not(target_vendor = "apple"), link_name = "__start_stackspy_run")]
    #[cfg_attr(target_vendor = "apple", link_name = "\x01section$start$__DATA$__stackspy_run")]
    static START: u8;
    #[cfg_attr(not(target_vendor = "apple"), link_name = "__stop_stackspy_run")]
    #[cfg_attr(target_vendor = "apple", link_name = "\x01section$end$__DATA$__stackspy_run")]
    static END: u8;
}

// The linker sorts the parts of a section by what follows the dollar sign.
#[cfg(windows)]
#[unsafe(link_section = ".stackspy_run$a")]
static START: Registration = Registration::EMPTY;
#[cfg(windows)]
#[unsafe(link_section = ".stackspy_run$c")]
static END: Registration = Registration::EMPTY;

fn registrations() -> &'static [Registration] {
    // The compiler must not take the two bounds for objects of their own.
    let [start, end] = std::hint::black_box([&raw const START, &raw const END]);
    let count = (end.addr() - start.addr()) / size_of::<Registration>();
    // SAFETY: The section holds only entries and zeros, and nothing writes to it.
    unsafe { std::slice::from_raw_parts(start.cast(), count) }
}

/// The instrument with this role, if its crate is linked in. It allocates nothing.
pub(crate) fn find(role: Role) -> Option<&'static dyn Instrument> {
    let is_ours = |entry: &&Registration| entry.copy.is_some_and(|it| std::ptr::eq(it, &THIS_COPY));
    let mut ours = registrations().iter().filter(is_ours).filter_map(|entry| entry.instrument);
    ours.find(|instrument| instrument.role() == role).copied()
}

/// All instruments, in the order of their roles. It allocates nothing.
pub(crate) fn instruments() -> impl Iterator<Item = &'static dyn Instrument> {
    Role::ALL.into_iter().filter_map(find)
}
