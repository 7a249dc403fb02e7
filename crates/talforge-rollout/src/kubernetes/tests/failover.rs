//! Endpoints that die, hang or lose answers: relays on loopback, in front of one API server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::{client, post};
use crate::Timing;
use crate::kubernetes::{KubeError, Kubernetes, Lease};
use crate::tests::lab::{SECRETS, TIMING, assert_says};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-public/configmaps";
/// Nothing listens on this port.
const CLOSED: &str = "https://127.0.0.1:1";
/// No check may wait out a call.
const NEVER: Duration = Duration::from_secs(3600);

pub(super) async fn check_all(server: SocketAddr) {
    let all = async {
        calls_stay_with_the_first_endpoint_that_answers(server).await;
        a_change_whose_answer_is_lost_is_not_sent_again(server).await;
        only_the_clusters_own_server_is_trusted(server).await;
        the_lease_outlives_its_endpoint(server).await;
        the_lease_outlives_an_outage_of_the_only_server(server).await;
    };
    timeout(NEVER / 12, all).await.expect("a call waited for a dead endpoint");
}

struct Relay {
    endpoint: String,
    /// Connections with a lower number than this pass requests on, and swallow the answers.
    deaf_below: Arc<AtomicUsize>,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Relay {
    async fn start(host: &str, server: SocketAddr) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let endpoint = format!("https://{}", listener.local_addr().unwrap());
        let (deaf_below, connections) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let (limit, count) = (deaf_below.clone(), connections.clone());
        let task = tokio::spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let (number, limit) = (count.fetch_add(1, Ordering::SeqCst), limit.clone());
                open.spawn(pass_on(client, server, move || number < limit.load(Ordering::SeqCst)));
            }
        });
        Self { endpoint, deaf_below, connections, task }
    }

    fn go_silent(&self) {
        self.deaf_below.store(usize::MAX, Ordering::SeqCst);
    }

    /// Like a machine that has rebooted, it knows nothing of the connections from before.
    fn come_back(&self) {
        self.deaf_below.store(self.connections(), Ordering::SeqCst);
    }

    fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn pass_on(client: TcpStream, server: SocketAddr, is_deaf: impl Fn() -> bool) -> std::io::Result<()> {
    let (mut requests, mut to_client) = client.into_split();
    let (mut answers, mut to_server) = TcpStream::connect(server).await?.into_split();
    let answer = async {
        let mut buffer = Vec::new();
        while answers.read_buf(&mut buffer).await? > 0 {
            if !is_deaf() {
                to_client.write_all(&buffer).await?;
            }
            buffer.clear();
        }
        if is_deaf() { std::future::pending().await } else { Ok(()) }
    };
    tokio::select! {
        sent = tokio::io::copy(&mut requests, &mut to_server) => sent.map(drop),
        answered = answer => answered,
    }
}

fn client_of(endpoints: &[&str]) -> Kubernetes {
    let kubernetes = Kubernetes::new(CLOSED, &SECRETS, &SECRETS.kubernetes.crt, NEVER).unwrap();
    kubernetes.clone().set_endpoints(endpoints.iter().map(ToString::to_string).collect());
    kubernetes
}

async fn calls_stay_with_the_first_endpoint_that_answers(server: SocketAddr) {
    let (first, second) = (Relay::start("127.0.0.1", server).await, Relay::start("127.0.0.1", server).await);
    first.go_silent();
    let kubernetes = client_of(&["no URL", CLOSED, &first.endpoint, &second.endpoint]);
    kubernetes.nodes().await.unwrap();
    assert_eq!(kubernetes.endpoint(), second.endpoint);

    first.come_back();
    kubernetes.set_endpoints(vec![CLOSED.to_owned(), first.endpoint.clone(), second.endpoint.clone()]);
    kubernetes.nodes().await.unwrap();
    assert_eq!(kubernetes.endpoint(), second.endpoint);

    second.go_silent();
    kubernetes.nodes().await.unwrap();
    assert_eq!(kubernetes.endpoint(), first.endpoint);
    assert!(kubernetes.is_ready_at(&first.endpoint).await.unwrap());
    assert!(matches!(kubernetes.is_ready_at(CLOSED).await, Err(KubeError::Silent { .. })));

    let gone = [first.endpoint.clone(), second.endpoint.clone()];
    drop((first, second));
    sleep(Duration::from_millis(100)).await;
    let error = kubernetes.nodes().await.unwrap_err();
    assert!(error.is_transient());
    gone.iter().for_each(|endpoint| assert_says(&error.to_string(), endpoint));
}

