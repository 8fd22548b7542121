//! HTTP clients that are slow, silent or absurd.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use fastrand::Rng;
use gpuyard_testkit::{Controller, eventually};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::lab::Lab;

const STALLED_OF_EACH_KIND: usize = 16;

fn connect(controller: &Controller) -> TcpStream {
    let stream = TcpStream::connect(controller.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(90))).unwrap();
    stream
}

/// Without the blank line that ends it.
fn head(lab: &Lab, request: &str) -> String {
    format!("{request} HTTP/1.1\r\nHost: lab\r\nAuthorization: Bearer {}\r\n", lab.admin.token.as_ref().unwrap())
}

/// Asks without reading, which would let a stalled answer move on.
fn has_hung_up(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())).unwrap() > 0
}

/// The controller must hang up on each of them, though some keep sending a byte now and then.
pub fn stall(lab: &Lab, controller: &Controller, _: Rng) {
    let post = head(lab, "POST /api/v1/reservations");
    let kinds = [
        (String::new(), false, STALLED_OF_EACH_KIND),
        (format!("{post}X-Slow: "), true, STALLED_OF_EACH_KIND),
        (format!("{post}Content-Length: 60000\r\n\r\n{{"), false, STALLED_OF_EACH_KIND),
        (format!("{post}Content-Length: 60000\r\n\r\n{{"), true, STALLED_OF_EACH_KIND),
        (format!("{}\r\n", head(lab, "GET /healthz")), false, STALLED_OF_EACH_KIND),
        // More answers than the kernel will hold for a client that reads none.
        (format!("{}\r\n", head(lab, "GET /api/v1/openapi.json")).repeat(300), true, 2),
    ];
    let mut stalled = Vec::new();
    for (opening, drips, count) in &kinds {
        for _ in 0..*count {
            let mut stream = connect(controller);
            stream.write_all(opening.as_bytes()).unwrap();
            stalled.push((stream, *drips));
        }
    }
    eventually("the controller has hung up on every stalled client", || {
        std::thread::sleep(Duration::from_millis(400));
        stalled.retain_mut(|(stream, drips)| !has_hung_up(stream) && (!*drips || stream.write_all(b" ").is_ok()));
        stalled.is_empty().then_some(())
    });
}

pub fn bad_bodies(lab: &Lab, controller: &Controller, mut random: Rng) {
    let routes = [("POST", "/reservations"), ("POST", "/nodes"), ("PUT", "/nodes/well1/cordon"), ("POST", "/tokens")];
    for (method, path) in routes {
        let path = format!("/api/v1{path}");
        let depth = random.usize(5000..10_000);
        for body in [
            format!(r#"{{"reason":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)),
            format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth)),
            "[".repeat(depth),
        ] {
            let answer = lab.admin.send(method, &path, &[], &body).unwrap();
            assert!([400, 422].contains(&answer.status), "{path}: {answer:?}");
            assert_eq!(answer.header("content-type"), "application/problem+json");
        }

        let head = head(lab, &format!("{method} {path}"));
        let mut announced = connect(controller);
        write!(announced, "{head}Content-Length: {}\r\n\r\n", random.u64(1 << 17..1 << 40)).unwrap();
        let mut status = [0; 12];
        announced.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");

        is_cut_short(controller, &format!("{head}Transfer-Encoding: chunked\r\n\r\nffffffff\r\n"));
        is_cut_short(controller, &format!("{head}X-Long: "));
    }
}

/// The controller hangs up long before it has been sent 256 MiB.
fn is_cut_short(controller: &Controller, opening: &str) {
    let mut endless = opening.as_bytes().chain(std::io::repeat(b'a').take(256 << 20));
    let error = std::io::copy(&mut endless, &mut connect(controller)).expect_err("the controller took it all");
    assert!([ErrorKind::BrokenPipe, ErrorKind::ConnectionReset].contains(&error.kind()), "{error}");
}
