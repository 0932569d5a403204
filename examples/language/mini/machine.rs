//! One thread's state, and what both tiers share: calls, guest frames and probes.

use std::sync::Arc;

use stackspy::guest::GuestFrame;
use stackspy::probe::{Event, Probe};

use super::syntax::Node;
use super::{CHECKS_PROBES, Error, PUSHES_FRAMES, Program, Value, interpreter};

/// Why a node ended without a value of its own.
pub(super) enum Unwind {
    Return(Value),
    Error(Error),
}

pub(super) type Outcome = Result<Value, Unwind>;

/// How much native stack Mini's calls may use.
const STACK_BYTES: usize = 1 << 20;

pub struct Machine {
    program: Arc<Program>,
    /// The variables of all calls. The innermost call's start at `base`.
    pub(super) stack: Vec<Value>,
    pub(super) base: usize,
    stack_floor: usize,
}

fn stack_address() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

impl Machine {
    pub fn new(program: &Arc<Program>) -> Self {
        let stack_floor = stack_address().saturating_sub(STACK_BYTES);
        Self { program: program.clone(), stack: Vec::with_capacity(1024), base: 0, stack_floor }
    }

    /// The variables of the innermost call, or a builtin's arguments.
    pub fn locals(&self) -> &[Value] {
        &self.stack[self.base..]
    }

    /// Runs the script.
    pub fn run(&mut self) -> Result<Value, Error> {
        self.call_with(self.program.functions.len() - 1, &[])
    }

    /// Calls a function from Rust.
    pub fn call_with(&mut self, function: usize, arguments: &[Value]) -> Result<Value, Error> {
        let (program, base) = (self.program.clone(), self.stack.len());
        self.stack.extend_from_slice(arguments);
        self.call(&program, function, base)
    }

    /// Calls a function whose arguments are on the stack from `base` on.
    ///
    /// Never inlined, so that the guest frame goes inside this function and outside its callees.
    #[inline(never)]
    pub(super) fn call(
        &mut self,
        program: &Arc<Program>,
        index: usize,
        base: usize,
    ) -> Result<Value, Error> {
        let function = &program.functions[index];
        let definition = &function.definition;
        if self.stack.len() - base != definition.parameters || stack_address() < self.stack_floor {
            return Err(self.refuse(&definition.name, definition.parameters, base));
        }
        let outcome = match function.compiled.get() {
            Some(compiled) => self
                .in_frame(compiled.frame, base, definition.locals, |m| (compiled.code)(m, program)),
            None => {
                program.count_call(index);
                self.in_frame(function.frame, base, definition.locals, |m| {
                    interpreter::run(m, program, &definition.body)
                })
            }
        };
        result_of_call(outcome)
    }

    #[cold]
    fn refuse(&mut self, name: &str, parameters: usize, base: usize) -> Error {
        match self.stack.drain(base..).count() {
            given if given == parameters => Error::new("calls are nested too deep"),
            given => Error::new(format!("`{name}` takes {parameters} arguments, not {given}")),
        }
    }

    /// Runs `body` with its own variables, under a frame on stackspy's guest stack.
    #[inline(always)]
    pub(super) fn in_frame(
        &mut self,
        frame: GuestFrame,
        base: usize,
        locals: usize,
        body: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let _frame = if PUSHES_FRAMES { Some(frame.enter()) } else { None };
        while self.stack.len() < base + locals {
            self.stack.push(Value::Nil);
        }
        self.with_base(base, body)
    }

    #[inline(always)]
    pub(super) fn with_base<T>(&mut self, base: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        let caller = std::mem::replace(&mut self.base, base);
        let outcome = body(self);
        self.stack.truncate(base);
        self.base = caller;
        outcome
    }

    /// Runs a node. While no tool listens, its probe costs one check.
    #[inline(always)]
    pub(super) fn probed(
        &mut self,
        node: &Node,
        tier: u8,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        match if CHECKS_PROBES { node.probe.active() } else { None } {
            None => run(self),
            Some(probe) => self.report(probe, node, tier, run),
        }
    }

    #[inline(never)]
    fn report(
        &mut self,
        probe: &Probe,
        node: &Node,
        tier: u8,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let event = Event::new().with_tier(tier).with_node(node);
        let execution = probe.enter(event.with_frame(self));
        let outcome = run(self);
        match &outcome {
            Ok(value) | Err(Unwind::Return(value)) => {
                execution.returned(event.with_frame(self), Some(value))
            }
            Err(Unwind::Error(error)) => execution.threw(event.with_frame(self), Some(error)),
        }
        outcome
    }

    /// Evaluates arguments onto the stack, and returns where they start.
    #[inline(always)]
    pub(super) fn push_all<T>(
        &mut self,
        arguments: &[T],
        run: impl Fn(&mut Self, &T) -> Outcome,
    ) -> Result<usize, Unwind> {
        let base = self.stack.len();
        for argument in arguments {
            let value = run(self, argument)?;
            self.stack.push(value);
        }
        Ok(base)
    }
}

#[inline(always)]
pub(super) fn result_of_call(outcome: Outcome) -> Result<Value, Error> {
    match outcome {
        Ok(value) | Err(Unwind::Return(value)) => Ok(value),
        Err(Unwind::Error(error)) => Err(error),
    }
}

/// Gives an error the place of the node that it comes from.
#[inline(always)]
pub(super) fn at(node: &Node, result: Result<Value, Error>) -> Outcome {
    result.map_err(|error| Unwind::Error(error.at(&node.section)))
}
