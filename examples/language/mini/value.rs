//! Values, errors and operators.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use stackspy::SourceSection;

use super::syntax::Operator;

#[derive(Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Text(Arc<String>),
    List(Rc<List>),
    /// An index into the program's functions.
    Function(usize),
}

/// Lists are equal only to themselves, since they may contain themselves.
pub struct List(pub RefCell<Vec<Value>>);

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Drop for List {
    /// Drops the items in a loop, so that a long chain of lists does not overflow the stack.
    fn drop(&mut self) {
        let items = self.0.get_mut();
        while let Some(item) = items.pop() {
            if let Value::List(list) = item
                && let Some(mut inner) = Rc::into_inner(list)
                && inner.0.get_mut().iter().any(|item| matches!(item, Value::List(_)))
            {
                stackspy::unrecorded(|| items.append(inner.0.get_mut()));
            }
        }
    }
}

impl Value {
    pub fn list(items: Vec<Value>) -> Self {
        Self::List(Rc::new(List(RefCell::new(items))))
    }

    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Nil | Self::Bool(false))
    }

    #[inline(always)]
    pub(super) fn apply(&self, operator: Operator, right: &Self) -> Result<Self, Error> {
        match (self, right) {
            (&Self::Int(left), &Self::Int(right)) => operator.on_integers(left, right),
            _ => self.apply_to_others(operator, right),
        }
    }

    fn apply_to_others(&self, operator: Operator, right: &Self) -> Result<Self, Error> {
        match (self, operator, right) {
            (_, Operator::Equal, _) => Ok(Self::Bool(self == right)),
            (_, Operator::NotEqual, _) => Ok(Self::Bool(self != right)),
            (Self::Text(left), Operator::Add, Self::Text(right)) => {
                Ok(Self::Text(Arc::new([&left[..], right].concat())))
            }
            (Self::List(list), Operator::Index, &Self::Int(index)) => {
                let item =
                    usize::try_from(index).ok().and_then(|at| list.0.borrow().get(at).cloned());
                item.ok_or_else(|| Error::new(format!("the list has no item {index}")))
            }
            _ => Err(Error::new(format!("cannot apply {operator:?} to {self:?} and {right:?}"))),
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Function(index) => write!(f, "function {index}"),
            Self::List(_) if depth == 4 => f.write_str("[…]"),
            Self::List(list) => {
                f.write_str("[")?;
                for (at, item) in list.0.borrow().iter().enumerate() {
                    f.write_str(if at == 0 { "" } else { ", " })?;
                    item.write(f, depth + 1)?;
                }
                f.write_str("]")
            }
        }
    }
}

impl Operator {
    #[inline(always)]
    fn on_integers(self, left: i64, right: i64) -> Result<Value, Error> {
        let number = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
            Self::Less => return Ok(Value::Bool(left < right)),
            Self::AtMost => return Ok(Value::Bool(left <= right)),
            Self::Greater => return Ok(Value::Bool(left > right)),
            Self::AtLeast => return Ok(Value::Bool(left >= right)),
            Self::Equal => return Ok(Value::Bool(left == right)),
            Self::NotEqual => return Ok(Value::Bool(left != right)),
            Self::Index => None,
        };
        number.map(Value::Int).ok_or_else(|| self.failure(left, right))
    }

    #[cold]
    fn failure(self, left: i64, right: i64) -> Error {
        Error::new(format!("{self:?} has no result for {left} and {right}"))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Text(text) = self { f.write_str(text) } else { self.write(f, 0) }
    }
}

/// A message, and the innermost place that it passed through.
#[derive(Debug)]
pub struct Error(Box<(String, Option<SourceSection>)>);

impl Error {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new((message.into(), None)))
    }

    #[cold]
    pub(super) fn at(mut self, section: &SourceSection) -> Self {
        self.0.1.get_or_insert_with(|| section.clone());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            (message, Some(section)) => write!(f, "{section}: {message}"),
            (message, None) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}
