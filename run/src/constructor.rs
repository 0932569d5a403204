//! The one function of stackspy that runs before `main`, or when the library that holds it is
//! loaded.

use stackspy_process::{lifecycle, os, startup};

use crate::environment::environment;
use crate::instrument::Role;
use crate::stderr::warn;
use crate::variables::Environment;
use crate::{forked, last_report, registry, triggers};

#[used]
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static CONSTRUCTOR: extern "C" fn() = before_main;

extern "C" fn before_main() {
    // The `stackspy` command reads the variables, and records nothing.
    if registry::instruments().next().is_none() {
        return;
    }
    lifecycle::prepare();
    registry::instruments().for_each(|instrument| instrument.prepare());
    lifecycle::at_start(|| startup::run(start));
}

fn start() {
    let environment = environment();
    let is_served = |&mode| registry::find(Role::serving(mode)).is_some();
    let has_run = environment.process_modes().iter().any(is_served);
    if has_run {
        // The instruments name their reports after the library that they are in.
        os::stay_loaded();
    }
    start_instruments();
    if has_run {
        last_report::report_at_end();
        forked::give_children_runs(start_instruments);
    }
    if registry::find(Role::Sampler).is_none() {
        return warn_of_light_crates_limits(environment);
    }
    if has_run {
        triggers::listen_for_signal();
    } else if environment.writes_while_running() && !environment.modes.is_empty() {
        warn(
            "STACKSPY_EVERY and STACKSPY_SIGNAL write the whole process, which STACKSPY_SCOPE \
             switches off",
        );
    }
    if let Some(address) = environment.serve_at
        && registry::find(Role::Server).is_none()
    {
        warn(format_args!("cannot serve {address} without stackspy's feature `serve`"));
    }
}

fn start_instruments() {
    registry::instruments().for_each(|instrument| instrument.start());
    let has_triggers = registry::find(Role::Sampler).is_some();
    let environment = environment();
    if has_triggers && environment.writes_while_running() && !environment.process_modes().is_empty()
    {
        triggers::start();
    }
}

fn warn_of_light_crates_limits(environment: &Environment) {
    if environment.modes.iter().any(|&mode| Role::serving(mode) != Role::Allocations) {
        warn(
            "stackspy-alloc-spy serves only STACKSPY=alloc and live. For the others, depend on \
             the crate stackspy",
        );
    }
    let wants_more = environment.writes_while_running() || environment.serve_at.is_some();
    if wants_more && !environment.modes.is_empty() {
        warn(
            "stackspy-alloc-spy reports only at the end. For STACKSPY_EVERY, STACKSPY_SIGNAL and \
             STACKSPY_SERVE, depend on the crate stackspy",
        );
    }
}
