//! Tells baselines which compiler and target they are made with.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_FEATURE_BASELINES").is_none() {
        return;
    }
    let from_cargo = |name| std::env::var(name).expect("Cargo sets it");
    let version = Command::new(from_cargo("RUSTC")).arg("--version").output().expect("rustc runs");
    let version = String::from_utf8_lossy(&version.stdout);
    // The commit is left out, since it differs between distributions.
    let release = version.split(" (").next().unwrap_or_default().trim();
    println!("cargo::rustc-env=BUILT_WITH={release}");
    println!("cargo::rustc-env=BUILT_FOR={}", from_cargo("TARGET"));
}
