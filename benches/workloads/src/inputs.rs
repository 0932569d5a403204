//! The inputs of the workloads.

use std::fmt::Write;

/// Real code of this project, frozen so that figures stay comparable.
pub const RUST: &str = include_str!("../frozen.rs.txt");

pub const PATTERNS: [&str; 8] = [
    r"^[a-zA-Z0-9._%+-]+@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,}$",
    r"(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})[T ]([0-9:]{8})(Z|[+-][0-9:]{5})?",
    r"(?i)\b(select|insert|update|delete|where|join|group|order)\b",
    r"^(?:(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$",
    r#""(?:[^"\\]|\\.)*""#,
    r"(\w+)\s*=\s*(\d+)",
    r"^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(?:-([0-9A-Za-z.-]+))?$",
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
];

pub const SCRIPT: &str = r#"
    fn tree(depth) {
        if depth == 0 { return [`leaf ${depth}`]; }
        [tree(depth - 1), tree(depth - 1)]
    }
    fn count(node) {
        if node.len() == 1 { 1 } else { 1 + count(node[0]) + count(node[1]) }
    }
    count(tree(9))
"#;

/// A number that looks random, from a multiplicative hash.
pub fn pick(seed: usize, below: usize) -> usize {
    ((seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % below
}

pub fn words(seed: usize, count: usize) -> String {
    const WORDS: [&str; 8] = ["stack", "frame", "heap", "a", "signal", "unwinding", "of", "probe"];
    let words: Vec<_> = (0..count).map(|at| WORDS[pick(seed * 31 + at, WORDS.len())]).collect();
    words.join(" ")
}

pub fn json() -> String {
    let record = |id: usize| {
        let tags: Vec<_> = (0..pick(id, 7)).map(|tag| words(id + tag, 1)).collect();
        let reply = |n: usize| serde_json::json!({ "by": words(n, 1), "text": words(n + id, 6) });
        serde_json::json!({
            "id": id,
            "text": words(id, 3 + pick(id + 1, 20)),
            "user": { "name": words(id, 2), "followers": pick(id, 9999), "verified": id.is_multiple_of(3) },
            "place": [pick(id, 180) as f64 / 7.0, pick(id + 2, 90) as f64 / 3.0],
            "tags": tags,
            "replies": (0..pick(id + 3, 4)).map(reply).collect::<Vec<_>>(),
        })
    };
    serde_json::Value::from_iter((0..1000).map(record)).to_string()
}

pub fn toml() -> String {
    let mut text = String::from("version = 4\n");
    for id in 0..500 {
        let needs: Vec<_> =
            (0..pick(id, 8)).map(|n| format!("package-{}", pick(id + n, 500))).collect();
        writeln!(
            text,
            "\n[[package]]\nname = \"package-{id}\"\nversion = \"1.{}.0\"",
            pick(id, 40)
        )
        .and_then(|()| writeln!(text, "about = \"{}\"\ndependencies = {needs:?}", words(id, 8)))
        .unwrap();
    }
    text
}
