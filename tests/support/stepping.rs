//! Has a sampler's handler interrupt some work at each instruction. That finds at once what ticks
//! that come by chance find in one run of thousands.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use stackspy::{CpuSampler, Profile};

/// Long enough that the sampler never rests because its samples take too much of the time.
const PERIOD: Duration = Duration::from_millis(10);
/// The processor's flag that raises `SIGTRAP` after each instruction.
const TRAP_FLAG: i64 = 1 << 8;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
/// The bytes of a `siginfo_t`.
type Tick = [u64; 16];

/// The sampler's handler, and one tick of each of this thread's clocks.
static SAMPLER: OnceLock<(Handler, Vec<Tick>)> = OnceLock::new();
static IS_STEPPING: AtomicBool = AtomicBool::new(false);

/// Samples `work` at each instruction. It can be called once in a process, and is in each whole stack.
#[inline(never)]
pub fn sample_each_instruction(work: impl FnOnce()) -> Profile {
    let sampler = CpuSampler::builder().all_threads(false).period(PERIOD).start().unwrap();
    SAMPLER.set((samplers_handler(), catch_ticks())).unwrap();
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
    IS_STEPPING.store(false, SeqCst);
    sampler.close()
}

fn samplers_handler() -> Handler {
    // SAFETY: Zeros are a valid place, and a sampler's handler takes three arguments.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGURG, null_mut(), &mut action);
        transmute::<usize, Handler>(action.sa_sigaction)
    }
}

/// Takes ticks before the sampler's handler gets them, and keeps one from each clock.
fn catch_ticks() -> Vec<Tick> {
    let mut ticks: Vec<libc::siginfo_t> = Vec::new();
    // SAFETY: Zeros are valid for all three, and each call gets valid places.
    unsafe {
        let (mut signals, mut tick, at_once) = (zeroed(), zeroed::<libc::siginfo_t>(), zeroed());
        libc::sigaddset(&mut signals, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, null_mut());
        let mut caught = 0;
        while caught < 10 {
            super::time::burn(PERIOD / 20);
            if libc::sigtimedwait(&signals, &mut tick, &at_once) == libc::SIGURG {
                caught += 1;
                let clock = |tick: &libc::siginfo_t| (tick.si_code, tick.si_value().sival_ptr);
                ticks.retain(|earlier| clock(earlier) != clock(&tick));
                ticks.push(tick);
            }
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
        ticks.into_iter().map(|tick| transmute::<libc::siginfo_t, Tick>(tick)).collect()
    }
}

unsafe extern "C" fn on_step(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: The kernel passes a valid context.
    let flags = unsafe {
        &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_EFL as usize]
    };
    let Some((handler, ticks)) = SAMPLER.get().filter(|_| IS_STEPPING.load(SeqCst)) else {
        *flags &= !TRAP_FLAG;
        return;
    };
    *flags |= TRAP_FLAG;
    for &tick in ticks {
        // SAFETY: The kernel's places stay valid until this handler returns. All signals are
        // blocked, as the sampler's handler expects.
        unsafe {
            info.cast::<Tick>().write(tick);
            handler(libc::SIGURG, info, context);
        }
    }
}
