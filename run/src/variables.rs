//! Turns the `STACKSPY*` variables into typed settings. No other module looks at them.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use stackspy_model::internals::FilterInternals;
use stackspy_model::{Patterns, Presentation, Selection, View};
use stackspy_report::Format;
use stackspy_report::parse::{
    context_size, duration, exclude, items, limit, number, positive, prefixes, switch, views, words,
};
use stackspy_report::text::escape;

/// What `STACKSPY` can switch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Allocations.
    Alloc,
    /// Allocations with the live heap.
    Live,
    /// The sampler, on the CPU clock.
    Cpu,
    /// The sampler, on the wall clock.
    Wall,
    /// The waits, polls and number of wrapped futures.
    Async,
    /// The tracer.
    Trace,
    /// The compilation log.
    Compile,
}

/// Each word of `STACKSPY`, with its mode and whether it scans the heap.
const MODES: [(&str, (Mode, bool)); 8] = [
    ("alloc", (Mode::Alloc, false)),
    ("live", (Mode::Live, false)),
    ("holders", (Mode::Live, true)),
    ("cpu", (Mode::Cpu, false)),
    ("wall", (Mode::Wall, false)),
    ("async", (Mode::Async, false)),
    ("trace", (Mode::Trace, false)),
    ("compile", (Mode::Compile, false)),
];

/// A signal that can ask for the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
    /// `SIGHUP`.
    Hangup,
    /// `SIGQUIT`.
    Quit,
}

/// More often, the program would do little but write.
const SHORTEST_WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// All that the environment says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    /// `STACKSPY`.
    pub modes: Vec<Mode>,
    /// Whether `STACKSPY` names `holders`, which is [`Mode::Live`] with scans.
    pub scans_heap: bool,
    /// `STACKSPY_SCOPE`.
    pub scopes: Option<Patterns>,
    /// The variables that choose frames.
    pub selection: Selection,
    /// The variables that change how reports are shown.
    pub presentation: Presentation,
    /// `STACKSPY_SAMPLE_EVERY`, in bytes.
    pub sample_every: Option<u64>,
    /// `STACKSPY_EXACT_PEAK`.
    pub exact_peak: Option<bool>,
    /// `STACKSPY_PERIOD`.
    pub period: Option<Duration>,
    /// `STACKSPY_DELAY`.
    pub delay: Option<Duration>,
    /// `STACKSPY_STACK_LIMIT`.
    pub stack_limit: Option<usize>,
    /// `STACKSPY_PERF_EVENTS`.
    pub perf_events: Option<bool>,
    /// `STACKSPY_OUTPUT`, with `%p` and its like not yet filled in.
    pub outputs: Vec<PathBuf>,
    /// `STACKSPY_EVERY`.
    pub write_every: Option<Duration>,
    /// `STACKSPY_SIGNAL`.
    pub write_signal: Option<Signal>,
    /// `STACKSPY_SERVE`.
    pub serve_at: Option<SocketAddr>,
    /// `STACKSPY_UPDATE`.
    pub update: bool,
    /// `STACKSPY_FAIL_IF_STALE`.
    pub fail_if_stale: bool,
    /// Whether `NO_COLOR` or a dumb terminal forbids colour.
    pub no_colour: bool,
}

/// Stores a value, or says what would have been accepted.
type Reader = fn(&mut Environment, &str) -> Result<(), String>;

