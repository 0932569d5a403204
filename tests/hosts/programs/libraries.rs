//! Programs that load and unload libraries. The second argument is the library's path.

use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;

use crate::common::{self, MS, raise, work};

programs! {
    unloads_a_library_that_used_stackspy,
    waits_in_a_library_that_it_keeps_unloading,
    loads_a_go_library,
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
