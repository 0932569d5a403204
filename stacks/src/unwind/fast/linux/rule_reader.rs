//! Finds the rule at an address, with unwind tables or without. Runs in the signal handler and the
//! allocator hook.

use stackspy_process::os;

use super::eh_frame::EhFrameReader;
use super::modules::Module;
use crate::unwind::fast::rules::{Rule, Standing};

pub(crate) struct RuleReader(EhFrameReader);

impl RuleReader {
    pub(crate) fn new() -> Self {
        Self(EhFrameReader::new())
    }

    pub(crate) fn rule(&mut self, module: &Module, address: usize, standing: Standing) -> Rule {
        match self.0.rule(module, address) {
            Some(rule) => rule,
            // The system's unwinder knows the vDSO's signal trampoline by its code.
            None if module.range.contains(&os::auxiliary(libc::AT_SYSINFO_EHDR)) => Rule::Unknown,
            None => rule_of_code(module, address, standing).unwrap_or(Rule::WithoutTables),
        }
    }
}

stackspy_process::if_epilogues_are_read!({
    fn rule_of_code(module: &Module, address: usize, standing: Standing) -> Option<Rule> {
        // SAFETY: The segment is readable, and its module is loaded.
        unsafe { super::epilogues::MachineCode::new(module.code.clone()) }.rule(address, standing)
    }
} else {
    fn rule_of_code(_: &Module, _: usize, _: Standing) -> Option<Rule> {
        None
    }
});
