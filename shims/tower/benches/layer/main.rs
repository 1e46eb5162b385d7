//! What the layer costs a small JSON endpoint, against the same service on bare jemalloc.
//!
//! Each server is a process with one thread. A client keeps 32 connections to it busy over
//! loopback. The servers take short turns, and each ratio is taken within a round.

mod endpoint;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use axum::http::request::Parts;
use heapledger::{Jemalloc, MIB, Tracked, Tracker};
use heapledger_tower::MemoryLayer;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const TENANTS: usize = 20;
const CONNECTIONS: usize = 32;
/// How many requests each connection makes in one turn.
const TURN: usize = 40;
const ROUNDS: usize = 30;
/// How often the servers are started anew, since where a process's memory lies affects its speed.
const STARTS: usize = 8;

const ORDER: &str = r#"{"id":48213,"customer":"c-1042","items":[{"sku":"A-17","cents":1299},{"sku":"B-4","cents":450}]}"#;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("serve-tracked") => endpoint::serve(endpoint::app()),
        Some("serve-layer") => endpoint::serve(endpoint::app().layer(layer())),
        _ => compare(),
    }
}

fn layer() -> MemoryLayer {
    let tenant = |n: usize| heapledger::root().child(&n.to_string()).limit(512 * MIB).build();
    let tenants: Vec<Tracker> = (0..TENANTS).map(|n| tenant(n).unwrap()).collect();
    MemoryLayer::new(move |request: &Parts| {
        let number: usize = request.headers["tenant"].to_str().unwrap().parse().unwrap();
        (tenants[number].clone(), 64 * MIB)
    })
}

fn compare() {
    let (bare, this): (PathBuf, PathBuf) = (build_bare(), std::env::current_exe().unwrap());
    let cases: [(&str, &Path, &str); 5] = [
        ("Bare jemalloc", &bare, ""),
        ("Bare jemalloc again, for the noise", &bare, ""),
        ("Bare jemalloc and a layer that does nothing", &bare, "serve-empty-layer"),
        ("Tracked<Jemalloc>", &this, "serve-tracked"),
        ("Tracked<Jemalloc> and the layer", &this, "serve-layer"),
    ];
    let mut rounds: Vec<[Turn; 5]> = Vec::new();
    for _ in 0..STARTS {
        let mut servers: [Server; 5] = cases.map(|(_, program, mode)| Server::start(program, mode));
        servers.iter_mut().for_each(|server| _ = server.turn());
        rounds.extend((0..ROUNDS).map(|_| servers.each_mut().map(Server::turn)));
    }
    println!("| Server | Requests a second | Of bare | Its CPU for a request | Of bare |");
    println!("|---|---|---|---|---|");
    for (index, (name, ..)) in cases.iter().enumerate() {
        let median = |figure: fn(Turn, Turn) -> f64| {
            let mut all: Vec<f64> = rounds.iter().map(|it| figure(it[index], it[0])).collect();
            all.sort_by(f64::total_cmp);
            all[all.len() / 2]
        };
        println!(
            "| {name} | {:.0} | {:.3} | {:.2} µs | {:.3} |",
            median(|own, _| own.per_second),
            median(|own, bare| own.per_second / bare.per_second),
            median(|own, _| own.cpu_micros),
            median(|own, bare| own.cpu_micros / bare.cpu_micros),
        );
    }
}

fn build_bare() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["bench", "--no-run", "--bench", "bare", "--message-format=json"]);
    let built = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output();
    let messages: Vec<u8> = built.unwrap().stdout;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<serde_json::Value>();
    let mut programs = messages.filter_map(|it| Some(it.ok()?["executable"].as_str()?.into()));
    programs.next().expect("the bare server did not build")
}

#[derive(Clone, Copy)]
struct Turn {
    per_second: f64,
    cpu_micros: f64,
}

struct Server {
    process: Child,
    /// Each connection, and the request that it repeats.
    connections: Vec<(TcpStream, String)>,
}

impl Server {
    fn start(program: &Path, mode: &str) -> Self {
        let mut command = Command::new(program);
        let mut process: Child =
            command.arg(mode).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let address: String =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let connect = |number: usize| {
            let request: String = format!(
                "POST /orders HTTP/1.1\r\nhost: localhost\r\ntenant: {}\r\n\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n{ORDER}",
                number % TENANTS,
                ORDER.len()
            );
            (TcpStream::connect(&address).unwrap(), request)
        };
        Self { connections: (0..CONNECTIONS).map(connect).collect(), process }
    }

    /// The time that the serving thread has run, in the kernel too.
    fn cpu_nanos(&self) -> f64 {
        let figures = std::fs::read_to_string(format!("/proc/{}/schedstat", self.process.id()));
        figures.unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    fn turn(&mut self) -> Turn {
        let (cpu, started): (f64, Instant) = (self.cpu_nanos(), Instant::now());
        for step in 0..=TURN {
            for (stream, request) in &mut self.connections {
                if step > 0 {
                    let mut response: [u8; 512] = [0; 512];
                    let len: usize = stream.read(&mut response).unwrap();
                    assert!(response[..len].ends_with(br#""total":1749}"#));
                }
                if step < TURN {
                    stream.write_all(request.as_bytes()).unwrap();
                }
            }
        }
        let (seconds, requests) = (started.elapsed().as_secs_f64(), (TURN * CONNECTIONS) as f64);
        // The kernel brings the figure up to date when the thread goes to sleep.
        std::thread::sleep(std::time::Duration::from_millis(1));
        Turn {
            per_second: requests / seconds,
            cpu_micros: (self.cpu_nanos() - cpu) / requests / 1e3,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        self.process.wait().unwrap();
    }
}
