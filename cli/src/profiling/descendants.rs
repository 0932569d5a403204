//! Finds the processes of a run that say nothing themselves, in `/proc`.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stackspy_process::lock;

use super::executable::{is_loader, obstacle};
use super::session::Session;

fn name_of(process: u32) -> String {
    let name = fs::read(format!("/proc/{process}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

fn children(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = Vec::from_iter(
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()),
    );
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|id| id.parse().ok()).collect()
}

/// Says that a program is not profiled, why, and what to do.
pub fn describe_unentered(name: &str, path: Option<&Path>) -> String {
    let cause = path.and_then(obstacle).unwrap_or(
        "it has not loaded stackspy's library, or cannot reach this command. It may be static or setuid, or \
         have a network or an environment of its own. Start it directly under `stackspy run`",
    );
    format!("cannot profile {name}: {cause}")
}

/// Watches for programs that run without the library.
#[derive(Default)]
pub struct Watch {
    /// The processes that had not started the library at the last look, with their executables.
    silent: HashSet<(u32, Option<PathBuf>)>,
}

impl Watch {
    /// Tells of each descendant that has stayed without the library since the last look.
    pub fn look(&mut self, session: &Session, first: u32) {
        let (mut waiting, mut silent) = (vec![first], HashSet::new());
        while let Some(process) = waiting.pop() {
            waiting.extend(children(process));
            let processes = lock(&session.processes);
            match fs::read_link(format!("/proc/{process}/exe")) {
                Ok(path) if processes.has_started(&path) || is_loader(&path) => {}
                Ok(path) => _ = silent.insert((process, Some(path))),
                // Only the name of a process with other rights can be read.
                Err(cause)
                    if cause.kind() == ErrorKind::PermissionDenied
                        && !processes.has_name(&name_of(process)) =>
                {
                    silent.insert((process, None));
                }
                Err(_) => {}
            }
        }
        for (process, path) in silent.intersection(&self.silent) {
            session.tell_of_gap(describe_unentered(&name_of(*process), path.as_deref()));
        }
        self.silent = silent;
    }
}

/// The ids and names of the processes that still run with this entry in their environment.
pub fn survivors(entry: &str) -> Vec<(u32, String)> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = processes.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let has_entry = |process: &u32| {
        let variables = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|found| found == entry.as_bytes())
    };
    processes.filter(has_entry).map(|process| (process, name_of(process))).collect()
}
