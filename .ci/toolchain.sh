# Names the oldest Rust that is supported, and the folder in which `.ci/run install` sets it up.
OLDEST_RUST=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' "$(dirname "${BASH_SOURCE[0]}")/../Cargo.toml").0
readonly OLDEST_RUST TOOLCHAIN=${XDG_CACHE_HOME:-$HOME/.cache}/stackspy/rust-$OLDEST_RUST
