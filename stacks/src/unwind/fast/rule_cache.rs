//! Keeps the rules that one walker has met. Runs in the signal handler and the allocator hook, and while
//! a thread is suspended.

use hashbrown::HashMap;

use super::RuleReader;
use super::modules::{self, Module};
use super::rules::{Code, Rule, Standing};
use crate::RawFrame;

/// A cache of rules, for one walker.
pub struct Rules {
    /// No instruction starts at the last byte of a call, so an address has only one [`Standing`].
    known: HashMap<RawFrame, Rule>,
    may_grow: bool,
    reader: RuleReader,
}

impl Rules {
    /// A cache that allocates as it grows.
    pub fn growing() -> Self {
        Self { may_grow: true, ..Self::fixed(0) }
    }

    /// A cache that never allocates again, and starts over when it is full.
    pub fn fixed(capacity: usize) -> Self {
        Self { known: HashMap::with_capacity(capacity), may_grow: false, reader: RuleReader::new() }
    }

    /// Looks up an address of code that is on this thread's stack, or is held in place.
    #[inline]
    pub fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        let Some(module) = modules::locate(address) else { return Code::unknown(address) };
        let frame = module.frame(address);
        let rule = match self.known.get(&frame) {
            Some(&rule) => rule,
            None => self.learn(&module, address, standing),
        };
        Code { frame, rule, is_permanent: module.is_permanent }
    }

    #[cold]
    fn learn(&mut self, module: &Module, address: usize, standing: Standing) -> Rule {
        let rule = self.reader.rule(module, address, standing);
        if !self.may_grow && self.known.len() == self.known.capacity() {
            self.known.clear();
        }
        self.known.insert(module.frame(address), rule);
        rule
    }
}
