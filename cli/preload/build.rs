//! Sets how the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The constructor runs before those of all other libraries, some of which allocate.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst");
        // No report shows the library's frames, and the command carries all its bytes.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--strip-debug");
    }
}
