//! Programs that handle, reset, block or die of signals.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::common::{self, Handler, MS, PlainHandler, handle, ok, raise, show, work};

programs! {
    resets_every_signal,
    ignores_every_signal,
    takes_sigurg_for_itself,
    gets_each_of_many_resizes,
    calls_the_handler_that_it_replaced,
    calls_that_handler_with_one_argument,
    puts_the_old_handler_back,
    handles_a_signal_once,
    gets_urgent_data_from_a_socket,
    installs_ever_new_handlers,
    reports_its_own_crash,
    waits_for_any_signal,
    profiles_itself_with_sigprof,
    has_an_alarm_end_a_read,
    reports_an_abort_of_a_worker_during_exit,
    dies_of_sigpipe,
    is_stopped_and_continued,
}

static CALLS: AtomicU32 = AtomicU32::new(0);
static OLD_HANDLER: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    CALLS.fetch_add(1, SeqCst);
}

fn set_every_signal(disposition: libc::sighandler_t) {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: The disposition is no handler.
        unsafe { libc::signal(signal, disposition) };
    }
}

/// Waits for the samplers to notice a new handler for their signal. Until then, that handler gets
/// the ticks too.
fn let_samplers_notice() {
    std::thread::sleep(500 * MS);
    CALLS.store(0, SeqCst);
}

/// Leaves samplers no signal that the program does not handle.
fn take_sigurg() {
    extern "C" fn nothing(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    handle(libc::SIGURG, libc::SA_RESTART, nothing);
    let_samplers_notice();
}

/// Sends `SIGWINCH` to the process, as a terminal does. Sent to one thread, it would merge with a
/// tick that is pending there.
fn resize() {
    // SAFETY: The calls take no pointer.
    ok(unsafe { libc::kill(libc::getpid(), libc::SIGWINCH) });
}

/// Has another thread send many signals, each when the one before has arrived.
fn send_from_another_thread(send: impl Fn() + Send + 'static) {
    let sender = std::thread::spawn(move || {
        for sent in 0..1000 {
            send();
            while CALLS.load(SeqCst) <= sent {
                std::thread::sleep(MS / 20);
            }
        }
    });
    while !sender.is_finished() {
        work(MS);
    }
}

fn send_while_working(send: fn()) {
    for _ in 0..10 {
        work(10 * MS);
        send();
    }
    common::work_afterwards();
    println!("{} calls", CALLS.load(SeqCst));
}

fn resets_every_signal() {
    for _ in 0..5 {
        set_every_signal(libc::SIG_DFL);
        work(20 * MS);
    }
    common::work_afterwards();
}

fn ignores_every_signal() {
    set_every_signal(libc::SIG_IGN);
    common::work_afterwards();
}

/// Uses `SIGURG` as Go does: another thread sends it, and sends no more until it has arrived.
fn takes_sigurg_for_itself() {
    handle(libc::SIGURG, libc::SA_ONSTACK | libc::SA_RESTART, count);
    let_samplers_notice();
    // SAFETY: Only reads a register.
    let target = unsafe { libc::pthread_self() } as usize;
    send_from_another_thread(move || {
        // SAFETY: The target outlives the sender.
        unsafe { libc::pthread_kill(target as libc::pthread_t, libc::SIGURG) };
    });
    send_while_working(|| raise(libc::SIGURG));
}

fn gets_each_of_many_resizes() {
    handle(libc::SIGWINCH, libc::SA_RESTART, count);
    take_sigurg();
    send_from_another_thread(resize);
    send_while_working(resize);
}

/// Chains its handler to the old one, as signal-hook does, and with it tokio.
fn calls_the_handler_that_it_replaced() {
    extern "C" fn chain(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        if let old @ 2.. = OLD_HANDLER.load(SeqCst) {
            // SAFETY: Any handler may be called with all three arguments.
            (unsafe { transmute::<usize, Handler>(old) })(signal, info, context);
        }
        CALLS.fetch_add(1, SeqCst);
    }
    handle(libc::SIGWINCH, libc::SA_RESTART, count);
    take_sigurg();
    OLD_HANDLER.store(handle(libc::SIGWINCH, libc::SA_RESTART, chain).sa_sigaction, SeqCst);
    let_samplers_notice();
    send_while_working(resize);
}

fn calls_that_handler_with_one_argument() {
    extern "C" fn chain(signal: c_int) {
        if let old @ 2.. = OLD_HANDLER.load(SeqCst) {
            // SAFETY: A handler from `signal` takes one argument. The others are what C would
            // leave.
            (unsafe { transmute::<usize, Handler>(old) })(signal, 8 as _, 0x7000_0000 as _);
        }
        CALLS.fetch_add(1, SeqCst);
    }
    take_sigurg();
    // SAFETY: The handler has the plain type.
    OLD_HANDLER
        .store(unsafe { libc::signal(libc::SIGWINCH, chain as PlainHandler as usize) }, SeqCst);
    let_samplers_notice();
    send_while_working(resize);
}

fn puts_the_old_handler_back() {
    take_sigurg();
    let old = handle(libc::SIGWINCH, 0, count);
    let_samplers_notice();
    resize();
    // SAFETY: The old handler was installed before.
    unsafe { libc::signal(libc::SIGWINCH, old.sa_sigaction) };
    send_while_working(resize);
}

fn handles_a_signal_once() {
    handle(libc::SIGWINCH, libc::SA_RESETHAND, count);
    take_sigurg();
    send_while_working(resize);
}

fn gets_urgent_data_from_a_socket() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let receiver = listener.accept().unwrap().0;
    handle(libc::SIGURG, libc::SA_RESTART, count);
    let_samplers_notice();
    // SAFETY: Both sockets are open, and the buffer has one byte.
    unsafe {
        ok(libc::fcntl(receiver.as_raw_fd(), libc::F_SETOWN, libc::getpid()));
        ok(libc::send(sender.as_raw_fd(), c"!".as_ptr().cast(), 1, libc::MSG_OOB));
    }
    common::work_afterwards();
    println!("{} calls", CALLS.load(SeqCst));
}

