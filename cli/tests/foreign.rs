//! The files of other tools.

mod support;

use support::{Scratch, printed, run};

/// The words of the row that starts so.
fn row(text: &str, name: &str) -> String {
    let line = text.lines().find(|line| line.starts_with(name)).expect(text);
    let words = line[name.len()..]
        .split_whitespace()
        .filter(|word| !word.starts_with(['█', '▏', '▎', '▍', '▌', '▋', '▊', '▉']));
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn names_of_other_languages_are_kept_as_they_are() {
    let scratch = Scratch::new();
    for [first, second] in
        [["a/B.<init>", "a/B.<clinit>"], ["List<int>::add(int)", "List<char>::add(int)"]]
    {
        let old = scratch.file("old", format!("main;{first} 90\nmain;{second} 10"));
        let new = scratch.file("new", format!("main;{first} 10\nmain;{second} 90"));
        let text = printed(&["diff", &old, &new]);
        assert_eq!([row(&text, first), row(&text, second)], ["80 90 10", "80 10 90"]);
    }
}

#[test]
fn two_weights_on_every_line_are_a_difference() {
    let scratch = Scratch::new();
    let both = scratch
        .file("both", "main;parse 10 30\nmain;load;parse 20 5\nmain;gone 20 0\nmain;gone 20 0\n");
    for command in ["show", "diff"] {
        let text = printed(&[command, &both]);
        assert_eq!([row(&text, "parse"), row(&text, "gone")], ["5 30 35", "40 40 0"]);
    }
    assert!(run(&["show", &both, &both]).1.contains("it is a difference already"));

    let single = scratch.file("single", "main;worker 1 30\nmain;parse 5\n");
    assert_eq!(row(&printed(&["show", &single]), "worker 1"), "30 85.7% 30 85.7%");
    let (status, text) = run(&["diff", &single]);
    assert!(status == 2 && text.contains("holds one profile"), "{text}");
}

#[test]
fn decimals_are_compared_merged_and_saved() {
    let scratch = Scratch::new();
    let old = scratch.file("old", "main;parse 0.10\nmain;eval 0.20");
    let new = scratch.file("new", "main;parse 0.45\nmain;eval 0.45");
    let whole = scratch.file("whole", "main;parse 1");
    let (status, text) = run(&["diff", &old, &new, "--fail-over", "5%"]);
    assert!(status == 1 && text.contains("0.3 → 0.9 (+200.0%)"), "{text}");
    assert!(printed(&["diff", &new, &whole]).contains("0.9 → 1 (+11.1%)"));
    assert!(printed(&["diff", &whole, &new]).contains("1 → 0.9 (-10.0%)"));

    let (json, folded) = (scratch.path("sum.json"), scratch.path("sum.folded"));
    printed(&["show", &whole, &old, "-o", &json]);
    printed(&["show", &json, "-o", &folded]);
    assert_eq!(std::fs::read_to_string(folded).unwrap(), "main;eval 0.2\nmain;parse 1.1\n");
}

#[test]
fn utf_16_and_any_line_end_read_like_a_clean_file() {
    let (scratch, clean) = (Scratch::new(), "main;größe 3\nmain;b 2\nmain;größe 1\n");
    let shown = |bytes: Vec<u8>| printed(&["show", &scratch.file("a.folded", bytes)]);
    let utf_16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect()
    };
    for saved in
        [utf_16(u16::to_le_bytes), utf_16(u16::to_be_bytes), clean.replace('\n', "\r").into()]
    {
        assert_eq!(shown(saved), shown(clean.into()));
    }
}

#[test]
fn dots_and_slashes_part_a_prefix_and_filters_apply() {
    let scratch = Scratch::new();
    let file = scratch.file(
        "a",
        "Main.run;app.Work.go;scala/collection/List.map 3\nMain.run;scala.collections.f 2",
    );
    let excluded = printed(&["show", &file, "--exclude", "scala.collection"]);
    assert_eq!(row(&excluded, "app.Work.go"), "3 60.0% 3 60.0%");
    assert_eq!(row(&excluded, "scala.collections.f"), "2 40.0% 2 40.0%");
    assert_eq!(row(&printed(&["show", &file, "--focus", "app"]), "app.Work.go"), "3 60.0% 3 60.0%");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn a_repeated_stack_takes_no_more_memory() {
    let scratch = Scratch::new();
    let line = "f;".repeat(500) + " 1\n";
    let file = scratch.file("a", line.repeat(40_000));
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        "ulimit -d 20000 && exec \"$0\" show \"$1\"",
        env!("CARGO_BIN_EXE_stackspy"),
        &file,
    ]);
    let output = shell.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("total weight 40,000"), "{output:?}");
}

#[test]
fn whole_weights_can_be_asked_for_in_millionths() {
    let scratch = Scratch::new();
    let whole = scratch.file("whole", "main;parse 3\n");
    let text = printed(&["show", "--metric", "millionths", &whole]);
    assert_eq!(row(&text, "parse"), "3 100.0% 3 100.0%");
}
