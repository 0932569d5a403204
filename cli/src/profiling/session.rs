//! Listens to the libraries in one program and its children.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use stackspy_model::{Kind, Recording};
use stackspy_process::lock;
use stackspy_run::Occasion;
use stackspy_run::handover::{
    ADDRESS_VARIABLE, Address, Connection, Greeting, Image, Opening, Plan, Purpose, Request,
};
use stackspy_stacks::symbols::ModuleSet;

use super::executable::{Executable, Executables, Heap};
use super::processes::Processes;
use super::settings::{STARTING_VARIABLES, Settings};
use crate::output::warn;

/// What all sessions of a command share.
pub struct Shared {
    pub library: PathBuf,
    pub executables: Executables,
    pub modules: Mutex<ModuleSet>,
    /// The folder that has all programs to profile; `None` if all are.
    pub only_within: Option<PathBuf>,
    /// The warnings that have been printed.
    warnings: Mutex<HashSet<String>>,
}

impl Shared {
    pub fn new(
        library: PathBuf,
        executables: Executables,
        only_within: Option<PathBuf>,
    ) -> Arc<Self> {
        let (modules, warnings) = Default::default();
        Arc::new(Self { library, executables, modules, only_within, warnings })
    }

    /// Prints a warning, unless that has been done. Many processes may have the same to say.
    pub fn warn_once(&self, text: &str) {
        if lock(&self.warnings).insert(text.to_owned()) {
            warn(text);
        }
    }
}

/// What one process has answered.
pub struct Answer {
    pub process: u32,
    pub image: Image,
    pub recordings: Vec<Recording>,
}

type Question = (Request, mpsc::Sender<Answer>);

/// One program with its children, as they are profiled.
pub struct Session {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    pub processes: Mutex<Processes>,
    /// Whether a trigger has brought new recordings.
    pub has_news: AtomicBool,
    /// Whether a test's harness is left out of the recordings.
    leaves_out_harness: bool,
    address: Address,
    socket: Mutex<Option<(Arc<UnixListener>, JoinHandle<()>)>>,
    /// The way to each process that answers requests.
    listeners: Mutex<Vec<mpsc::Sender<Question>>>,
}

impl Session {
    /// Listens until [`close`](Self::close) is called.
    pub fn open(
        shared: &Arc<Shared>,
        settings: &Settings,
        leaves_out_harness: bool,
    ) -> io::Result<Arc<Self>> {
        let (address, socket) = Address::bind()?;
        let (processes, has_news, no_socket, listeners) = Default::default();
        let (shared, settings) = (shared.clone(), settings.clone());
        let session = Arc::new(Self {
            shared,
            settings,
            processes,
            has_news,
            leaves_out_harness,
            address,
            socket: no_socket,
            listeners,
        });
        let socket = Arc::new(socket);
        let (for_thread, its_socket) = (session.clone(), socket.clone());
        let thread = std::thread::Builder::new().spawn(move || for_thread.accept(&its_socket))?;
        *lock(&session.socket) = Some((socket, thread));
        Ok(session)
    }

    /// Has a command's program load the library.
    pub fn enter(&self, command: &mut Command) {
        let mut libraries = self.shared.library.clone().into_os_string();
        if let Some(users) = std::env::var_os("LD_PRELOAD").filter(|it| !it.is_empty()) {
            libraries.extend([":".into(), users]);
        }
        command.env("LD_PRELOAD", libraries).env(ADDRESS_VARIABLE, self.address.to_string());
        // AddressSanitizer would refuse to start behind another library.
        let mut options = OsString::from("verify_asan_link_order=0:");
        options.extend(std::env::var_os("ASAN_OPTIONS"));
        command.env("ASAN_OPTIONS", options);
        STARTING_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    }

    /// The entry that the environment of each of the session's processes has.
    pub fn environment_entry(&self) -> String {
        format!("{ADDRESS_VARIABLE}={}", self.address)
    }

    /// Takes no more connections, and waits for the reports that are under way.
    pub fn close(&self) {
        let Some((socket, thread)) = lock(&self.socket).take() else { return };
        // SAFETY: The call takes no pointer. It ends the thread's `accept`.
        unsafe { libc::shutdown(socket.as_raw_fd(), libc::SHUT_RDWR) };
        let _ = thread.join();
    }

