//! Allocation-heavy work in widely used crates. Inputs are made here from fixed seeds.

mod inputs;
pub mod serve;

use std::hint::black_box;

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
}

impl Workload {
    /// Those that the capture was tuned on.
    pub const TUNED: [Self; 4] = [Self::SerdeJson, Self::Syn, Self::Regex, Self::Rhai];
    /// Those that it was not.
    pub const HELD_OUT: [Self; 2] = [Self::Toml, Self::Tokio];

    /// The crate's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::SerdeJson => "serde_json",
            Self::Syn => "syn",
            Self::Regex => "regex",
            Self::Rhai => "rhai",
            Self::Toml => "toml",
            Self::Tokio => "tokio",
        }
    }

    /// The workload with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::TUNED.into_iter().chain(Self::HELD_OUT).find(|workload| workload.name() == name)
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
        }
    }
}

fn keep<T>(result: T) {
    drop(black_box(result));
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