fn installs_ever_new_handlers() {
    take_sigurg();
    for variant in 1..=20 {
        // SAFETY: All zeros is a valid action, and the handler fits the flags.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            (action.sa_sigaction, action.sa_flags) = (count as Handler as usize, libc::SA_SIGINFO);
            action.sa_mask = set_of(Some(libc::SIGRTMIN() + variant));
            ok(libc::sigaction(libc::SIGWINCH, &action, ptr::null_mut()));
        }
        std::thread::sleep(250 * MS);
    }
    let_samplers_notice();
    send_while_working(resize);
}

fn reports_its_own_crash() {
    extern "C" fn report(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        println!("crashed with signal {signal}");
        raise(signal);
    }
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGIO, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGIO, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP] {
        handle(signal, libc::SA_RESETHAND, report);
    }
    work(100 * MS);
    println!("about to crash");
    // SAFETY: The trap ends the program.
    unsafe { std::arch::asm!("int3") };
}

/// One signal, or all.
fn set_of(signal: Option<c_int>) -> libc::sigset_t {
    // SAFETY: All zeros is the empty set.
    unsafe {
        let mut set = zeroed();
        match signal {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        set
    }
}

fn waits_for_any_signal() {
    let all = set_of(None);
    // SAFETY: The set and the time are valid.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        work(600 * MS);
        libc::kill(libc::getpid(), libc::SIGHUP);
        for _ in 0..2 {
            let limit = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            show("sigtimedwait", libc::sigtimedwait(&all, ptr::null_mut(), &limit));
        }
    }
}

fn set_interval_timer(kind: c_int, microseconds: i64) {
    let time = libc::timeval { tv_sec: 0, tv_usec: microseconds };
    let times = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: The pointer is to a valid value.
    ok(unsafe { libc::setitimer(kind, &times, ptr::null_mut()) });
}

fn profiles_itself_with_sigprof() {
    handle(libc::SIGPROF, libc::SA_ONSTACK | libc::SA_RESTART, count);
    set_interval_timer(libc::ITIMER_PROF, 1000);
    work(300 * MS);
    common::work_afterwards();
    set_interval_timer(libc::ITIMER_PROF, 0);
    println!("got its ticks: {}", CALLS.load(SeqCst) >= 20);
}

fn has_an_alarm_end_a_read() {
    let (reader, _writer) = std::io::pipe().unwrap();
    handle(libc::SIGALRM, 0, count);
    set_interval_timer(libc::ITIMER_REAL, 200_000);
    // SAFETY: The buffer has one byte.
    show("read", unsafe { libc::read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) } as i64);
    println!("after the alarm: {}", CALLS.load(SeqCst) > 0);
    set_interval_timer(libc::ITIMER_REAL, 0);
}

fn reports_an_abort_of_a_worker_during_exit() {
    static IS_AT_END: AtomicBool = AtomicBool::new(false);
    extern "C" fn report_crash(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: The call takes no pointer.
        unsafe { libc::_exit(9) }
    }
    /// Runs after all that `atexit` has registered, and in the other programs too.
    extern "C" fn wait_for_the_crash() {
        if OLD_HANDLER.load(SeqCst) == report_crash as *const () as usize {
            IS_AT_END.store(true, SeqCst);
            std::thread::sleep(10_000 * MS);
        }
    }
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static AT_END: extern "C" fn() = wait_for_the_crash;
    fn abort_handler() -> libc::sighandler_t {
        // SAFETY: The action is a valid place, and nothing is changed.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            ok(libc::sigaction(libc::SIGABRT, ptr::null(), &mut action));
            action.sa_sigaction
        }
    }
    handle(libc::SIGABRT, 0, report_crash);
    OLD_HANDLER.store(abort_handler(), SeqCst);
    std::thread::spawn(|| {
        // At the worst moment: as soon as the handler is not the program's.
        while abort_handler() == OLD_HANDLER.load(SeqCst) && !IS_AT_END.load(SeqCst) {}
        std::process::abort();
    });
    work(20 * MS);
}

fn dies_of_sigpipe() {
    let writer = std::io::pipe().unwrap().1;
    work(50 * MS);
    // SAFETY: The disposition is no handler, and the buffer has one byte.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::write(writer.as_raw_fd(), c"!".as_ptr().cast(), 1);
    }
}

fn is_stopped_and_continued() {
    let script = "kill -STOP $PPID; sleep 0.2; kill -CONT $PPID";
    let mut shell = std::process::Command::new("sh").args(["-c", script]).spawn().unwrap();
    common::work_afterwards();
    println!("{}", shell.wait().unwrap());
}
