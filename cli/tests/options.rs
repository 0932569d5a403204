//! Every option either has its effect or is refused, in every view and format.

mod support;

use support::{Scratch, printed, run};

/// Each option with a value that should show in the profiles below.
const OPTIONS: [&str; 12] = [
    "--context-size=1",
    "--exclude=json",
    "--focus=app::serve",
    "--mine",
    "--limit=1",
    "--metric=METRIC",
    "--by-thread",
    "--by-label=route",
    "--label=route=/a",
    "--from=4s",
    "--no-source",
    "--iterations=7",
];

/// A profile of two routes on two threads, whose stacks end in a dependency.
fn profile(kind: &str, metrics: &[&str]) -> String {
    let frame = |name: &str, source: &str| {
        format!(
            r#"{{"name":"{name}","origin":"program","inlined":false,"section":{{"source":"{source}","start":[1,1],"end":[1,1]}}}}"#
        )
    };
    let (dependency, own) = ("/c/registry/src/i/json-1.0.0/src/lib.rs", file!().replace('\\', "/"));
    let own = format!("{}/../{own}", env!("CARGO_MANIFEST_DIR").replace('\\', "/"));
    let frames = [
        frame("json::string", dependency),
        frame("json::number", dependency),
        frame("app::handle", &own),
        frame("app::serve", &own),
        frame("app::main", &own),
        frame("app::report", &own),
    ];
    let stack = |at: usize, frames: &str| {
        let values =
            |step: usize| Vec::from_iter((1..=metrics.len()).map(|it| it * (at + 2) * step * 1000));
        let history = Vec::from_iter((0..8).map(|step| format!("[{step},{:?}]", values(step + 1))));
        let wait = if kind == "wall" { r#""wait":"lock","# } else { "" };
        let (values, history) = (values(8), history.join(","));
        format!(
            r#"{{"frames":{frames},"thread":{at},"labels":{at},{wait}"values":{values:?},"history":[{history}]}}"#
        )
    };
    let steps = (1..=8)
        .map(|end| format!(r#"{{"end_ns":{end}000000000,"resident":0,"lighter_stacks":[]}}"#));
    format!(
        r#"{{"format":"stackspy-profile","version":2,"kind":"{kind}","name":"app","extent":"process","build":"release",
        "started_unix_ns":4000000000000000000,"duration_ns":8000000000,"frees":0,"notes":[],"settings":{{}},"metrics":{metrics:?},"threads":["a","b"],
        "labels":[{{"pairs":{{"route":"/a"}}}},{{"pairs":{{"route":"/b"}}}}],
        "timeline":{{"start_ns":0,"steps":[{}]}},"modules":[],"frames":[{}],"stacks":[{},{}]}}"#,
        Vec::from_iter(steps).join(","),
        frames.join(","),
        stack(0, "[0,2,3,4]"),
        stack(1, "[1,5,3,4]"),
    )
}

#[test]
fn every_option_has_an_effect_or_is_refused() {
    let scratch = Scratch::new();
    let heap = ["allocations", "bytes", "live_blocks", "live_bytes", "peak_blocks", "peak_bytes"];
    let (mut silent, mut table) = (Vec::new(), String::new());
    for (kind, metrics, views) in [
        (
            "live",
            &heap[..],
            &["sites", "contexts", "histogram", "calltree", "timeline", "growth"][..],
        ),
        ("wall", &["samples", "nanoseconds"], &["histogram", "calltree", "timeline", "blocked"]),
    ] {
        let input = scratch.file("in.json", profile(kind, metrics));
        let old = scratch.file(
            "old.json",
            profile(kind, metrics).replace("000,", "001,").replace("000]", "001]"),
        );
        let views = views.iter().map(|view| (format!("--view={view}"), "txt"));
        let formats =
            ["json", "folded", "pb.gz", "svg", "html", "diff"].map(|it| (String::new(), it));
        for (view, format) in views.chain(formats) {
            let out = scratch.path(&format!("out.{format}"));
            let result = |option: &str| {
                let command = if format == "diff" {
                    vec!["diff", &old, &input]
                } else {
                    vec!["show", &input, "-o", &out]
                };
                let arguments =
                    command.into_iter().chain([&view, option]).filter(|it| !it.is_empty());
                match run(&Vec::from_iter(arguments)) {
                    (0, text) if format == "diff" => Some(text.into_bytes()),
                    (0, _) => std::fs::read(&out).ok(),
                    _ => None,
                }
            };
            let (plain, mut refused) = (result("").unwrap(), Vec::new());
            for option in OPTIONS.map(|option| option.replace("METRIC", metrics[0])) {
                match result(&option) {
                    None => refused.push(option),
                    Some(same) if same == plain => {
                        silent.push(format!("{kind} {format} {view} {option}"))
                    }
                    Some(_) => {}
                }
            }
            table += &format!("{kind} {format} {view}: {}\n", refused.join(" "));
        }
    }
    assert!(silent.is_empty(), "{silent:#?}");
    insta::assert_snapshot!("refused", table);
}

#[test]
fn a_view_or_a_label_that_is_not_there_is_refused_with_the_cause() {
    let (scratch, wall) = (Scratch::new(), "../version-2/wall.json");
    let [folded, text] = ["a.folded", "a.txt"].map(|name| scratch.path(name));
    for (arguments, cause) in [
        (&["show", wall, "--view=growth"][..], "needs one run of `live`"),
        (&["show", wall, "--view=sites"], "need a run of `alloc` or `live`"),
        (
            &["show", wall, "--view=blocked", "-o", &folded],
            "--view blocked has no effect on a .folded file",
        ),
        (&["show", wall, "--by-label=rout"], "There are: route"),
        (
            &["show", wall, "--label=route=/nowhere"],
            "there is nothing in service with route=/nowhere",
        ),
        (&["diff", wall, wall, "--label=route=/nowhere", "--fail-over=5%"], "there is nothing in"),
        (&["diff", wall, wall, "--view=timeline"], "no effect on a comparison"),
    ] {
        let (status, text) = run(arguments);
        assert!(status == 2 && text.contains(cause), "{text}");
    }
    printed(&["show", wall, "--view=blocked", "--limit=1", "-o", &folded, "-o", &text]);
}
