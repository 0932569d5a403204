//! Asks the command what to do, just before the run's own constructor.
//!
//! Hazard: not even the C library's constructors have run yet, so `environ` is not set.

use std::ffi::{CStr, c_char, c_int};
use std::panic::catch_unwind;

use stackspy_process::os::KeepErrno;
use stackspy_process::{own_work, preloaded};
use stackspy_run::handover::{ADDRESS_VARIABLE, Address, Plan, Purpose};
use stackspy_run::{Environment, set_environment};

use crate::command;

/// A constructor with a number runs before those without.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = start;

/// # Safety
/// `variables` must be a list of C strings that ends in null, as glibc gives to a constructor.
unsafe extern "C" fn start(_: c_int, _: *const *const c_char, variables: *const *const c_char) {
    let _errno = KeepErrno::now();
    preloaded::begin(command::warn);
    // SAFETY: The caller vouches for the list.
    let address = unsafe { address_in(variables) };
    let settings = catch_unwind(|| own_work(|| address.and_then(ask)));
    // Without a plan the library stays idle, whatever the variables say.
    own_work(|| set_environment(settings.ok().flatten().unwrap_or_default()));
}

/// # Safety
/// As for [`start`].
unsafe fn address_in(variables: *const *const c_char) -> Option<Address> {
    // SAFETY: The list is read only up to its null.
    let entries = (0..).map(|at| unsafe { *variables.add(at) }).take_while(|it| !it.is_null());
    // SAFETY: Each entry is a C string.
    let mut entries = entries.filter_map(|entry| unsafe { CStr::from_ptr(entry) }.to_str().ok());
    entries
        .find_map(|entry| Address::parse(entry.strip_prefix(ADDRESS_VARIABLE)?.strip_prefix('=')?))
}

fn ask(address: Address) -> Option<Environment> {
    command::prepare(address);
    let plan =
        command::open(Purpose::Start).and_then(|mut it| it.receive::<Option<Plan>>()).ok()??;
    // SAFETY: The command has made the plan from this process's executable.
    unsafe { stackspy_alloc_spy::preloaded::prepare(&plan, crate::handing_over::name) };
    // The command has complained of any bad value.
    let (settings, _) = Environment::parse(
        plan.variables.into_iter().map(|(name, value)| (name.into(), value.into())),
    );
    Some(Environment { outputs: plan.outputs, ..settings })
}
