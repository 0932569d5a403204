//! Loads a program, opens it to tools, and compiles its hot functions.

use std::any::Any;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use stackspy::guest::{self, GuestFrame};
use stackspy::probe::{Engine, Probing};
use stackspy::{Tag, unrecorded};

use super::builtins::{self, Builtin};
use super::compiler::{self, Compiled};
use super::syntax::{Definition, Kind, Node, Role};
use super::{Error, parser};

/// When functions move to tier 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Compile {
    Never,
    /// A function is compiled on the thread that finds it hot.
    WhenHot,
    InBackground,
}

pub struct Options {
    pub engine: Engine,
    pub compile: Compile,
    /// A function is hot at this call.
    pub hot_call: u32,
    pub builtins: Vec<Builtin>,
}

impl Options {
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            compile: Compile::WhenHot,
            hot_call: 1000,
            builtins: builtins::standard(),
        }
    }
}

pub(super) struct Function {
    pub(super) definition: Definition,
    /// The function's frame in tier 0. It is made once, so that a call only pushes a word.
    pub(super) frame: GuestFrame,
    pub(super) compiled: OnceLock<Compiled>,
    calls: AtomicU32,
}

/// Code that any number of threads can run.
pub struct Program {
    pub(super) functions: Vec<Function>,
    pub(super) options: Options,
}

impl Program {
    pub fn load(file: &str, source: &str, options: Options) -> Result<Arc<Self>, Error> {
        // Reports fold these modules away between Mini's own frames.
        let mini = module_path!().trim_end_matches("::program");
        for module in ["compiler", "interpreter", "machine", "syntax", "value"] {
            guest::declare_interpreter(&format!("{mini}::{module}::*"));
        }

        let definitions = parser::parse(file, source, &options.builtins)?;
        let prober = options.engine.register_prober(tag_node);
        let function = |mut definition: Definition| {
            options.engine.apply_probers(&definition.name, &mut definition.body);
            let frame = GuestFrame::new(&definition.name, definition.body.section.clone());
            let frame = frame.with_tier(0).with_inlined(false);
            Function { definition, frame, compiled: OnceLock::new(), calls: AtomicU32::new(0) }
        };
        let functions = definitions.into_iter().map(function).collect();
        options.engine.unregister_prober(prober);
        Ok(Arc::new(Self { functions, options }))
    }

    /// The index of a function. The script itself is `main`.
    pub fn function(&self, name: &str) -> Option<usize> {
        self.functions.iter().rposition(|function| function.definition.name == name)
    }

    /// Counts an interpreted call, and compiles the function if that makes it hot.
    #[inline]
    pub(super) fn count_call(self: &Arc<Self>, index: usize) {
        if self.options.compile != Compile::Never
            && self.functions[index].calls.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
                == self.options.hot_call
        {
            // The compiler's allocations are not the guest's.
            unrecorded(|| self.compile(index));
        }
    }

    #[cold]
    fn compile(self: &Arc<Self>, index: usize) {
        let reason = format!("called {} times", self.options.hot_call);
        let queued = self.options.engine.compilations().queue(
            &self.functions[index].definition.name,
            1,
            &reason,
        );
        let program = self.clone();
        let work = move || {
            let running = queued.start();
            let function = &program.functions[index];
            function.compiled.get_or_init(|| compiler::compile(&program, function));
            running.finish();
        };
        if self.options.compile == Compile::InBackground {
            drop(std::thread::spawn(work))
        } else {
            work()
        }
    }
}

/// Mini's prober: it gives each node a probe with the standard tags that fit.
fn tag_node(probing: &mut Probing) {
    let Some(node) = (probing.node() as &dyn Any).downcast_ref::<Node>() else { return };
    let by_role = match node.role {
        Role::Root => Tag::ROOT,
        Role::Statement => Tag::STATEMENT,
        Role::Expression | Role::Branch => Tag::EXPRESSION,
    };
    let by_kind = match node.kind {
        Kind::Call(..) | Kind::CallBuiltin(..) => Some(Tag::CALL),
        Kind::Assign(..) => Some(Tag::ASSIGNMENT),
        Kind::While(..) => Some(Tag::LOOP),
        Kind::Throw(_) => Some(Tag::THROW),
        _ => None,
    };
    if let Some(probe) = probing.probe() {
        [by_role].into_iter().chain(by_kind).for_each(|tag| probe.tag_as(tag, None));
    }
}
