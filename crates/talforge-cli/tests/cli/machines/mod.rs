//! `serve` and `vm`. The factory and the Talos API are simulated; QEMU, iPXE, dnsmasq and libvirtd are real.

// These three need namespaces.
#[cfg(target_os = "linux")]
mod guests;
#[cfg(target_os = "linux")]
mod lab;
#[cfg(target_os = "linux")]
mod libvirtd;
mod serve;
mod vm;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use talforge_boot::simulated::SimulatedFactory;
use talforge_sim::{Machine, Options, Simulator};

use crate::support::Sandbox;

const TALOS: &str = "v1.14.1";
const PATIENCE: Duration = Duration::from_secs(600);

fn project(factory: &SimulatedFactory, rest: &str) -> Sandbox {
    let versions = format!("talos: {TALOS}\ncontract: v1.14\nkubernetes: v1.35.4\n");
    Sandbox::project(&format!("{versions}factory: {}\ndisk: /dev/vda\n{rest}\n", factory.url()))
}

/// One simulated control plane, `cp-1`, in maintenance mode. It runs as long as the runtime does.
fn simulate(adjust: impl FnOnce(&mut Options)) -> (Simulator, tokio::runtime::Runtime) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let machine = Machine { disks: vec!["/dev/vda".into()], ..Machine::new("cp-1", TALOS.parse().unwrap()) };
    let mut options = Options { machines: vec![machine], ..Options::default() };
    adjust(&mut options);
    (runtime.block_on(Simulator::start(options)).unwrap(), runtime)
}

/// The status and body at an `http://` URL.
fn get(url: &str) -> std::io::Result<(u16, String)> {
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut stream, mut response) = (TcpStream::connect(host)?, String::new());
    stream.write_all(format!("GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok((response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned()))
}

fn word_after<'a>(text: &'a str, marker: &str) -> &'a str {
    let (_, rest) = text.split_once(marker).unwrap_or_else(|| panic!("no {marker:?} in {text}"));
    rest.split_whitespace().next().unwrap()
}

/// A program whose two output streams are read as one. It is killed when dropped.
struct Background {
    child: Child,
    lines: Receiver<String>,
    seen: Vec<String>,
}

impl Background {
    fn start(command: &mut Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let spawned = command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        // The command holds on to its end of the pipe, which would then never close.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut raw = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            raw.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().to_owned()))
        });
        Self { child, lines, seen: Vec::new() }
    }

    fn talforge(sandbox: &Sandbox, arguments: &str) -> Self {
        Self::start(sandbox.command().args(arguments.split_whitespace()))
    }

    /// The first line that has `text`, from there on.
    #[track_caller]
    fn wait_for(&mut self, text: &str) -> String {
        let start = Instant::now();
        loop {
            if let Some(found) = self.seen.iter().find_map(|line| Some(&line[line.find(text)?..])) {
                return found.to_owned();
            }
            match self.lines.recv_timeout(PATIENCE.saturating_sub(start.elapsed())) {
                Ok(line) => self.seen.push(line),
                Err(error) => panic!("no {text:?} ({error}) in:\n{}", self.seen.join("\n").replace('\x1b', "")),
            }
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
