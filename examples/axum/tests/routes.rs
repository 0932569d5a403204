//! Runs the example, and reads its profile while it runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The address in the first line of a program's output.
fn address_in(output: &mut impl Read) -> String {
    let line = BufReader::new(output).lines().next().unwrap().unwrap();
    line.split_once("http://").unwrap().1.trim_end_matches('/').to_owned()
}

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn requests_are_told_apart_by_their_matched_route_in_every_served_format() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_axum-service"));
    command.envs([("STACKSPY", "async"), ("STACKSPY_SERVE", "0"), ("COLUMNS", "200")]);
    let mut running =
        Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let profiles = address_in(running.0.stderr.as_mut().unwrap());
    let service = address_in(running.0.stdout.as_mut().unwrap());
    assert!(get(&profiles, "/async.txt").contains("stackspy::RequestLayer::new"));
    for id in 1..=3 {
        assert!(get(&service, &format!("/orders/{id}")).ends_with(&format!("order {id}\n")));
        assert!(get(&service, &format!("/users/{id}")).ends_with(&format!("user {id}\n")));
    }

    let report = get(&profiles, "/async.txt?by-label=route&view=awaits");
    assert!(report.contains("By route in axum-service: 2 values"), "{report}");
    let orders = report.split("Awaits in ").find(|part| part.starts_with("route=/orders/{id}"));
    let slowest = orders.and_then(|part| part.lines().nth(3)).unwrap_or_default();
    assert!(slowest.starts_with("timer: Sleep in axum_service::order"), "{report}");
    assert!(orders.unwrap().contains("1 of 3 futures"), "{report}");

    let folded = get(&profiles, "/async.folded?label=route%3D/users/%7Bid%7D");
    assert!(
        folded.contains("wrapped future;") && folded.contains(";axum_service::user"),
        "{folded}"
    );
    assert!(!folded.contains("axum_service::order"), "{folded}");
    assert!(get(&profiles, "/async").contains("Awaits in axum-service"));
}
