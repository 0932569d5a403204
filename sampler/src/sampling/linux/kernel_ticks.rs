//! Tells whether a timer may fire on a tick that finds a thread in the kernel. [`note_interruption`]
//! and the methods of [`EarlySamples`] run in the signal handler.
//!
//! Hazard: if the signal is raised while a system call is about to wait, the call ends in `EINTR`.
//! Newer kernels raise it only on the way back to user mode, except inside `io_uring_enter`. A tick
//! in user mode is always safe, but finds no time in the kernel.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::sampling::notes::{Interrupter, Note};

/// The first release whose timers wait for the way back to user mode.
const FIRST_SAFE_RELEASE: [u32; 2] = if cfg!(target_arch = "x86_64") { [5, 9] } else { [5, 16] };
/// A run starts before `main`, and a program's rings are looked for once it has had this many
/// nanoseconds of CPU time. They are looked for again each time that its CPU time has doubled.
const FIRST_SEARCH_AT: u64 = 5_000_000;

/// How many ticks have found a call that had just ended in `EINTR`.
static INTERRUPTIONS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn note_interruption(context: &libc::ucontext_t) {
    #[cfg(target_arch = "x86_64")]
    let result = context.uc_mcontext.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let result = context.uc_mcontext.regs[0] as i64;
    if result == -i64::from(libc::EINTR) {
        INTERRUPTIONS.fetch_add(1, Relaxed);
    }
}

/// The CPU time of the samples that come before the first search. At a short period they take longer
/// than the program itself, and would use up the time that it has to make its rings.
pub(super) struct EarlySamples {
    are_timed: AtomicBool,
    cpu_time: AtomicU64,
}

/// All samplers share this, since the samples of each delay the program.
pub(super) static EARLY_SAMPLES: EarlySamples = EarlySamples::new();

