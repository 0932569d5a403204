//! The rows that the views of a heap share.

use crate::text::Row;
use crate::text::table::Detail;
use crate::views::types::BlockGroup;

/// A row with a type, and beneath it where its blocks were made.
pub(super) fn row_of(group: &BlockGroup) -> Row {
    let site = group.site.iter().map(|site| Detail::of_frame("    in ", site));
    let details =
        site.chain(group.caller.iter().map(|caller| Detail::of_frame("   for ", caller))).collect();
    Row { lead: group.type_name().to_owned(), details, ..Row::default() }
}

pub(super) fn remark(text: String) -> Detail {
    Detail { lead: format!("       {text}"), ..Detail::default() }
}
