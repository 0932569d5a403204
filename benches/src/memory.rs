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
        let measure = |path, before| three_reports(&program, period, path, before);
        for path in ["/debug/pprof/heap", "/heap", "/cpu.json", "/cpu"] {
            let Reports { peak_mib, left_mib, seconds, .. } = measure(Some(path), None);
            println!(
                "{run}, {path}: {peak_mib:.1} during three, {left_mib:.1} left; {seconds:.2?} s"
            );
        }
        // A service that writes has done so already, when its heap grew. So writes are measured from
        // the memory of another service, and two processes differ by some MiB.
        let writes = [(); 3].map(|()| measure(None, Some(measure(Some("/cpu"), None).before_kib)));
        let [peak_mib, left_mib] =
            [writes.each_ref().map(|it| it.peak_mib), writes.each_ref().map(|it| it.left_mib)];
        let seconds = &writes[0].seconds;
        println!("{run}, write: {peak_mib:.1?} during three, {left_mib:.1?} left; {seconds:.2?} s");
    }
}

/// What some reports have taken.
struct Reports {
    before_kib: u64,
    peak_mib: f64,
    left_mib: f64,
    seconds: Vec<f64>,
}

/// Has a new service answer a path three times, or else write its files. `before_kib` stands in for its
/// own memory before that.
fn three_reports(
    program: &Program,
    period: &str,
    path: Option<&str>,
    before_kib: Option<u64>,
) -> Reports {
    let folder = tempfile::tempdir().unwrap();
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let trigger = match path {
        Some(_) => format!("STACKSPY_SERVE={port}"),
        None => "STACKSPY_SIGNAL=USR2".to_owned(),
    };
    let mut service = start(program, folder.path(), &[period, &trigger]);
    work_for(&mut service, Duration::from_secs(15));
    let (before_kib, mut seconds) =
        (before_kib.unwrap_or_else(|| service.resident_kib()), Vec::new());
    let peak = service.peak_kib_during(|| {
        for _ in 0..3 {
            let began = Instant::now();
            path.map_or_else(|| write(&service, folder.path()), |path| scrape(port, path));
            seconds.push(began.elapsed().as_secs_f64());
        }
    });
    std::thread::sleep(Duration::from_millis(500));
    let [peak_mib, left_mib] =
        [peak, service.resident_kib()].map(|kib| (kib as f64 - before_kib as f64) / 1024.0);
    Reports { before_kib, peak_mib, left_mib, seconds }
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
