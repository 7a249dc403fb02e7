//! The whole server on loopback, with clients that speak each protocol by hand.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::dhcp::Firmware;
use super::roster::{Boot, Delivery, Sighting};
use super::site::Probe;
use super::sockets::PxeSockets;
use super::testing::{machine, mutations};
use super::*;

const PATIENCE: Duration = Duration::from_secs(120);
const CLIENTS: u8 = 100;

struct Running {
    server: Server,
    http: SocketAddr,
    dhcp: SocketAddr,
    tftp: SocketAddr,
    sighting: Arc<Mutex<Sighting>>,
    cache: tempfile::TempDir,
}

fn loader() -> Vec<u8> {
    (0..20_000).map(|i| (i % 251) as u8).collect()
}

fn kernel(number: u8) -> Vec<u8> {
    vec![number; 300_000]
}

fn start(count: u8, with_configs: bool) -> Running {
    let cache = tempfile::tempdir().unwrap();
    std::fs::write(cache.path().join("private"), "private").unwrap();
    let machines = (1..=count).map(|number| {
        let mut machine = machine(number);
        if let Some(Boot::Kernel { kernel: path, .. }) = &mut machine.boot {
            *path = cache.path().join(number.to_string());
            std::fs::write(path, kernel(number)).unwrap();
        }
        machine.delivery = with_configs.then(|| Delivery::KernelArgument { config: format!("config {number}") });
        machine
    });
    let listen = Listen { address: Some((Ipv4Addr::LOCALHOST, 0).into()), http_only: true, interface: None };
    let mut sockets = Sockets::bind(&listen).unwrap();
    let http = sockets.http_address();
    let pxe = sockets.pxe.insert(PxeSockets::on_loopback(http.port()));
    let (dhcp, tftp) = (pxe.confirm.local_addr().unwrap(), pxe.tftp.local_addr().unwrap());

    let sighting = Arc::new(Mutex::new(Sighting::Silent));
    let seen = sighting.clone();
    let probe: Probe = Arc::new(move |_| std::future::ready(*seen.lock().unwrap()).boxed());
    let loaders = Loaders(vec![(Firmware::Bios, loader().into())]);
    let server = Server::start(sockets, machines.collect(), loaders, probe).unwrap();
    Running { server, http, dhcp, tftp, sighting, cache }
}

impl Running {
    async fn send_http(&self, request: &[u8]) -> (u16, Vec<u8>) {
        let mut stream = TcpStream::connect(self.http).await.unwrap();
        stream.write_all(request).await.unwrap();
        let mut response = Vec::new();
        // A refusal may reset the connection once it is sent.
        let _ = timeout(PATIENCE, stream.read_to_end(&mut response)).await.unwrap();
        let head = response.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
        (String::from_utf8_lossy(&response[9..12]).parse().unwrap(), response.split_off(head + 4))
    }

    async fn request(&self, method: &str, target: &str) -> (u16, Vec<u8>) {
        let path = target.trim_start_matches(&format!("http://{}", self.http));
        self.send_http(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes()).await
    }

    async fn text(&self, target: &str) -> String {
        let (status, body) = self.request("GET", target).await;
        assert_eq!(status, 200, "{target}");
        String::from_utf8(body).unwrap()
    }

    async fn boot_file(&self, number: u8, user_class: &[u8]) -> String {
        let (reply, _) = exchange(&udp().await, self.dhcp, &confirmation(number, user_class)).await;
        assert_eq!(reply[33], number);
        String::from_utf8_lossy(&reply[108..236]).trim_end_matches('\0').to_owned()
    }

    async fn download(&self, name: &str) -> Vec<u8> {
        let (socket, mut file) = (udp().await, Vec::new());
        let (mut packet, transfer) = exchange(&socket, self.tftp, format!("\0\x01{name}\0octet\0").as_bytes()).await;
        socket.connect(transfer).await.unwrap();
        loop {
            let is_next = usize::from(packet[3]) == file.len() / 512 + 1;
            if is_next {
                file.extend_from_slice(&packet[4..]);
            }
            if is_next && packet.len() < 516 {
                return file;
            }
            let acknowledgement = [0, 4, 0, (file.len() / 512) as u8];
            socket.send(&acknowledgement).await.unwrap();
            packet = receive(&socket, PATIENCE).await.unwrap().0;
        }
    }

    /// What firmware and then iPXE do.
    async fn boot(&self, number: u8) {
        assert_eq!(self.download(&self.boot_file(number, b"").await).await, loader());
        let script = self.text(&self.boot_file(number, b"iPXE").await).await;
        assert!(script.contains(&format!(" number={number}\n")), "{script}");
        assert!(self.request("GET", word_after(&script, "kernel ")).await == (200, kernel(number)));
    }

    async fn send_bad_http(&self) {
        let long_header = format!("GET /boot.ipxe HTTP/1.1\r\nX: {}\r\n\r\n", "a".repeat(20_000));
        for (request, status) in [
            (&b"\x16\x03\x01 not http\r\n\r\n"[..], 400),
            (b"GET /ipxe HTTP/1.0\r\n\r\n", 400),
            (b"GET /ipxe?mac=%0Ashell HTTP/1.0\r\n\r\n", 400),
            (b"GET /ipxe?mac=525400000001 HTTP/1.0\r\nHost: a || shell\r\n\r\n", 400),
            (b"GET /ipxe?mac=5254000000ff HTTP/1.0\r\n\r\n", 404),
            (b"PUT /assets/node-1/kernel HTTP/1.0\r\n\r\n", 405),
            (long_header.as_bytes(), 431),
        ] {
            assert_eq!(self.send_http(request).await.0, status, "{}", request[..12].escape_ascii());
        }
        let private = self.cache.path().join("private").display().to_string();
        for path in ["/assets/node-1/private", "/assets/node-1/../private", "/assets/%2e%2e/private", "/", &private] {
            assert_eq!(self.request("GET", path).await, (404, b"no such file\n".to_vec()), "{path}");
        }
    }

