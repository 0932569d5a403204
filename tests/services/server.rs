//! `STACKSPY_SERVE`, and the same routes as a function.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use stackspy::serve::respond;
use stackspy::{Metric, Profile};
use stackspy_model::Recording;
use stackspy_report::ProfileContents;

use crate::by_label::total;
use crate::support::running::Running;
use crate::support::time::weight;
use crate::support::{alone, assert_has, assert_lacks, in_child, is_child, this_test};
use crate::{leak, leaking_service};

fn send(address: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn receive(mut stream: TcpStream) -> (u16, Vec<u8>) {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
    (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(body))
}

fn ask(address: &str, path: &str) -> TcpStream {
    send(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

/// How many of these connections have been turned away so far.
fn count_refused(streams: &[TcpStream]) -> usize {
    let is_refused = |stream: &&TcpStream| {
        let mut start = [0; 12];
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut start).is_ok() && &start == b"HTTP/1.1 503"
    };
    streams.iter().filter(is_refused).count()
}

/// The body of an answer that must have the status 200.
pub fn text(address: &str, path: &str) -> String {
    let (status, body) = receive(ask(address, path));
    let body = String::from_utf8(body).unwrap();
    assert_eq!(status, 200, "{path}: {body}");
    body
}

fn profile(bytes: &[u8]) -> Profile {
    let file = tempfile::NamedTempFile::with_suffix(".pb.gz").unwrap();
    std::fs::write(&file, bytes).unwrap();
    Profile::load(&file).unwrap()
}

#[test]
fn a_bare_port_serves_each_route_on_loopback() {
    let mut service = leaking_service(&[("STACKSPY", "live,wall"), ("STACKSPY_SERVE", "0")]);
    let address = service.address();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let get = |path| {
        let (status, body) = receive(ask(&address, path));
        assert_eq!(status, 200, "{path}: {}", String::from_utf8_lossy(&body));
        body
    };
    let cpu = profile(&get("/debug/pprof/profile?seconds=2"));
    assert!(total(&cpu, "route", Some("/leak"), Metric::Nanoseconds) > 0, "{cpu}");
    for path in ["/debug/pprof/heap?gc=1", "/debug/pprof/allocs"] {
        let leaked = total(&profile(&get(path)), "route", Some("/leak"), Metric::LiveBytes);
        assert!(leaked > 0 && leaked.is_multiple_of(1024), "{leaked}");
    }
    for (path, function) in [("/", "leak"), ("/heap", "leak"), ("/wall/", "burn")] {
        assert_has(&String::from_utf8(get(path)).unwrap(), function);
    }
    assert_lacks(&String::from_utf8(get("/")).unwrap(), "contains source code");
    service.end_with(libc::SIGTERM);
    assert_has(&service.stderr(), "services::leak");
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let service = leaking_service(&[("STACKSPY_SERVE", ":0")]);
    let address = service.address();
    let long = format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(20_000));
    for (request, expected, cause) in [
        ("GET /metrics HTTP/1.0\r\n\r\n", 404, "/debug/pprof/heap"),
        ("GET /cpu HTTP/1.0\r\n\r\n", 404, "STACKSPY does not name cpu"),
        ("GET /debug/pprof/profile?seconds=3601 HTTP/1.0\r\n\r\n", 400, "from 1 to 3600"),
        ("GET /debug/pprof/profile?seconds=-1 HTTP/1.0\r\n\r\n", 400, "from 1 to 3600"),
        ("GET /heap.lcov HTTP/1.0\r\n\r\n", 404, "no such path"),
        ("GET /heap.txt?veiw=growth HTTP/1.0\r\n\r\n", 400, "veiw: there is no such option"),
        ("GET /heap.txt?limit=ten HTTP/1.0\r\n\r\n", 400, "limit: expected a whole number"),
        ("GET /heap.txt?from=9h HTTP/1.0\r\n\r\n", 400, "lies outside"),
        ("GET /debug/pprof/heap?seconds=1 HTTP/1.0\r\n\r\n", 400, "-diff_base"),
        ("POST / HTTP/1.1\r\n\r\n", 405, "only GET"),
        ("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n", 403, "localhost"),
        ("\0\0\0\r\n\r\n", 400, "invalid"),
        (&long, 431, "16 KiB"),
        ("GET / HTT", 408, "in time"),
    ] {
        let (status, body) = receive(send(&address, request));
        assert_eq!(status, expected, "{request:.50}");
        assert_has(&String::from_utf8(body).unwrap(), cause);
    }
}

#[test]
fn requests_beyond_the_limits_are_turned_away_and_the_server_recovers() {
    let service = leaking_service(&[("STACKSPY_SERVE", "localhost:0")]);
    let address = service.address();
    let statuses = |streams: Vec<TcpStream>| streams.into_iter().map(|stream| receive(stream).0);
    let profiles = (0..3).map(|_| ask(&address, "/debug/pprof/profile?seconds=5")).collect();
    assert_eq!(statuses(profiles).filter(|&status| status == 200).count(), 2);

    let silent: Vec<_> = (0..30).map(|_| send(&address, "")).collect();
    // There are twelve places. Which connections get them depends on how soon the workers wake.
    service.wait_until(|| count_refused(&silent) >= 30 - 12);
    drop(silent);
    service.wait_until(|| receive(ask(&address, "/debug/pprof/heap")).0 == 200);
}

#[test]
fn a_request_is_refused_when_no_address_space_is_left() {
    if is_child() {
        std::io::stderr().write_all(b"asleep").unwrap();
        std::thread::sleep(std::time::Duration::MAX);
    }
    let variables = [("STACKSPY", "live"), ("STACKSPY_SERVE", "0")];
    let service = Running::start(this_test().envs(variables));
    let address = service.address();
    service.wait_until(|| service.stderr().contains("asleep"));
    service.take_address_space();
    for _ in 0..2 {
        let (status, body) = receive(send(&address, ""));
        assert_eq!(status, 503);
        assert_has(&String::from_utf8(body).unwrap(), "ulimit -v");
    }
}

#[test]
fn a_port_that_is_taken_gets_a_message_and_the_program_runs() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let Some(outcome) = in_child(&[("STACKSPY_SERVE", &port)], || assert!(is_child())) else {
        return;
    };
    assert_has(&outcome.succeeded().stderr, "Address already in use");
}