const VARIABLES: [(&str, Reader); 32] = [
    ("STACKSPY", |e, v| modes(v).map(|v| (e.modes, e.scans_heap) = v)),
    ("STACKSPY_SCOPE", |e, v| patterns(v).map(|v| e.scopes = Some(v))),
    ("STACKSPY_BY_THREAD", |e, v| switch(v).map(|v| e.presentation.by_thread = Some(v))),
    ("STACKSPY_BY_LABEL", |e, v| {
        e.presentation.by_label = Some(v.to_owned());
        Ok(())
    }),
    ("STACKSPY_CONTEXT_SIZE", |e, v| context_size(v).map(|v| e.selection.context_size = Some(v))),
    ("STACKSPY_EXCLUDE", |e, v| {
        exclude(&mut e.selection, v);
        Ok(())
    }),
    ("STACKSPY_FOCUS", |e, v| {
        e.selection.focus = prefixes(v).collect();
        Ok(())
    }),
    ("STACKSPY_MINE", |e, v| switch(v).map(|v| e.selection.mine = Some(v))),
    ("STACKSPY_FILTER_ROOT", |e, v| {
        patterns(v).map(|v| e.presentation.filter.criteria_mut().roots = v)
    }),
    ("STACKSPY_FILTER_FILE", |e, v| {
        patterns(v).map(|v| e.presentation.filter.criteria_mut().files = v)
    }),
    ("STACKSPY_FILTER_LANGUAGE", |e, v| {
        patterns(&v.to_lowercase()).map(|v| e.presentation.filter.criteria_mut().languages = v)
    }),
    ("STACKSPY_FILTER_TAGS", |e, v| {
        patterns(&v.to_lowercase()).map(|v| e.presentation.filter.criteria_mut().tags = v)
    }),
    ("STACKSPY_BYTES", |e, v| switch(v).map(|v| e.presentation.bytes = Some(v))),
    ("STACKSPY_INSTANCES", |e, v| switch(v).map(|v| e.presentation.instances = Some(v))),
    ("STACKSPY_SAMPLE_EVERY", |e, v| sample_every(v).map(|v| e.sample_every = v)),
    ("STACKSPY_EXACT_PEAK", |e, v| switch(v).map(|v| e.exact_peak = Some(v))),
    ("STACKSPY_VIEW", |e, v| views(v).map(|v| e.presentation.views = v)),
    ("STACKSPY_LIMIT", |e, v| limit(v).map(|v| e.presentation.limit = Some(v))),
    ("STACKSPY_SOURCE", |e, v| switch(v).map(|v| e.presentation.source = Some(v))),
    ("STACKSPY_NAME_SIZE", |e, v| positive(v).map(|v| e.presentation.name_size = Some(v))),
    ("STACKSPY_NUMBER_SIZE", |e, v| positive(v).map(|v| e.presentation.number_size = Some(v))),
    ("STACKSPY_BAR_SIZE", |e, v| number(v).map(|v| e.presentation.bar_size = Some(v))),
    ("STACKSPY_PERIOD", |e, v| period(v).map(|v| e.period = Some(v))),
    ("STACKSPY_DELAY", |e, v| duration(v).map(|v| e.delay = Some(v))),
    ("STACKSPY_STACK_LIMIT", |e, v| positive(v).map(|v| e.stack_limit = Some(v))),
    ("STACKSPY_PERF_EVENTS", |e, v| switch(v).map(|v| e.perf_events = Some(v))),
    ("STACKSPY_OUTPUT", |e, v| outputs(v).map(|v| e.outputs = v)),
    ("STACKSPY_EVERY", |e, v| write_interval(v).map(|v| e.write_every = Some(v))),
    ("STACKSPY_SIGNAL", |e, v| signal(v).map(|v| e.write_signal = Some(v))),
    ("STACKSPY_SERVE", |e, v| address(v).map(|v| e.serve_at = Some(v))),
    ("STACKSPY_UPDATE", |e, v| switch(v).map(|v| e.update = v)),
    ("STACKSPY_FAIL_IF_STALE", |e, v| switch(v).map(|v| e.fail_if_stale = v)),
];

impl Environment {
    /// The settings, and one complaint for each variable that had to be ignored.
    pub fn parse(variables: impl IntoIterator<Item = (OsString, OsString)>) -> (Self, Vec<String>) {
        let mut environment = Self::default();
        let mut complaints = Vec::new();
        for (name, value) in variables {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            // Windows ignores the case of names.
            let name = if cfg!(windows) { name.to_ascii_uppercase().into() } else { name };
            let value = value.trim();
            match (&*name, VARIABLES.iter().find(|(known, _)| *known == name)) {
                _ if value.is_empty() => {}
                ("COLUMNS", _) => environment.presentation.width = positive(value).ok(),
                ("NO_COLOR", _) => environment.no_colour = true,
                ("TERM", _) => environment.no_colour |= value == "dumb",
                (_, Some((_, read))) => {
                    if let Err(accepted) = read(&mut environment, value) {
                        let value = escape(value);
                        complaints.push(format!("ignoring {name}={value}: expected {accepted}"));
                    }
                }
                _ if name.starts_with("STACKSPY_") => complaints.push(format!(
                    "ignoring {}: no such variable. There are {}",
                    escape(&name),
                    VARIABLES.map(|(known, _)| known).join(", ")
                )),
                _ => {}
            }
        }
        (environment, complaints)
    }

