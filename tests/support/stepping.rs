//! Has a sampler's handler interrupt some work at each instruction. That finds at once what ticks
//! that come by chance find in one run of thousands.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use stackspy::{CpuSampler, Metric, Profile};

use super::time::burn;

/// A full inbox loses ticks. With the highest limit, it is largest and is emptied every ten periods.
const STACK_LIMIT: usize = 16_384;
const PERIOD: Duration = Duration::from_millis(2);
/// The processor's flag that raises `SIGTRAP` after each instruction.
const TRAP_FLAG: i64 = 1 << 8;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
/// The bytes of a `siginfo_t`.
type Tick = [u64; 16];

/// The sampler's handler, and one tick of this thread's timer.
static SAMPLER: OnceLock<(Handler, Tick)> = OnceLock::new();
static IS_STEPPING: AtomicBool = AtomicBool::new(false);
static STEPS: AtomicU64 = AtomicU64::new(0);

/// Samples `work` at each instruction. It can be called once in a process, and is in each whole stack.
///
/// The profile's rows count samples. Unoptimised, the sampler cannot keep up with some hundred thousand
/// instructions, and `lost_samples` tells how many it has missed.
#[inline(never)]
pub fn sample_each_instruction(work: impl FnOnce()) -> Profile {
    let builder = CpuSampler::builder().all_threads(false).period(PERIOD).stack_limit(STACK_LIMIT);
    // A timer's tick stays valid if the sampler starts its clocks anew. A perf event's would not.
    let sampler = builder.perf_events(false).start().unwrap();
    SAMPLER.set((samplers_handler(), catch_tick())).unwrap();
    // SAFETY: Zeros are a valid action, and the handler fits its flags.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = on_step as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(libc::SIGTRAP, &action, null_mut());
    }
    sampler.clear_data();
    IS_STEPPING.store(true, SeqCst);
    // SAFETY: The signal has a handler, which takes the first step.
    unsafe { libc::raise(libc::SIGTRAP) };
    work();
    let steps = STEPS.load(SeqCst);
    IS_STEPPING.store(false, SeqCst);
    assert!(STEPS.load(SeqCst) > steps, "the steps ended before the work did");
    sampler.close().metric(Metric::Samples)
}

fn samplers_handler() -> Handler {
    // SAFETY: Zeros are a valid place, and a sampler's handler takes three arguments.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGURG, null_mut(), &mut action);
        transmute::<usize, Handler>(action.sa_sigaction)
    }
}

/// Takes a tick before the sampler's handler gets it.
fn catch_tick() -> Tick {
    loop {
        // SAFETY: Zeros are valid for all three, and each call gets valid places.
        unsafe {
            let (mut signals, mut tick, at_once) = (zeroed(), zeroed(), zeroed());
            libc::sigaddset(&mut signals, libc::SIGURG);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, null_mut());
            burn(PERIOD);
            let caught = libc::sigtimedwait(&signals, &mut tick, &at_once);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
            if caught == libc::SIGURG {
                return transmute::<libc::siginfo_t, Tick>(tick);
            }
        }
        // The sampler stops its ticks for as long as it finds them blocked.
        burn(PERIOD / 3);
    }
}

unsafe extern "C" fn on_step(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: The kernel passes a valid context.
    let flags = unsafe {
        &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_EFL as usize]
    };
    let Some((handler, tick)) = SAMPLER.get().filter(|_| IS_STEPPING.load(SeqCst)) else {
        *flags &= !TRAP_FLAG;
        return;
    };
    *flags |= TRAP_FLAG;
    STEPS.fetch_add(1, SeqCst);
    let began = Instant::now();
    // SAFETY: The kernel's places stay valid until this handler returns. All signals are blocked,
    // as the sampler's handler expects.
    unsafe {
        info.cast::<Tick>().write(*tick);
        handler(libc::SIGURG, info, context);
    }
    // After slow samples the sampler rests for as long, and would miss the next instructions.
    let took = began.elapsed();
    if took > PERIOD / 2 {
        std::thread::sleep(took);
    }
}
