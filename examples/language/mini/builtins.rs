//! The Rust functions that Mini can call. They are not declared part of the interpreter, so
//! reports show them.

use std::sync::Arc;

use super::{Error, Machine, Value};

/// A name and its function, which finds its arguments in [`Machine::locals`].
pub struct Builtin(pub &'static str, pub fn(&mut Machine) -> Result<Value, Error>);

pub fn standard() -> Vec<Builtin> {
    vec![
        Builtin("print", print),
        Builtin("str", str),
        Builtin("len", len),
        Builtin("push", push),
        Builtin("map", map),
    ]
}

fn print(machine: &mut Machine) -> Result<Value, Error> {
    let [value] = machine.locals() else { return Err(Error::new("print takes one value")) };
    let written = std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{value}\n"));
    written.map(|()| Value::Nil).map_err(|cause| Error::new(format!("cannot print: {cause}")))
}

fn str(machine: &mut Machine) -> Result<Value, Error> {
    let [value] = machine.locals() else { return Err(Error::new("str takes one value")) };
    Ok(Value::Text(Arc::new(value.to_string())))
}

fn len(machine: &mut Machine) -> Result<Value, Error> {
    match machine.locals() {
        [Value::List(list)] => Ok(Value::Int(list.0.borrow().len() as i64)),
        [Value::Text(text)] => Ok(Value::Int(text.chars().count() as i64)),
        _ => Err(Error::new("len takes a list or a string")),
    }
}

fn push(machine: &mut Machine) -> Result<Value, Error> {
    let [Value::List(list), item] = machine.locals() else {
        return Err(Error::new("push takes a list and a value"));
    };
    list.0.borrow_mut().push(item.clone());
    Ok(Value::Nil)
}

/// Calls back into Mini for each item.
fn map(machine: &mut Machine) -> Result<Value, Error> {
    let [Value::List(list), Value::Function(function)] = machine.locals() else {
        return Err(Error::new("map takes a list and a function"));
    };
    let (mut items, function) = (list.0.borrow().clone(), *function);
    for item in &mut items {
        *item = machine.call_with(function, &[std::mem::take(item)])?;
    }
    Ok(Value::list(items))
}
