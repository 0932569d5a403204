//! What runtimes have said of their native functions.

use stackspy_model::NamingContext;
use stackspy_process::InheritedLock;

struct Declarations {
    interpreter: Vec<String>,
    dependencies: Vec<String>,
    constructors: Vec<(String, String)>,
}

static DECLARED: InheritedLock<Declarations> = InheritedLock::new(Declarations {
    interpreter: Vec::new(),
    dependencies: Vec::new(),
    constructors: Vec::new(),
});

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// Declares native functions to be a runtime's own, by a wildcard on their path, such as
/// `my_lang::interpreter::*`.
///
/// In stacks that have guest frames, reports then fold those functions away, with the standard
/// library and the C code that they call. Leave out the functions that guests call, so that those
/// stay visible.
pub fn declare_interpreter(pattern: &str) {
    add(&mut DECLARED.lock().interpreter, pattern.to_owned());
}

/// Declares functions that are folded only where the interpreter calls them, such as `smallvec::*`.
pub fn declare_interpreter_dependency(pattern: &str) {
    add(&mut DECLARED.lock().dependencies, pattern.to_owned());
}

/// Declares what some of the interpreter's functions make, such as `"table"`. That then heads the
/// guest's allocations inside them. The first pattern that matches a function holds.
pub fn declare_constructor(pattern: &str, kind: &str) {
    add(&mut DECLARED.lock().constructors, (pattern.to_owned(), kind.to_owned()));
}

/// A context with all that has been declared.
pub(crate) fn naming_context() -> NamingContext {
    let declared = DECLARED.lock();
    NamingContext {
        interpreter: declared.interpreter.clone(),
        interpreter_dependencies: declared.dependencies.clone(),
        constructors: declared.constructors.clone(),
        ..NamingContext::default()
    }
}
