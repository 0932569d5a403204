//! The tree that the parser builds, and how stackspy may visit it.

use std::sync::Arc;

use stackspy::SourceSection;
use stackspy::probe::{self, ProbeSlot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    NotEqual,
    Index,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Bool(bool),
    Int(i64),
    Text(Arc<String>),
    /// A function as a value, by index.
    Function(usize),
    /// A variable, by its slot in the frame.
    Local(usize),
    List(Vec<Node>),
    Binary(Operator, Box<Node>, Box<Node>),
    Call(usize, Vec<Node>),
    CallBuiltin(usize, Vec<Node>),

    Block(Vec<Node>),
    Assign(usize, Box<Node>),
    If(Box<Node>, Box<Node>, Option<Box<Node>>),
    While(Box<Node>, Box<Node>),
    Return(Box<Node>),
    Throw(Box<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The body of a function.
    Root,
    Statement,
    Expression,
    /// The braces of an `if` or `while`.
    Branch,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub role: Role,
    pub section: SourceSection,
    /// The first line of the node's text.
    pub text: Arc<str>,
    pub probe: ProbeSlot,
}

/// Yields the children of a `&Kind` or a `&mut Kind`.
macro_rules! children {
    ($kind:expr, $as_node:ident) => {
        match $kind {
            Kind::List(nodes)
            | Kind::Call(_, nodes)
            | Kind::CallBuiltin(_, nodes)
            | Kind::Block(nodes) => Vec::from_iter(nodes),
            Kind::Binary(_, a, b) | Kind::While(a, b) | Kind::If(a, b, None) => {
                vec![a.$as_node(), b.$as_node()]
            }
            Kind::If(a, b, Some(c)) => vec![a.$as_node(), b.$as_node(), c.$as_node()],
            Kind::Assign(_, a) | Kind::Return(a) | Kind::Throw(a) => vec![a.$as_node()],
            _ => Vec::new(),
        }
    };
}

impl Node {
    pub(super) fn children(&self) -> Vec<&Node> {
        children!(&self.kind, as_ref)
    }
}

impl probe::Node for Node {
    fn probe_slot(&mut self) -> Option<&mut ProbeSlot> {
        (self.role != Role::Branch).then_some(&mut self.probe)
    }

    fn visit_children(&mut self, visit: &mut dyn FnMut(&mut dyn probe::Node)) {
        let children: Vec<&mut Node> = children!(&mut self.kind, as_mut);
        children.into_iter().for_each(|child| visit(child));
    }

    fn section(&self) -> Option<SourceSection> {
        Some(self.section.clone())
    }

    fn description(&self) -> String {
        self.text.to_string()
    }
}

/// A function as it was written.
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) parameters: usize,
    /// The number of variables, parameters included.
    pub(super) locals: usize,
    pub(super) body: Node,
}
