//! A small HTTP/1.1 server that can misbehave in ways that a library's would not.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::Fault;

/// What a client sent, for a test to look at.
#[derive(Clone, Debug)]
pub struct Request {
    /// In capitals, such as `GET`.
    pub method: String,
    /// Without the query.
    pub path: String,
    /// The request named a whole URL, as clients do to a proxy.
    pub proxied: bool,
    /// By name, in lower case.
    pub headers: BTreeMap<String, String>,
    /// Empty without a `Content-Length`.
    pub body: Vec<u8>,
}

pub(super) struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    pub fault: Option<Fault>,
}

pub(super) struct Server {
    address: SocketAddr,
    secure: bool,
    stopped: Arc<AtomicBool>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Server {
    pub fn start(
        tls: Option<Arc<rustls::ServerConfig>>,
        route: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("loopback has a free port");
        let address = listener.local_addr().expect("a listener has an address");
        let (secure, stopped, route) = (tls.is_some(), Arc::new(AtomicBool::new(false)), Arc::new(route));
        let stop = stopped.clone();
        let thread = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stop.load(Ordering::SeqCst)) {
                let (tls, route) = (tls.clone(), route.clone());
                thread::spawn(move || match tls {
                    None => answer(stream, &*route),
                    Some(config) => {
                        let connection = rustls::ServerConnection::new(config).map_err(io::Error::other)?;
                        answer(rustls::StreamOwned::new(connection, stream), &*route)
                    }
                });
            }
        });
        Self { address, secure, stopped, thread: Some(thread) }
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.secure { "https" } else { "http" }, self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // One more connection wakes the listener.
        if TcpStream::connect(self.address).is_ok() {
            self.thread.take().map(thread::JoinHandle::join);
        }
    }
}

fn answer(mut stream: impl Read + Write, route: &impl Fn(&Request) -> Reply) -> io::Result<()> {
    let request = read_request(BufReader::new(&mut stream))?;
    let Reply { status, mut headers, mut body, fault } = route(&request);
    if !matches!(fault, Some(Fault::CutWithoutLength)) {
        headers += &format!("Content-Length: {}\r\n", body.len());
    }
    let half = body.len() / 2;
    match fault {
        Some(Fault::Slow(wait)) => thread::sleep(wait),
        Some(Fault::Cut | Fault::Stall | Fault::CutWithoutLength) => body.truncate(half),
        Some(Fault::Flip) if !body.is_empty() => body[half] ^= 1,
        Some(Fault::Flip | Fault::Status(_)) | None => {}
    }
    stream.write_all(format!("HTTP/1.1 {status} \r\nConnection: close\r\n{headers}\r\n").as_bytes())?;
    stream.write_all(if request.method == "HEAD" { &[] } else { &body })?;
    stream.flush()?;
    if matches!(fault, Some(Fault::Stall)) {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

fn read_request(mut reader: impl BufRead) -> io::Result<Request> {
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (first, fields) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut words = first.split(' ');
    let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let proxied = !target.starts_with('/');
    let url = url::Url::parse(&if proxied { target.to_owned() } else { format!("http://localhost{target}") });
    let fields = fields.iter().filter_map(|field| field.split_once(':'));
    let headers: BTreeMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let mut body = Vec::new();
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    Ok(Request { method: method.into(), path: url.map_err(io::Error::other)?.path().into(), proxied, headers, body })
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), fault: None }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}