    async fn send_bad_tftp(&self) {
        let private = format!("\0\x01{}\0octet\0", self.cache.path().join("private").display());
        for (request, code) in [
            (private.as_bytes(), 1),
            (b"\0\x01../undionly.kpxe\0octet\0", 1),
            (b"\0\x02undionly.kpxe\0octet\0", 2),
            (b"\0\x01undionly.kpxe", 4),
            (b"\xff", 4),
        ] {
            assert_eq!(exchange(&udp().await, self.tftp, request).await.0[..4], [0, 5, 0, code]);
        }
    }

    async fn send_bad_dhcp(&self) {
        let socket = udp().await;
        for packet in mutations(&confirmation(1, b"iPXE"), 500) {
            socket.send_to(&packet, self.dhcp).await.unwrap();
            tokio::task::yield_now().await;
        }
    }
}

fn confirmation(number: u8, user_class: &[u8]) -> Vec<u8> {
    let options: [(u8, &[u8]); 4] = [(53, &[3]), (60, b"PXEClient"), (93, &[0, 0]), (77, user_class)];
    dhcp::tests::packet([0x52, 0x54, 0, 0, 0, number], &options)
}

fn word_after<'a>(script: &'a str, marker: &str) -> &'a str {
    script.split_once(marker).unwrap().1.split_whitespace().next().unwrap()
}

async fn udp() -> UdpSocket {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap()
}

async fn receive(socket: &UdpSocket, wait: Duration) -> Option<(Vec<u8>, SocketAddr)> {
    let mut buffer = [0; 2048];
    let (length, peer) = timeout(wait, socket.recv_from(&mut buffer)).await.ok()?.unwrap();
    Some((buffer[..length].to_vec(), peer))
}

/// Asks again as firmware does, since a flooded socket drops packets.
async fn exchange(socket: &UdpSocket, server: SocketAddr, request: &[u8]) -> (Vec<u8>, SocketAddr) {
    for _ in 0..PATIENCE.as_secs() {
        socket.send_to(request, server).await.unwrap();
        if let Some(reply) = receive(socket, Duration::from_secs(1)).await {
            return reply;
        }
    }
    panic!("no reply from {server}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hundred_machines_boot_at_once_while_bad_requests_are_refused() {
    let running = start(CLIENTS, false);
    let _stalled = join_all((0..20).map(|_| TcpStream::connect(running.http))).await;
    let boots = join_all((1..=CLIENTS).map(|number| running.boot(number)));
    tokio::join!(boots, running.send_bad_http(), running.send_bad_tftp(), running.send_bad_dhcp());
    running.boot(1).await;
}

#[tokio::test]
async fn unknown_and_malformed_dhcp_is_logged_once_and_not_answered() {
    let (mut running, socket) = (start(1, false), udp().await);
    for packet in [&confirmation(9, b""), &confirmation(9, b""), &vec![1; 20], &vec![1; 20]] {
        socket.send_to(packet, running.dhcp).await.unwrap();
    }
    // Packets are handled in order, so an answer to one of those would come first.
    assert_eq!(exchange(&socket, running.dhcp, &confirmation(1, b"")).await.0[33], 1);

    let events = std::iter::from_fn(|| running.server.next_event().now_or_never()?);
    insta::assert_snapshot!(events.map(|event| serde_json::to_string(&event).unwrap()).collect::<Vec<_>>().join("\n"), @r#"
    {"event":"unknown","mac":"52:54:00:00:00:09","uuid":null,"entry":"- {name: node-000009, role: worker, mac: \"52:54:00:00:00:09\"}"}
    {"event":"refused","protocol":"DHCP","peer":"127.0.0.1","reason":"it is no DHCP message"}
    {"event":"offered","node":"node-1","firmware":"BIOS"}
    "#);
}

#[tokio::test]
async fn a_lost_tftp_block_is_sent_again() {
    let (running, socket) = (start(1, false), udp().await);
    socket.send_to(b"\0\x01undionly.kpxe\0octet\0timeout\x001\0", running.tftp).await.unwrap();
    let first = receive(&socket, PATIENCE).await.unwrap();
    assert_eq!(receive(&socket, PATIENCE).await.unwrap(), first);
}

#[tokio::test]
async fn a_config_is_served_once_for_each_boot() {
    let running = start(2, true);
    let config_url = async || word_after(&running.text("/ipxe?mac=525400000002").await, "talos.config=").to_owned();
    let (abandoned, current) = (config_url().await, config_url().await);
    assert_eq!(running.request("GET", &abandoned).await.0, 404);
    assert_eq!(running.request("HEAD", &current).await.0, 404);
    assert_eq!(running.text(&current).await, "config 2");
    assert_eq!(running.request("GET", &current).await.0, 404);
    assert_eq!(running.text(&config_url().await).await, "config 2");
}

#[tokio::test]
async fn an_installed_machine_is_sent_to_its_disk_without_a_config() {
    let running = start(1, true);
    let unused = word_after(&running.text("/ipxe?mac=525400000001").await, "talos.config=").to_owned();
    for sighting in [Sighting::Configured, Sighting::Silent] {
        *running.sighting.lock().unwrap() = sighting;
        assert_eq!(running.text("/ipxe?mac=525400000001").await, script::BOOT_FROM_DISK);
    }
    assert_eq!(running.request("GET", &unused).await.0, 404);
}