impl EarlySamples {
    const fn new() -> Self {
        Self { are_timed: AtomicBool::new(false), cpu_time: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn are_timed(&self) -> bool {
        self.are_timed.load(Relaxed)
    }

    #[inline]
    pub(super) fn add(&self, cpu_time: u64) {
        self.cpu_time.fetch_add(cpu_time, Relaxed);
    }
}

/// What is known of ticks in the kernel.
enum Verdict {
    /// The program has not had the time to make its rings.
    Undecided,
    /// No ring was found. The next search is due at this CPU time, or after another interruption.
    Safe {
        next_search_at: u64,
        interruptions: u64,
    },
    Unsafe,
}

/// Decides for one session whether ticks in the kernel are safe.
pub(super) struct KernelTicks {
    verdict: Verdict,
    /// The CPU time of all that is sampled, when the session began, or else `main`.
    cpu_time_at_start: u64,
    early_samples: &'static EarlySamples,
    /// What the early samples had taken by then.
    sample_time_at_start: u64,
    /// Whether no review has come yet since stackspy's start-up.
    awaits_main: bool,
}

impl KernelTicks {
    fn undecided(awaits_main: bool, cpu_time: u64, early_samples: &'static EarlySamples) -> Self {
        early_samples.are_timed.store(true, Relaxed);
        Self {
            verdict: Verdict::Undecided,
            cpu_time_at_start: cpu_time,
            early_samples,
            sample_time_at_start: early_samples.cpu_time.load(Relaxed),
            awaits_main,
        }
    }

    /// Decides as far as that can be done at a session's start, and gives the reason against.
    pub(super) fn at_start(is_before_main: bool, cpu_time: u64) -> (Self, Option<Note>) {
        let mut ticks = Self::undecided(is_before_main, cpu_time, &EARLY_SAMPLES);
        let note = match interrupter_of_system() {
            Some(interrupter) => ticks.rule_out(interrupter),
            None if is_before_main => None,
            None => ticks.search(0),
        };
        (ticks, note)
    }

    pub(super) fn are_safe(&self) -> bool {
        matches!(self.verdict, Verdict::Safe { .. })
    }

    pub(super) fn are_undecided(&self) -> bool {
        matches!(self.verdict, Verdict::Undecided)
    }

    /// Searches again if that is due, given the CPU time of all that is sampled.
    pub(super) fn review(&mut self, cpu_time: u64, is_before_main: bool) -> Option<Note> {
        let sample_time = self.early_samples.cpu_time.load(Relaxed);
        // Unoptimised, our own start-up would use up the time that the program has to make its rings.
        if self.awaits_main {
            self.awaits_main = is_before_main;
            (self.cpu_time_at_start, self.sample_time_at_start) = (cpu_time, sample_time);
        }
        let in_samples = sample_time - self.sample_time_at_start;
        let cpu_time = cpu_time.saturating_sub(self.cpu_time_at_start + in_samples);
        let is_due = match self.verdict {
            Verdict::Undecided => cpu_time >= FIRST_SEARCH_AT,
            Verdict::Safe { next_search_at, interruptions } => {
                cpu_time >= next_search_at || INTERRUPTIONS.load(Relaxed) != interruptions
            }
            Verdict::Unsafe => false,
        };
        if is_due { self.search(cpu_time) } else { None }
    }

    fn search(&mut self, cpu_time: u64) -> Option<Note> {
        let next_search_at = cpu_time.max(FIRST_SEARCH_AT).saturating_mul(2);
        self.decide(Verdict::Safe { next_search_at, interruptions: INTERRUPTIONS.load(Relaxed) });
        if has_ring() { self.rule_out(Interrupter::IoUring) } else { None }
    }

    fn rule_out(&mut self, interrupter: Interrupter) -> Option<Note> {
        self.decide(Verdict::Unsafe);
        Some(Note::NoKernelTime(interrupter))
    }

    fn decide(&mut self, verdict: Verdict) {
        self.verdict = verdict;
        self.early_samples.are_timed.store(false, Relaxed);
    }
}

/// Whether the host has a descriptor of io_uring.
fn has_ring() -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut targets = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
    targets.any(|target| target.as_os_str() == "anon_inode:[io_uring]")
}

/// Whether the kernel is gVisor's.
pub(super) fn is_gvisor() -> bool {
    interrupter_of_system() == Some(Interrupter::Gvisor)
}

fn interrupter_of_system() -> Option<Interrupter> {
    // SAFETY: All zeros is a valid place, and each of its fields stays a C string.
    unsafe {
        let mut system: libc::utsname = std::mem::zeroed();
        libc::uname(&mut system);
        let [release, version] = [&system.release, &system.version]
            .map(|field| CStr::from_ptr(field.as_ptr()).to_string_lossy());
        interrupter_of(&release, &version)
    }
}

fn interrupter_of(release: &str, version: &str) -> Option<Interrupter> {
    /// gVisor gives this as the date of its build, whatever release it claims.
    const GVISORS_DATE: &str = "Sun Jan 10 15:06:54 PST 2016";
    if version.contains(GVISORS_DATE) {
        return Some(Interrupter::Gvisor);
    }
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    let release = [numbers.next()?.ok()?, numbers.next()?.ok()?];
    (release < FIRST_SAFE_RELEASE).then_some(Interrupter::OldKernel)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_kernels_and_gvisor_are_told_from_newer_ones() {
        let found = [
            ("4.18.0-553.el8_10.x86_64", "#1 SMP Fri May 10 15:19:13 EDT 2024"),
            ("4.4.0", "#1 SMP Sun Jan 10 15:06:54 PST 2016"),
            ("5.19-rc1", "#1 SMP"),
            ("6.1.0-18-amd64", "#1 SMP PREEMPT_DYNAMIC"),
        ];
        assert_eq!(
            found.map(|(release, version)| interrupter_of(release, version)),
            [Some(Interrupter::OldKernel), Some(Interrupter::Gvisor), None, None]
        );
    }

    #[test]
    fn our_start_up_uses_none_of_the_time_that_a_program_has_for_its_rings() {
        static NO_SAMPLES: EarlySamples = EarlySamples::new();
        let mut ticks = KernelTicks::undecided(true, 0, &NO_SAMPLES);
        let main_began = 4 * FIRST_SEARCH_AT;
        ticks.review(main_began / 2, true);
        ticks.review(main_began, false);
        ticks.review(main_began + FIRST_SEARCH_AT - 1, false);
        assert!(ticks.are_undecided());
        ticks.review(main_began + FIRST_SEARCH_AT, false);
        assert!(ticks.are_safe());
    }

    #[test]
    fn our_samples_use_none_of_the_time_that_a_program_has_for_its_rings() {
        static SAMPLES: EarlySamples = EarlySamples::new();
        let mut ticks = KernelTicks::undecided(true, 0, &SAMPLES);
        let (main_began, in_samples) = (4 * FIRST_SEARCH_AT, 3 * FIRST_SEARCH_AT);
        SAMPLES.add(main_began / 2);
        ticks.review(main_began, false);
        SAMPLES.add(in_samples);
        ticks.review(main_began + in_samples + FIRST_SEARCH_AT - 1, false);
        assert!(ticks.are_undecided() && SAMPLES.are_timed());
        ticks.review(main_began + in_samples + FIRST_SEARCH_AT, false);
        assert!(ticks.are_safe() && !SAMPLES.are_timed());
    }
}
