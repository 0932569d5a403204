//! The `holders` and `lost` views, and the holders that have changed between two recordings.

use std::collections::BTreeMap;

use stackspy_model::scan::{HolderKind, Moment};
use stackspy_model::{Metric, Recording, SaturatingSum};

use crate::text::differences::percent;
use crate::text::section::Section;
use crate::text::table::Detail;
use crate::text::{Number, Page, Row, Table};
use crate::views::holders::{self, Node, Subject, Tree};
use crate::views::matching::Matcher;

/// With a limit on rows, a holder beneath a root is shown if it has at least this part of all bytes.
const PARTS_OF_WHOLE: u64 = 100;

/// When a scan of this many bytes was made, in words.
pub(super) fn describe_moment(
    recording: &Recording,
    moment: Moment,
    at_ns: u64,
    bytes: u64,
) -> String {
    let (at, peak) = (Number::Nanoseconds(at_ns), recording.totals().get(Metric::PeakBytes));
    match moment {
        Moment::Peak if bytes < peak - peak / 50 => {
            format!("at {} of the peak ({at})", Number::Share(bytes, peak).within(4))
        }
        Moment::Peak => format!("at the peak ({at})"),
        Moment::Now => format!("now ({at})"),
    }
}

/// A row with a holder's heading and frames, some levels deep.
fn row_of(subject: &Subject, heading: &str, depth: usize) -> Row {
    let indent = "  ".repeat(depth);
    let lead = if subject.kind == HolderKind::Frame { "of" } else { "in" };
    let site =
        subject.frame.iter().map(|frame| Detail::of_frame(&format!("{indent}    {lead} "), frame));
    let caller =
        subject.caller.iter().map(|frame| Detail::of_frame(&format!("{indent}   for "), frame));
    Row { lead: indent.clone() + heading, details: site.chain(caller).collect(), ..Row::default() }
}

/// Lays out parts of a tree.
struct Rows<'a> {
    tree: &'a Tree,
    whole: u64,
    limit: usize,
    rows: Vec<Row>,
}

impl Rows<'_> {
    fn add_all(&mut self, ids: &[usize], depth: usize, prefix: impl Fn(&Node) -> &'static str) {
        let least =
            if depth == 0 || self.limit == usize::MAX { 0 } else { self.whole / PARTS_OF_WHOLE };
        let count = ids
            .iter()
            .take(self.limit)
            .take_while(|&&id| self.tree.nodes[id].total >= least)
            .count();
        for &id in &ids[..count] {
            let node = &self.tree.nodes[id];
            let heading = format!(
                "{}{}{}",
                prefix(node),
                node.subject.heading,
                if node.is_shared() { " (shared)" } else { "" }
            );
            let own = |number| if node.blocks == 0 { Number::Blank } else { number };
            let numbers = vec![
                Number::Bytes(node.total),
                Number::Share(node.total, self.whole),
                own(Number::Bytes(node.bytes)),
                own(Number::Count(node.blocks)),
            ];
            self.rows.push(Row {
                numbers,
                weight: node.total,
                ..row_of(&node.subject, &heading, depth)
            });
            self.add_all(&node.children, depth + 1, no_prefix);
        }
        let rest = ids[count..].iter().map(|&id| self.tree.nodes[id].total).saturating_sum();
        if rest > 0 && rest >= least {
            let numbers = vec![
                Number::Bytes(rest),
                Number::Share(rest, self.whole),
                Number::Blank,
                Number::Blank,
            ];
            let mut more = Row::of_more(ids.len() - count, "holder", numbers);
            more.lead.insert_str(0, &"  ".repeat(depth));
            self.rows.push(more);
        }
    }

    fn into_table(self, subject: &str) -> Table {
        Table {
            subject: subject.to_owned(),
            columns: ["bytes", "share", "itself", "blocks"].map(str::to_owned).to_vec(),
            rows: self.rows,
        }
    }
}

fn no_prefix(_: &Node) -> &'static str {
    ""
}

pub(super) fn sections(recording: &Recording, limit: usize) -> Vec<Section> {
    let section = |moment| {
        let tree = Tree::of(recording, moment)?;
        let whole = tree.bytes_under(|_| true);
        let mut title = format!(
            "Holders in {}, {}: {}",
            recording.facts.name,
            describe_moment(recording, moment, tree.at_ns, whole),
            Number::Bytes(whole)
        );
        if let shared @ 1.. = tree.shared_bytes() {
            title += &format!(
                ", of which {} has one holder",
                Number::Share(whole.saturating_sub(shared), whole)
            );
        }
        let mut rows = Rows { tree: &tree, whole, limit, rows: Vec::new() };
        rows.add_all(&tree.roots, 0, no_prefix);
        Some(Section { title, table: rows.into_table("holder"), closing: Vec::new() })
    };
    holders::moments(recording).into_iter().filter_map(section).collect()
}

