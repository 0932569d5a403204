//! Tier 0: walks the tree.

use std::sync::Arc;

use super::machine::{Outcome, Unwind, at};
use super::syntax::{Kind, Node};
use super::{Error, Machine, Program, Value};

#[inline(always)]
pub(super) fn run(machine: &mut Machine, program: &Arc<Program>, node: &Node) -> Outcome {
    machine.probed(node, 0, |machine| evaluate(machine, program, node))
}

fn evaluate(machine: &mut Machine, program: &Arc<Program>, node: &Node) -> Outcome {
    let child = |machine: &mut Machine, child: &Node| run(machine, program, child);
    Ok(match &node.kind {
        Kind::Bool(value) => Value::Bool(*value),
        Kind::Int(value) => Value::Int(*value),
        Kind::Text(text) => Value::Text(text.clone()),
        Kind::Function(index) => Value::Function(*index),
        Kind::Local(slot) => machine.stack[machine.base + slot].clone(),
        Kind::List(items) => {
            let base = machine.push_all(items, child)?;
            Value::list(machine.stack.drain(base..).collect())
        }
        Kind::Binary(operator, left, right) => {
            let (left, right) = (child(machine, left)?, child(machine, right)?);
            at(node, left.apply(*operator, &right))?
        }
        Kind::Call(function, arguments) => {
            let base = machine.push_all(arguments, child)?;
            at(node, machine.call(program, *function, base))?
        }
        Kind::CallBuiltin(builtin, arguments) => {
            let base = machine.push_all(arguments, child)?;
            at(node, machine.with_base(base, program.options.builtins[*builtin].1))?
        }
        Kind::Block(statements) => {
            for statement in statements {
                child(machine, statement)?;
            }
            Value::Nil
        }
        Kind::Assign(slot, value) => {
            let value = child(machine, value)?;
            machine.stack[machine.base + slot] = value;
            Value::Nil
        }
        Kind::If(condition, then, otherwise) => {
            match (child(machine, condition)?.is_true(), otherwise) {
                (true, _) => child(machine, then)?,
                (false, Some(otherwise)) => child(machine, otherwise)?,
                (false, None) => Value::Nil,
            }
        }
        Kind::While(condition, body) => {
            while child(machine, condition)?.is_true() {
                child(machine, body)?;
            }
            Value::Nil
        }
        Kind::Return(value) => return Err(Unwind::Return(child(machine, value)?)),
        Kind::Throw(value) => at(node, Err(Error::new(child(machine, value)?.to_string())))?,
    })
}
