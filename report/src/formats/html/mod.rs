//! One page to investigate a profile in. It holds its data and fetches nothing.

mod answers;
mod catalog;
mod data;
mod facets;
mod metrics;
mod source;
mod stacks;
mod tables;

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use stackspy_model::Recording;

/// The modules of the page's script. Each comes after those whose values it needs at once.
const MODULES: [&str; 28] = [
    include_str!("script/dom.js"),
    include_str!("script/data.js"),
    include_str!("script/numbers.js"),
    include_str!("script/names.js"),
    include_str!("script/colours.js"),
    include_str!("script/state.js"),
    include_str!("script/paths.js"),
    include_str!("script/history.js"),
    include_str!("script/search.js"),
    include_str!("script/view.js"),
    include_str!("script/sums.js"),
    include_str!("script/tree.js"),
    include_str!("script/flame.js"),
    include_str!("script/graph.js"),
    include_str!("script/chart.js"),
    include_str!("script/timeline.js"),
    include_str!("script/callers.js"),
    include_str!("script/listings.js"),
    include_str!("script/groups.js"),
    include_str!("script/growth.js"),
    include_str!("script/splits.js"),
    include_str!("script/answers.js"),
    include_str!("script/tabs.js"),
    include_str!("script/table.js"),
    include_str!("script/source.js"),
    include_str!("script/details.js"),
    include_str!("script/controls.js"),
    include_str!("script/main.js"),
];

/// The modules joined into one script. For that, each import must take one line, and no two modules
/// may have a name in common.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}

/// Writes the page. With `old`, it shows what has changed since that recording.
pub(super) fn write(
    recording: &Recording,
    old: Option<&Recording>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, include_str!("page.html"), style = include_str!("style.css"))?;
    // The data goes straight out, since a copy of it would take megabytes.
    write!(out, r#"<script id="data" type="application/json">"#)?;
    data::of(recording, old).serialize(&mut Serializer::with_formatter(&mut *out, InScript))?;
    write!(out, "</script>\n<script type=\"module\">\n{}</script>\n</body>\n</html>\n", script())
}

/// Writes JSON without `<`, so that no name can end the script element or open a comment in it.
struct InScript;

impl Formatter for InScript {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}