#[test]
fn the_function_says_what_a_heap_lacks_that_its_first_request_has_started() {
    alone(|| {
        let first = respond("/debug/pprof/heap");
        assert_eq!(first.status, 503);
        assert_has(&String::from_utf8(first.body).unwrap(), "STACKSPY=live");
        leak(64 << 20);
        let heap = profile(&respond("/debug/pprof/heap").body).metric(Metric::LiveBytes);
        assert_eq!(weight(&heap, "services::leak"), 64 << 20);
        assert_has(
            &String::from_utf8(respond("/heap.txt").body).unwrap(),
            "before the first request",
        );
        assert_eq!(respond("/").content_type, "text/html; charset=utf-8");
    });
}

#[test]
fn every_format_and_every_option_of_the_command_is_served() {
    let service = leaking_service(&[("STACKSPY", "live,cpu"), ("STACKSPY_SERVE", "0")]);
    let address = service.address();
    let get = |path: &str| text(&address, path);
    service.wait_until(|| get("/cpu.folded").contains("burn"));
    service.wait_until(|| get("/heap.txt?view=growth").contains("Growth in services"));
    assert_has(&get("/cpu.txt?view=calltree&by-thread&limit=all"), "burn");
    assert_has(&get("/heap.txt?by_label=route&label=route%3D%2Fleak&to=1h"), "with route=/leak");
    assert_has(&get("/heap.txt?exclude=services::leak"), "in services::leaking_service");
    let saved = profile(get("/heap.json").as_bytes());
    assert!(total(&saved, "route", Some("/leak"), Metric::LiveBytes) > 0);
    assert!(profile(&receive(ask(&address, "/cpu.pb.gz")).1).total(Metric::Nanoseconds) > 0);
}

#[test]
fn a_served_profile_has_what_the_other_instrument_has_measured_for_its_labels() {
    let service = leaking_service(&[("STACKSPY", "live,cpu"), ("STACKSPY_SERVE", "0")]);
    let address = service.address();
    service.wait_until(|| text(&address, "/cpu.folded").contains("burn"));
    assert_has(&text(&address, "/cpu.folded?label=route%3D%2Fleak"), "burn");
    let of_route = |path: &str| {
        let served = profile(text(&address, path).as_bytes());
        Recording::of(&served).label_totals.by_value("route")[&Some("/leak")].clone()
    };
    assert!(of_route("/cpu.json").bytes >= 1024);
    assert!(of_route("/heap.json").cpu_nanoseconds > 0);
}

#[test]
fn a_client_that_closes_frees_its_place_and_one_that_only_stops_sending_gets_its_answer() {
    let service = leaking_service(&[("STACKSPY_SERVE", "0")]);
    let address = service.address();
    let status = || receive(ask(&address, "/debug/pprof/profile?seconds=1")).0;
    let clients = [(); 3].map(|()| ask(&address, "/debug/pprof/profile?seconds=3600"));
    service.wait_until(|| count_refused(&clients) == 1);
    assert_eq!(status(), 503);
    drop(clients);
    service.wait_until(|| status() == 200);

    let patient = ask(&address, "/debug/pprof/profile?seconds=2");
    patient.shutdown(std::net::Shutdown::Write).unwrap();
    let (status, body) = receive(patient);
    assert!(status == 200 && profile(&body).total(Metric::Nanoseconds) > 0);
}