    /// Whether `STACKSPY` names the mode.
    pub fn has(&self, mode: Mode) -> bool {
        self.modes.contains(&mode)
    }

    /// The modes of the process-wide run: those of `STACKSPY`, unless `STACKSPY_SCOPE` is set.
    pub fn process_modes(&self) -> &[Mode] {
        if self.scopes.is_none() { &self.modes } else { &[] }
    }

    /// Whether `STACKSPY_SCOPE` lets a scope of this name record.
    pub fn selects_scope(&self, name: &str) -> bool {
        self.scopes.as_ref().is_none_or(|patterns| patterns.accepts(name))
    }

    /// Whether a timer or a signal asks for the outputs.
    pub fn writes_while_running(&self) -> bool {
        self.write_every.is_some() || self.write_signal.is_some()
    }

    /// Whether the process-wide run starts any thread.
    pub fn needs_threads(&self) -> bool {
        let shows_time = |view: &View| matches!(view, View::Timeline | View::Growth);
        let has_time_axis =
            self.wants_time_axis() || self.presentation.views.iter().any(shows_time);
        self.has(Mode::Cpu)
            || self.has(Mode::Wall)
            || self.has(Mode::Async)
            || (self.has(Mode::Live) && has_time_axis)
            || self.scans_heap
            || self.writes_while_running()
            || self.serve_at.is_some()
    }

    /// Whether some output has room for a time axis.
    pub fn wants_time_axis(&self) -> bool {
        let has_room =
            |path: &PathBuf| matches!(Format::of(path), Some(Format::Json | Format::Html));
        self.serve_at.is_some() || self.outputs.iter().any(has_room)
    }

    /// Whether some output holds stacks, which should then be whole.
    pub fn wants_whole_stacks(&self) -> bool {
        self.serve_at.is_some()
            || self.outputs.iter().any(|path| Format::of(path).is_some_and(|f| f != Format::Text))
    }
}

/// The modes, and whether the heap is scanned.
fn modes(value: &str) -> Result<(Vec<Mode>, bool), String> {
    let named = match switch(value) {
        Ok(true) => vec![(Mode::Alloc, false)],
        Ok(false) => Vec::new(),
        Err(_) => words(value, &MODES)?,
    };
    let mut modes = Vec::new();
    for &(mode, _) in &named {
        if !modes.contains(&mode) {
            modes.push(mode);
        }
    }
    Ok((modes, named.iter().any(|&(_, scans)| scans)))
}

fn patterns(value: &str) -> Result<Patterns, String> {
    let patterns: Vec<_> = items(value).map(str::to_owned).collect();
    if patterns.is_empty() {
        return Err("a comma list of wildcards".to_owned());
    }
    Ok(Patterns::new(patterns))
}

fn sample_every(value: &str) -> Result<Option<u64>, String> {
    if value.eq_ignore_ascii_case("exact") {
        return Ok(None);
    }
    let size = value.parse::<bytesize::ByteSize>();
    let size = size.map_err(|_| "a size such as 512KiB, or exact".to_owned())?;
    Ok(Some(size.as_u64()).filter(|&bytes| bytes > 0))
}

fn period(value: &str) -> Result<Duration, String> {
    let period = duration(value)?;
    if period.is_zero() { Err("a time above 0, such as 1ms".to_owned()) } else { Ok(period) }
}

fn write_interval(value: &str) -> Result<Duration, String> {
    let interval = duration(value).ok().filter(|&time| time >= SHORTEST_WRITE_INTERVAL);
    interval.ok_or_else(|| "a time of 100ms or more with its unit, such as 30s or 5m".to_owned())
}

fn signal(value: &str) -> Result<Signal, String> {
    let name = value.to_ascii_uppercase();
    match name.strip_prefix("SIG").unwrap_or(&name) {
        "USR1" => Ok(Signal::User1),
        "USR2" => Ok(Signal::User2),
        "HUP" => Ok(Signal::Hangup),
        "QUIT" => Ok(Signal::Quit),
        _ => Err("USR1, USR2, HUP or QUIT".to_owned()),
    }
}