    fn accept(self: Arc<Self>, socket: &UnixListener) {
        let mut threads: Vec<JoinHandle<()>> = Vec::new();
        loop {
            let stream = match socket.accept() {
                Ok((stream, _)) => stream,
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => break,
                // The command may lack descriptors for a while.
                Err(_) => {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    continue;
                }
            };
            threads.retain(|thread| !thread.is_finished());
            let session = self.clone();
            // A process that is killed while it talks is found out at the end.
            threads.extend(std::thread::Builder::new().spawn(move || drop(session.talk(stream))));
        }
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn talk(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        self.address.admit(&stream)?;
        let (process, mut connection) = (peer(&stream)?, Connection::new(stream));
        let Greeting { image, purpose } = match connection.opening()? {
            Opening::Greeting(greeting) => greeting,
            Opening::Warning(text) => {
                text.lines()
                    .for_each(|line| self.shared.warn_once(line.trim_start_matches("stackspy: ")));
                return Ok(());
            }
        };
        match purpose {
            Purpose::Start => connection.send(&self.start(process, image)),
            Purpose::Report(occasion) => {
                let recordings = self.receive(&mut connection, process, &image)?;
                lock(&self.processes).receive(process, image, recordings, occasion);
                self.has_news.fetch_or(occasion == Occasion::Trigger, Relaxed);
                connection.send(&())
            }
            Purpose::Listen => {
                let (questions, queue) = mpsc::channel();
                lock(&self.listeners).push(questions);
                // Nothing waits for this thread, which lasts as long as the process does.
                std::thread::Builder::new()
                    .spawn(move || self.relay(connection, &queue, process, &image))
                    .map(drop)
            }
        }
    }

    fn receive(
        &self,
        connection: &mut Connection,
        process: u32,
        image: &Image,
    ) -> io::Result<Vec<Recording>> {
        let recordings = connection.receive_recordings()?;
        let mut modules = lock(&self.shared.modules);
        recordings.iter().for_each(|recording| modules.open(recording, &image.path, process));
        Ok(recordings)
    }

    /// Decides what to record in a program that has just been loaded.
    fn start(&self, process: u32, image: Image) -> Option<Plan> {
        let Shared { only_within, executables, .. } = &*self.shared;
        if only_within.as_ref().is_some_and(|folder| !Path::new(&image.path).starts_with(folder)) {
            return None;
        }
        lock(&self.processes).expect(&image);
        // Where the loader was run as a program, the link leads to that.
        let link = PathBuf::from(format!("/proc/{process}/exe"));
        let is_program = link.read_link().is_ok_and(|it| it == Path::new(&image.path));
        let executable = executables.get(if is_program { &link } else { Path::new(&image.path) });
        let mut kinds = self.settings.kinds.clone();
        let has_heap = kinds.iter().any(|kind| kind.is_memory());
        let name = &image.name;
        match executable.as_deref() {
            Some(Executable { has_sanitizer: true, .. }) => {
                self.tell_of_gap(format!(
                    "cannot profile {name}: it has a sanitizer. Build it without"
                ));
                kinds.clear();
            }
            Some(Executable { heap: Heap::Unseen(objection), .. }) if has_heap => {
                self.tell_of_gap(format!("cannot see the heap of {name}: {objection}"));
                kinds.retain(|kind| !kind.is_memory());
            }
            _ => {}
        }
        let plan = self.plan(&kinds, executable.as_deref());
        let mut processes = lock(&self.processes);
        processes.start(process, image.clone(), executable);
        if kinds.is_empty() {
            processes.receive(process, image, Vec::new(), Occasion::End);
            return None;
        }
        Some(plan)
    }

    fn plan(&self, kinds: &[Kind], executable: Option<&Executable>) -> Plan {
        let word = |kind: &Kind| match kind {
            Kind::Live if self.settings.environment.scans_heap => "holders",
            _ => kind.name(),
        };
        let modes = Vec::from_iter(kinds.iter().map(word)).join(",");
        let variables =
            self.settings.variables.iter().cloned().chain([("STACKSPY".to_owned(), modes)]);
        let of_own = |path: &PathBuf| {
            let (stem, extension, _) = stackspy_report::Format::split(path)?;
            let part = if stem.contains("%p") { "" } else { ".pid%p" };
            std::path::absolute(path.with_file_name(format!("{stem}{part}{extension}"))).ok()
        };
        let outputs = self.settings.environment.outputs.iter().filter_map(of_own).collect();
        let mut plan = Plan { variables: variables.collect(), outputs, ..Plan::default() };
        if let Some(executable) = executable.filter(|_| kinds.iter().any(|kind| kind.is_memory())) {
            if let Heap::ThroughSlots { slots, .. } = &executable.heap {
                plan.allocator = slots.clone();
            }
            if self.leaves_out_harness {
                plan.harness = executable.harness.clone();
            }
        }
        plan
    }

    /// Says at once what the reports will lack, and has them say so too.
    pub fn tell_of_gap(&self, text: String) {
        self.shared.warn_once(&text);
        lock(&self.processes).note_gap(text);
    }

    /// Puts the server's questions to one process.
    fn relay(
        &self,
        mut connection: Connection,
        queue: &mpsc::Receiver<Question>,
        process: u32,
        image: &Image,
    ) -> io::Result<()> {
        for (request, answers) in queue {
            connection.send(&request)?;
            let recordings = self.receive(&mut connection, process, image)?;
            let _ = answers.send(Answer { process, image: image.clone(), recordings });
        }
        Ok(())
    }

    /// Asks every process that listens, and waits for all answers.
    pub fn ask(&self, request: Request) -> Vec<Answer> {
        let (answers, received) = mpsc::channel();
        lock(&self.listeners).retain(|listener| listener.send((request, answers.clone())).is_ok());
        drop(answers);
        received.into_iter().collect()
    }
}

/// The id of the process at the other end.
fn peer(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut bytes = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: The option fills a `ucred`, and the length is that of one.
    match unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut bytes,
        )
    } {
        0 => Ok(peer.pid as u32),
        _ => Err(io::Error::last_os_error()),
    }
}
