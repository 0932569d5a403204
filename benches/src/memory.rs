//! The memory that reports take while a service runs, with the settings that are meant to be left on.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::pairs::Worker;
use crate::program::{Build, Program};

const LEAVE_ON: [&str; 4] =
    ["env", "STACKSPY=live,cpu", "STACKSPY_SAMPLE_EVERY=512KiB", "STACKSPY_PERIOD=10ms"];

fn start(program: &Program, folder: &Path, variables: &[&str]) -> Worker {
    let output = format!("STACKSPY_OUTPUT={}/%k.json", folder.display());
    Worker::start(&program.under(&[&LEAVE_ON[..], &[&output], variables].concat()))
}

fn work_for(service: &mut Worker, time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        service.round();
    }
}

/// Reports of a large program. The service rests meanwhile, so that all change is the report's.
pub fn reports() {
    let program = Program::build("workers", "large_service", Build::WithLines);
    println!(
        "\nreports of a program of {} MB; MiB more than before",
        program.file_bytes() / 1_000_000
    );
    // Twenty times as many samples stand for a run that is twenty times as long.
    for (run, period) in
        [("15 s", "STACKSPY_PERIOD=10ms"), ("as after 5 minutes", "STACKSPY_PERIOD=500us")]
    {
        let mut before = 0;
        for path in
            [Some("/debug/pprof/heap"), Some("/heap"), Some("/cpu.json"), Some("/cpu"), None]
        {
            let folder = tempfile::tempdir().unwrap();
            let port =
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
            let trigger = match path {
                Some(_) => format!("STACKSPY_SERVE={port}"),
                None => "STACKSPY_SIGNAL=USR2".to_owned(),
            };
            let mut service = start(&program, folder.path(), &[period, &trigger]);
            work_for(&mut service, Duration::from_secs(15));
            // A service that writes has done so already, when its heap grew. So writes are measured
            // from the memory of the last service that had made no report.
            if path.is_some() {
                before = service.resident_kib();
            }
            let mut seconds = Vec::new();
            let peak = service.peak_kib_during(|| {
                for _ in 0..3 {
                    let began = Instant::now();
                    path.map_or_else(|| write(&service, folder.path()), |path| scrape(port, path));
                    seconds.push(began.elapsed().as_secs_f64());
                }
            });
            std::thread::sleep(Duration::from_millis(500));
            let [peak, left] =
                [peak, service.resident_kib()].map(|kib| (kib as f64 - before as f64) / 1024.0);
            let kind = path.unwrap_or("write");
            println!("{run}, {kind}: {peak:.1} during three, {left:.1} left; {seconds:.2?} s");
        }
    }
}

fn write(service: &Worker, folder: &Path) {
    let last_file = folder.join("cpu.json");
    let _ = std::fs::remove_file(&last_file);
    service.signal(libc::SIGUSR2);
    while std::fs::remove_file(&last_file).is_err() {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn scrape(port: u16, path: &str) {
    let (mut stream, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), Vec::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200"));
}

/// The example service under full load, with a write each minute.
pub fn soak() {
    let (program, folder) = (
        Program::build("workers", "spied_service", Build::WithLines),
        tempfile::tempdir().unwrap(),
    );
    let mut service = start(&program, folder.path(), &["STACKSPY_EVERY=1m"]);
    // Each reading falls between two writes.
    work_for(&mut service, Duration::from_secs(10));
    let mut resident = vec![service.resident_kib()];
    for _ in 0..10 {
        work_for(&mut service, Duration::from_secs(60));
        resident.push(service.resident_kib());
    }
    println!("\nresident KiB of the service at 10 s, and after each further minute: {resident:?}");
}