async fn a_change_whose_answer_is_lost_is_not_sent_again(server: SocketAddr) {
    let (first, second) = (Relay::start("127.0.0.1", server).await, Relay::start("127.0.0.1", server).await);
    let kubernetes = client_of(&[&first.endpoint]);
    kubernetes.nodes().await.unwrap();
    kubernetes.set_endpoints(vec![first.endpoint.clone(), second.endpoint.clone()]);
    second.go_silent();
    kubernetes.nodes().await.unwrap();
    second.come_back();
    first.go_silent();

    // A second request would be answered, with a success or a conflict.
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "once"}});
    let (direct, in_use) = (client(server), first.endpoint.clone());
    let cut_once_made = async {
        while direct.get(CONFIG_MAPS, "once").await.unwrap().is_none() {
            sleep(Duration::from_millis(50)).await;
        }
        drop(first);
    };
    let (answer, ()) = tokio::join!(post(&kubernetes, CONFIG_MAPS, &object), cut_once_made);
    assert!(matches!(&answer, Err(KubeError::Silent { endpoint, .. }) if *endpoint == in_use), "{answer:?}");
    post(&kubernetes, CONFIG_MAPS, &json!({"metadata": {"name": "next"}})).await.unwrap();
    assert_eq!(kubernetes.endpoint(), second.endpoint);
}

async fn only_the_clusters_own_server_is_trusted(server: SocketAddr) {
    // macOS has no other loopback address of IPv4.
    let unnamed = Relay::start(if cfg!(target_os = "macos") { "::1" } else { "127.0.0.2" }, server).await;
    client_of(&[&unnamed.endpoint]).nodes().await.unwrap();

    let other = talforge_secrets::bundle::quick();
    let stranger = Kubernetes::new(&unnamed.endpoint, &other, &other.kubernetes.crt, NEVER).unwrap();
    assert_says(&stranger.nodes().await.unwrap_err().to_string(), "invalid peer certificate");
    let plain = client_of(&[&unnamed.endpoint.replace("https", "http")]);
    assert_says(&plain.nodes().await.unwrap_err().to_string(), "not an https URL");
}

async fn acquire(kubernetes: &Kubernetes, holder: &str) -> Result<Lease, KubeError> {
    Lease::acquire(kubernetes, holder, &Timing { lease: Duration::from_secs(5), ..TIMING }, &|_| {}).await
}

/// A rival sees the holder renew.
async fn assert_held(lease: Lease, server: SocketAddr) {
    assert!(matches!(acquire(&client(server), "rival").await, Err(KubeError::Busy { .. })));
    lease.confirm().await.unwrap();
    lease.release().await;
}

async fn the_lease_outlives_its_endpoint(server: SocketAddr) {
    let (first, second) = (Relay::start("127.0.0.1", server).await, Relay::start("127.0.0.1", server).await);
    let kubernetes = client_of(&[&first.endpoint]);
    // As if the answer to the first attempt had been lost.
    drop(acquire(&kubernetes, "holder").await.unwrap());
    let unhurried = |_| panic!("it waits for itself");
    let timing = Timing { lease: Duration::from_secs(5), ..TIMING };
    let lease = Lease::acquire(&kubernetes, "holder", &timing, &unhurried).await.unwrap();
    kubernetes.set_endpoints(vec![first.endpoint.clone(), second.endpoint.clone()]);
    second.go_silent();
    lease.confirm().await.unwrap();
    second.come_back();
    first.go_silent();
    // A renewal may have been on its way.
    sleep(Duration::from_millis(300)).await;
    assert_held(lease, server).await;
}

async fn the_lease_outlives_an_outage_of_the_only_server(server: SocketAddr) {
    let relay = Relay::start("127.0.0.1", server).await;
    let lease = acquire(&client_of(&[&relay.endpoint]), "holder").await.unwrap();
    relay.go_silent();
    sleep(Duration::from_secs(6)).await;
    relay.come_back();
    assert_held(lease, server).await;
}