/// Only an address that is spelt out opens the port to other machines.
fn address(value: &str) -> Result<SocketAddr, String> {
    let value = value.to_ascii_lowercase();
    let value = value.trim_start_matches("http://").trim_end_matches('/');
    let port = value.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| value.parse());
    address.map_err(|_| "a port, or an IP address and a port such as 0.0.0.0:6060".to_owned())
}

fn outputs(value: &str) -> Result<Vec<PathBuf>, String> {
    let known = |path: PathBuf| Format::of(&path).map(|_| path);
    let paths = items(value).map(PathBuf::from).map(known).collect::<Option<_>>();
    paths.ok_or_else(|| format!("a comma list of files that end in {}", Format::extensions()))
}

#[cfg(test)]
mod tests {
    use stackspy_model::Limit;

    use super::*;

    fn parse(variables: &[(&str, &str)]) -> (Environment, Vec<String>) {
        Environment::parse(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn values_forgive_case_and_spaces() {
        let (environment, complaints) = parse(&[
            ("STACKSPY", " Alloc, CPU ,"),
            ("STACKSPY_BY_THREAD", "On"),
            ("STACKSPY_LIMIT", " ALL "),
            ("STACKSPY_SAMPLE_EVERY", "512 kib"),
            ("STACKSPY_PERIOD", "0.5 MS"),
            ("STACKSPY_DELAY", "0"),
            ("STACKSPY_EXCLUDE", "None, regex-syntax::*"),
        ]);
        assert_eq!(complaints, [""; 0]);
        assert_eq!(environment.modes, [Mode::Alloc, Mode::Cpu]);
        assert_eq!(environment.presentation.by_thread, Some(true));
        assert_eq!(environment.presentation.limit, Some(Limit::All));
        assert_eq!(environment.sample_every, Some(512 << 10));
        assert_eq!(environment.period, Some(Duration::from_micros(500)));
        assert_eq!(environment.selection.exclude_library, Some(false));
        assert_eq!(environment.selection.exclude, ["regex_syntax"]);
    }

    #[test]
    fn a_signal_may_be_spelt_in_three_ways() {
        for name in ["USR2", "SIGUSR2", " usr2"] {
            assert_eq!(parse(&[("STACKSPY_SIGNAL", name)]).0.write_signal, Some(Signal::User2));
        }
        assert_eq!(parse(&[("STACKSPY_SIGNAL", "KILL"), ("STACKSPY_EVERY", "1ms")]).1.len(), 2);
    }

    #[test]
    fn a_port_without_an_address_is_for_loopback() {
        let served =
            |value| parse(&[("STACKSPY_SERVE", value)]).0.serve_at.map(|at| at.to_string());
        for value in ["6060", ":6060", "Localhost:6060", "http://127.0.0.1:6060/"] {
            assert_eq!(served(value).unwrap(), "127.0.0.1:6060");
        }
        for value in ["0.0.0.0:80", "[::1]:80"] {
            assert_eq!(served(value).unwrap(), value);
        }
        assert_eq!(["70000", "example:80", "on"].map(served), [None, None, None]);
    }

    #[test]
    fn empty_or_zero_is_off() {
        for value in ["", " ", "0", "Off"] {
            assert_eq!(parse(&[("STACKSPY", value)]), (Environment::default(), vec![]));
        }
    }

    #[test]
    fn a_bad_value_is_named_with_what_is_accepted_and_the_rest_holds() {
        let (environment, complaints) = parse(&[("STACKSPY_LIMIT", "ten"), ("STACKSPY", "alloc")]);
        assert_eq!(complaints, ["ignoring STACKSPY_LIMIT=ten: expected a whole number, or all"]);
        assert!(environment.has(Mode::Alloc));
    }

    #[test]
    fn a_misspelt_name_is_named_with_the_real_ones() {
        let (_, complaints) = parse(&[("STACKSPY_LIMT", "3")]);
        assert_eq!(complaints.len(), 1);
        assert!(
            complaints[0].contains("STACKSPY_LIMT") && complaints[0].contains("STACKSPY_LIMIT")
        );
    }
}
