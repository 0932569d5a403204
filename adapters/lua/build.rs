//! Has the command export Lua's functions, which C modules such as LPeg call.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "unix") {
        println!("cargo::rustc-link-arg-bins=-rdynamic");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
