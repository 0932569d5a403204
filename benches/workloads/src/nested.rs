//! Recursive parsers on randomly nested input. Each has tens of thousands of deep stacks.

use fastrand::Rng;

use crate::keep;

const SEED: u64 = 1;

/// A JSON value with about this many values inside it.
fn value(random: &mut Rng, size: usize) -> String {
    if size == 0 {
        return format!("\"text {}\"", random.u16(..));
    }
    let first_size = random.usize(..size);
    let [first, second] = [first_size, size - 1 - first_size].map(|size| value(random, size));
    match random.bool() {
        true => format!("[{first}, {second}]"),
        false => format!(r#"{{"left": {first}, "right": {second}}}"#),
    }
}

pub fn json() -> Box<dyn Fn()> {
    let text = value(&mut Rng::with_seed(SEED), 20_000);
    Box::new(move || keep(serde_json::from_str::<serde_json::Value>(&text).unwrap()))
}

/// A Rust expression with about this many expressions inside it.
fn expression(random: &mut Rng, size: usize) -> String {
    if size == 0 {
        return format!("name_{}", random.u8(..));
    }
    let first_size = random.usize(..size);
    let [first, second] = [first_size, size - 1 - first_size].map(|size| expression(random, size));
    match random.u8(..5) {
        0 => format!("({first} + {second})"),
        1 => format!("[{first}, {second}]"),
        2 => format!("call({first}, {second})"),
        3 => format!("({{ let it = {first}; {second} }})"),
        _ => format!("(if flag {{ ({first}) }} else {{ ({second}) }})"),
    }
}

pub fn rust() -> Box<dyn Fn()> {
    let text = expression(&mut Rng::with_seed(SEED), 2000);
    Box::new(move || keep(syn::parse_str::<syn::Expr>(&text).unwrap()))
}
