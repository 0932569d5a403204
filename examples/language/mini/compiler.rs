//! Tier 1: turns a tree into closures. It decides once what the interpreter decides at each
//! visit, reads simple operands in place, and inlines small functions.

use std::sync::Arc;

use stackspy::guest::GuestFrame;

use super::machine::{Outcome, Unwind, at, result_of_call};
use super::program::Function;
use super::syntax::{Kind, Node, Operator, Role};
use super::{CHECKS_PROBES, Error, Machine, Program, Value};

/// A function of at most this many nodes that calls no other is inlined.
const SMALL: usize = 16;

type Code = Box<dyn Fn(&mut Machine, &Arc<Program>) -> Outcome + Send + Sync>;

pub(super) struct Compiled {
    pub(super) code: Code,
    pub(super) frame: GuestFrame,
}

pub(super) fn compile(program: &Program, function: &Function) -> Compiled {
    Compiled { code: code(program, &function.definition.body), frame: function.frame.with_tier(1) }
}

/// Boxes the code of a node. The node's copy shares its probe, so tools see both tiers.
fn probed<F>(node: &Node, run: F) -> Code
where
    F: Fn(&mut Machine, &Arc<Program>, &Node) -> Outcome + Send + Sync + 'static,
{
    let node = node.clone();
    Box::new(move |machine, program| {
        machine.probed(&node, 1, |machine| run(machine, program, &node))
    })
}

fn code(program: &Program, node: &Node) -> Code {
    let one = |node: &Node| code(program, node);
    let all = |nodes: &[Node]| nodes.iter().map(one).collect::<Vec<Code>>();
    match node.kind.clone() {
        Kind::Bool(value) => probed(node, move |_, _, _| Ok(Value::Bool(value))),
        Kind::Int(value) => probed(node, move |_, _, _| Ok(Value::Int(value))),
        Kind::Text(text) => probed(node, move |_, _, _| Ok(Value::Text(text.clone()))),
        Kind::Function(index) => probed(node, move |_, _, _| Ok(Value::Function(index))),
        Kind::Local(slot) => probed(node, move |m, _, _| Ok(m.stack[m.base + slot].clone())),
        Kind::List(items) => {
            let items = all(&items);
            probed(node, move |m, p, _| {
                let base = m.push_all(&items, |m, item| item(m, p))?;
                Ok(Value::list(m.stack.drain(base..).collect()))
            })
        }
        Kind::Binary(operator, left, right) => {
            binary(node, operator, Operand::new(program, *left), Operand::new(program, *right))
        }
        Kind::Call(function, arguments) => call(program, node, function, all(&arguments)),
        Kind::CallBuiltin(builtin, arguments) => {
            let (builtin, arguments) = (program.options.builtins[builtin].1, all(&arguments));
            probed(node, move |m, p, node| {
                let base = m.push_all(&arguments, |m, argument| argument(m, p))?;
                at(node, m.with_base(base, builtin))
            })
        }
        Kind::Block(statements) if node.role == Role::Branch && statements.len() == 1 => {
            one(&statements[0])
        }
        Kind::Block(statements) => {
            let statements = all(&statements);
            probed(node, move |m, p, _| {
                for statement in &statements {
                    statement(m, p)?;
                }
                Ok(Value::Nil)
            })
        }
        Kind::Assign(slot, value) => {
            let value = one(&value);
            probed(node, move |m, p, _| {
                let value = value(m, p)?;
                m.stack[m.base + slot] = value;
                Ok(Value::Nil)
            })
        }
        Kind::If(condition, then, otherwise) => {
            let (condition, then, otherwise) =
                (one(&condition), one(&then), otherwise.as_deref().map(one));
            probed(node, move |m, p, _| match (condition(m, p)?.is_true(), &otherwise) {
                (true, _) => then(m, p).map(|_| Value::Nil),
                (false, Some(otherwise)) => otherwise(m, p).map(|_| Value::Nil),
                (false, None) => Ok(Value::Nil),
            })
        }
        Kind::While(condition, body) => {
            let (condition, body) = (one(&condition), one(&body));
            probed(node, move |m, p, _| {
                while condition(m, p)?.is_true() {
                    body(m, p)?;
                }
                Ok(Value::Nil)
            })
        }
        Kind::Return(value) => {
            let value = one(&value);
            probed(node, move |m, p, _| Err(Unwind::Return(value(m, p)?)))
        }
        Kind::Throw(value) => {
            let value = one(&value);
            probed(node, move |m, p, node| at(node, Err(Error::new(value(m, p)?.to_string()))))
        }
    }
}

struct Operand {
    node: Node,
    code: Code,
}

impl Operand {
    fn new(program: &Program, node: Node) -> Self {
        Self { code: code(program, &node), node }
    }

    /// The value, if it is an integer that can be read without running code or skipping a probe.
    #[inline(always)]
    fn in_place(&self, machine: &Machine) -> Option<i64> {
        let value = match self.node.kind {
            Kind::Int(value) => value,
            Kind::Local(slot) => match machine.stack[machine.base + slot] {
                Value::Int(value) => value,
                _ => return None,
            },
            _ => return None,
        };
        (!CHECKS_PROBES || self.node.probe.active().is_none()).then_some(value)
    }
}

/// Each operator gets a closure of its own, in which the choice among them is already made.
fn binary(node: &Node, operator: Operator, left: Operand, right: Operand) -> Code {
    macro_rules! for_each_operator {
        ($($name:ident)*) => {
            match operator {$(
                Operator::$name => probed(node, move |m, p, node| {
                    if let Some(left) = left.in_place(m) && let Some(right) = right.in_place(m) {
                        return at(node, Value::Int(left).apply(Operator::$name, &Value::Int(right)));
                    }
                    let (left, right) = ((left.code)(m, p)?, (right.code)(m, p)?);
                    at(node, left.apply(Operator::$name, &right))
                }),
            )*}
        };
    }
    for_each_operator!(Add Subtract Multiply Divide Remainder Less AtMost Greater AtLeast Equal NotEqual Index)
}

/// The number of nodes, if none of them calls a Mini function.
fn leaf_size(node: &Node) -> Option<usize> {
    let children: Option<usize> = node.children().into_iter().map(leaf_size).sum();
    children.filter(|_| !matches!(node.kind, Kind::Call(..))).map(|size| size + 1)
}

fn call(program: &Program, node: &Node, index: usize, arguments: Vec<Code>) -> Code {
    let Function { definition, frame, .. } = &program.functions[index];
    if arguments.len() != definition.parameters
        || leaf_size(&definition.body).is_none_or(|size| size > SMALL)
    {
        return probed(node, move |m, p, node| {
            let base = m.push_all(&arguments, |m, argument| argument(m, p))?;
            at(node, m.call(p, index, base))
        });
    }
    // The callee's code becomes part of this function. It still shows as a frame, marked inlined.
    let (body, locals) = (code(program, &definition.body), definition.locals);
    let frame = frame.with_tier(1).with_inlined(true);
    probed(node, move |m, p, node| {
        let base = m.push_all(&arguments, |m, argument| argument(m, p))?;
        at(node, result_of_call(m.in_frame(frame, base, locals, |m| body(m, p))))
    })
}
