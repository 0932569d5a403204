//! Programs that load and unload libraries. The second argument is the library's path.

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::mem::transmute;
use std::sync::Barrier;

use crate::common::{self, MS, raise, work};

programs! {
    unloads_a_library_that_used_stackspy,
    waits_in_a_library_that_it_keeps_unloading,
    loads_a_go_library,
    forks_children_that_load_a_library,
    measures_in_a_child_while_the_loader_is_locked,
    works_beside_a_library_that_links_stackspy,
}

/// Loads the library, lends one of its functions to `call`, and unloads it.
fn with_function<T>(name: &CStr, call: impl FnOnce(*mut c_void) -> T) -> T {
    let path = CString::new(std::env::args().nth(2).unwrap()).unwrap();
    // SAFETY: The library is the test's own.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let result = call(libc::dlsym(library, name.as_ptr()));
        libc::dlclose(library);
        result
    }
}

fn print_result_of(name: &CStr) {
    // SAFETY: The function has this type.
    let call = |function| unsafe { transmute::<*mut c_void, extern "C" fn() -> u64>(function)() };
    println!("{}", with_function(name, call));
}

fn unloads_a_library_that_used_stackspy() {
    std::thread::spawn(|| print_result_of(c"use_stackspy")).join().unwrap();
    raise(libc::SIGURG);
    common::work_afterwards();
    println!("the child's status: {}", common::in_child(|| ()));
}

fn waits_in_a_library_that_it_keeps_unloading() {
    extern "C" fn called_back() {
        work(MS / 20);
        std::thread::sleep(MS / 20);
    }
    // SAFETY: The function has this type.
    let call = |function| unsafe {
        transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(function)(called_back)
    };
    (0..2000).for_each(|_| with_function(c"plugin", call));
}

fn loads_a_go_library() {
    for _ in 0..2 {
        print_result_of(c"collect_while_spinning");
        common::work_afterwards();
    }
}

/// If the child hangs, it ends when the test's time limit ends its parent.
fn in_child_that_ends_with_parent(body: impl FnOnce()) -> libc::c_int {
    common::in_child(|| {
        // SAFETY: The call takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
        body();
    })
}

/// Each report has to find the file of a library that was loaded by a relative path.
fn forks_children_that_load_a_library() {
    extern "C" fn called_back() {
        work(MS);
    }
    std::fs::copy(std::env::args().nth(2).unwrap(), "libcopy.so").unwrap();
    // SAFETY: The library is the test's own, and its function has this type.
    let plugin = unsafe {
        let library = libc::dlopen(c"./libcopy.so".as_ptr(), libc::RTLD_NOW);
        transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(libc::dlsym(
            library,
            c"plugin".as_ptr(),
        ))
    };
    let has_failed = |_: &u32| {
        plugin(called_back);
        in_child_that_ends_with_parent(|| with_function(c"plugin", |_| ())) != 0
    };
    println!("{} failed", (0..200).filter(has_failed).count());
}

fn measures_in_a_child_while_the_loader_is_locked() {
    static STEPS: Barrier = Barrier::new(2);
    unsafe extern "C" fn hold(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> libc::c_int {
        STEPS.wait();
        STEPS.wait();
        1
    }
    fn measure() {
        let ((), report) = stackspy::measure(|| drop(black_box(Box::new(1u8))));
        // Which function is the site depends on `STACKSPY_EXCLUDE`.
        println!("named: {}", report.sites()[0].frame().name().contains("::"));
    }
    // SAFETY: The callback uses no data.
    let holder =
        std::thread::spawn(|| unsafe { libc::dl_iterate_phdr(Some(hold), std::ptr::null_mut()) });
    STEPS.wait();
    println!("{}", in_child_that_ends_with_parent(measure));
    STEPS.wait();
    holder.join().unwrap();
}

fn works_beside_a_library_that_links_stackspy() {
    with_function(c"use_stackspy", |_| common::work_afterwards());
}