pub(super) fn lost(recording: &Recording, limit: usize) -> Option<Section> {
    let tree = Tree::of(recording, Moment::Now)?;
    let (name, whole) = (&recording.facts.name, tree.bytes_under(HolderKind::is_lost));
    let in_doubt = tree.bytes_under(|kind| kind == HolderKind::Register);
    let mut title = match (whole, in_doubt) {
        (0, 0) => format!("Lost in {name}: nothing was found."),
        (_, 0) => format!("Lost in {name}: {} that nothing reaches.", Number::Bytes(whole)),
        _ => format!(
            "Lost in {name}: {} that nothing reaches, and perhaps {} more.",
            Number::Bytes(whole),
            Number::Bytes(in_doubt)
        ),
    };
    if let kept @ 1.. =
        tree.bytes_under(|kind| matches!(kind, HolderKind::Static | HolderKind::ThreadLocal))
    {
        title += &format!(" Statics hold {}, which is not lost.", Number::Bytes(kept));
    }
    let is_unreached = |kind: HolderKind| kind.is_lost() || kind == HolderKind::Register;
    let roots =
        tree.roots.iter().map(|&id| &tree.nodes[id]).filter(|root| is_unreached(root.subject.kind));
    let mut tops = Vec::from_iter(roots.flat_map(|root| root.children.iter().copied()));
    tops.sort_by_key(|&id| std::cmp::Reverse(tree.nodes[id].total));
    let mut rows =
        Rows { tree: &tree, whole: whole.saturating_add(in_doubt), limit, rows: Vec::new() };
    rows.add_all(&tops, 0, |top| match top.parent.map(|root| tree.nodes[root].subject.kind) {
        Some(HolderKind::Cycle) => "a cycle of ",
        Some(HolderKind::Register) => "perhaps ",
        _ => "",
    });
    let mut closing = Vec::new();
    if in_doubt > 0 {
        closing.push("Where it says perhaps, no memory points to the blocks, but they are so few that other threads may have them in their registers.".to_owned());
    }
    if let unrecorded @ 1.. = tree.bytes_under(|kind| kind == HolderKind::Unrecorded) {
        closing.push(format!(
            "Only memory that is not recorded points to another {}. That may be in use, or stale.",
            Number::Bytes(unrecorded)
        ));
    }
    Some(Section { title, table: rows.into_table("lost"), closing })
}

/// One holder in two recordings.
struct Change<'a> {
    subject: &'a Subject,
    totals: [u64; 2],
    children: Vec<Self>,
}

impl<'a> Change<'a> {
    /// The holders among some nodes of each side whose bytes differ, most change first.
    fn among(trees: &'a [Tree; 2], ids: [Vec<usize>; 2], matcher: &Matcher) -> Vec<Self> {
        let mut matched = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (side, ids) in ids.into_iter().enumerate() {
            for id in ids {
                let Subject { heading, frame, caller, .. } = &trees[side].nodes[id].subject;
                let functions =
                    [frame, caller].map(|frame| frame.as_ref().map(|frame| matcher.key(frame)));
                matched.entry((heading, functions)).or_default()[side].push(id);
            }
        }
        let change = |ids: [Vec<usize>; 2]| {
            let nodes = |side: usize| ids[side].iter().map(move |&id| &trees[side].nodes[id]);
            let totals = [0, 1].map(|side| nodes(side).map(|node| node.total).saturating_sum());
            let subject =
                &nodes(1).chain(nodes(0)).next().filter(|_| totals[0] != totals[1])?.subject;
            let children =
                [0, 1].map(|side| nodes(side).flat_map(|node| node.children.clone()).collect());
            Some(Self { subject, totals, children: Self::among(trees, children, matcher) })
        };
        let mut changes = Vec::from_iter(matched.into_values().filter_map(change));
        changes.sort_by_key(|change| std::cmp::Reverse(change.size()));
        changes
    }

    fn size(&self) -> u64 {
        self.totals[0].abs_diff(self.totals[1])
    }

    fn add_rows(&self, rows: &mut Vec<Row>, depth: usize, limit: usize) {
        let [old, new] = self.totals;
        let part = |bytes| if bytes > 0 { Number::Bytes(bytes) } else { Number::Blank };
        let numbers = vec![
            part(new.saturating_sub(old)),
            part(old.saturating_sub(new)),
            Number::Bytes(old),
            Number::Bytes(new),
        ];
        rows.push(Row {
            numbers,
            weight: self.size(),
            ..row_of(self.subject, &self.subject.heading, depth)
        });
        let is_telling = |child: &&Self| limit == usize::MAX || child.size() >= self.size() / 10;
        self.children
            .iter()
            .take(limit)
            .filter(is_telling)
            .for_each(|child| child.add_rows(rows, depth + 1, limit));
    }
}

/// Writes which holders have grown and shrunk at one moment. Returns the bytes of both sides, if both were scanned.
pub(crate) fn write_changes(
    page: &mut Page,
    sides: &[Recording; 2],
    moment: Moment,
    only_lost: bool,
) -> Option<[u64; 2]> {
    let trees = [Tree::of(&sides[0], moment)?, Tree::of(&sides[1], moment)?];
    let is_wanted = |kind: HolderKind| !only_lost || kind.is_lost();
    let roots = trees.each_ref().map(|tree| {
        tree.roots.iter().copied().filter(|&id| is_wanted(tree.nodes[id].subject.kind)).collect()
    });
    let (changes, totals) = (
        Change::among(&trees, roots, &Matcher::new(sides)),
        trees.each_ref().map(|tree| tree.bytes_under(is_wanted)),
    );
    let title = match moment {
        _ if only_lost => "Lost",
        Moment::Peak => "Holders at the peak",
        Moment::Now => "Holders",
    };
    let ([old, new], count) =
        (totals.map(Number::Bytes), Number::counted(changes.len() as u64, "root"));
    page.blank();
    page.title(&format!(
        "{title}: {old} → {new} ({}), {count} changed",
        percent(totals.map(|bytes| bytes as f64))
    ));
    let (mut rows, limit) = (Vec::new(), page.presentation.rows());
    changes.iter().take(limit).for_each(|change| change.add_rows(&mut rows, 0, limit));
    if !rows.is_empty() {
        Table {
            subject: "holder".to_owned(),
            columns: ["grew", "shrank", "old", "new"].map(str::to_owned).to_vec(),
            rows,
        }
        .write(page);
    }
    Some(totals)
}
