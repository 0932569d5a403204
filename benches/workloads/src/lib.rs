//! Allocation-heavy work in widely used crates. Inputs are made here from fixed seeds.

#[cfg(feature = "deep")]
mod deep;
mod inputs;
mod nested;
pub mod serve;

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// One kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// Parses records into a `serde_json::Value`.
    SerdeJson,
    /// Parses Rust source with `syn::parse_file`.
    Syn,
    /// Compiles regular expressions.
    Regex,
    /// Runs a recursive Rhai script.
    Rhai,
    /// Parses a lock file into a `toml::Table`.
    Toml,
    /// Spawns many small tokio tasks that talk over channels.
    Tokio,
    /// Parses nested SQL queries, and prints them again.
    #[cfg(feature = "deep")]
    Sqlparser,
    /// Renders a thread of comments with recursive macros.
    #[cfg(feature = "deep")]
    Minijinja,
    /// Parses randomly nested arrays and objects with serde_json.
    NestedJson,
    /// Parses a randomly nested expression with syn.
    NestedRust,
}

impl Workload {
    /// The workloads that the capture was tuned on.
    pub const TUNED: [Self; 4] = [Self::SerdeJson, Self::Syn, Self::Regex, Self::Rhai];
    /// The workloads that the capture was not tuned on. The last four have deep and varied stacks.
    pub const HELD_OUT: &[Self] = &[
        Self::Toml,
        Self::Tokio,
        #[cfg(feature = "deep")]
        Self::Sqlparser,
        #[cfg(feature = "deep")]
        Self::Minijinja,
        Self::NestedJson,
        Self::NestedRust,
    ];

    /// The crate's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::SerdeJson => "serde_json",
            Self::Syn => "syn",
            Self::Regex => "regex",
            Self::Rhai => "rhai",
            Self::Toml => "toml",
            Self::Tokio => "tokio",
            #[cfg(feature = "deep")]
            Self::Sqlparser => "sqlparser",
            #[cfg(feature = "deep")]
            Self::Minijinja => "minijinja",
            Self::NestedJson => "nested_json",
            Self::NestedRust => "nested_rust",
        }
    }

    /// The workload with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::TUNED.iter().chain(Self::HELD_OUT).copied().find(|workload| workload.name() == name)
    }

    /// Builds the input, and returns one round of work: some milliseconds in release.
    pub fn prepare(self) -> Box<dyn Fn()> {
        match self {
            Self::SerdeJson => {
                let text = inputs::json();
                Box::new(move || keep(serde_json::from_str::<serde_json::Value>(&text).unwrap()))
            }
            Self::Syn => Box::new(|| keep(syn::parse_file(inputs::RUST).unwrap())),
            Self::Regex => Box::new(|| {
                inputs::PATTERNS
                    .iter()
                    .for_each(|pattern| keep(regex::Regex::new(pattern).unwrap()));
            }),
            Self::Rhai => {
                let mut engine = rhai::Engine::new();
                engine.set_max_call_levels(64).set_max_expr_depths(64, 64);
                let script = engine.compile(inputs::SCRIPT).unwrap();
                if LEAKS_RESULTS.load(Relaxed) {
                    // A number would leave nothing.
                    let tree = engine
                        .compile(inputs::SCRIPT.replace("count(tree(9))", "tree(9)"))
                        .unwrap();
                    return Box::new(move || keep(engine.eval_ast::<rhai::Array>(&tree).unwrap()));
                }
                Box::new(move || assert_eq!(engine.eval_ast::<i64>(&script).unwrap(), 1023))
            }
            Self::Toml => {
                let text = inputs::toml();
                Box::new(move || keep(text.parse::<toml::Table>().unwrap()))
            }
            Self::Tokio => {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                Box::new(move || runtime.block_on(task_storm()))
            }
            #[cfg(feature = "deep")]
            Self::Sqlparser => deep::queries(),
            #[cfg(feature = "deep")]
            Self::Minijinja => deep::comments(),
            Self::NestedJson => nested::json(),
            Self::NestedRust => nested::rust(),
        }
    }
}

static LEAKS_RESULTS: AtomicBool = AtomicBool::new(false);

/// Makes the work that is prepared from now on leave its results alive, so that they pile up.
pub fn leak_results() {
    LEAKS_RESULTS.store(true, Relaxed);
}

fn keep<T>(result: T) {
    if LEAKS_RESULTS.load(Relaxed) {
        std::mem::forget(black_box(result))
    } else {
        drop(black_box(result))
    }
}

async fn task_storm() {
    const TASKS: usize = 2000;
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    for task in 0..TASKS {
        let sender = sender.clone();
        tokio::spawn(async move {
            let (reply, answer) = tokio::sync::oneshot::channel::<String>();
            sender.send((format!("request {task}"), reply)).unwrap();
            keep(answer.await);
        });
    }
    for _ in 0..TASKS {
        let (request, reply) = receiver.recv().await.unwrap();
        reply.send(request.to_uppercase()).unwrap();
    }
    tokio::task::yield_now().await;
}
