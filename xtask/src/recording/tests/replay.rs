//! A loopback server that gives the real client the answers of one recorded moment.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use talforge_api::{Client, Credentials, MAINTENANCE_NAME};
use talforge_config::Secrets;
use talforge_secrets::pki::{Authority, KeyKind, Leaf};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tonic::Status;

use crate::recording::message;
use crate::recording::probe::{frame, unframe};
use crate::recording::questions::{GET, LIST, Parts, QUESTIONS};
use crate::recording::timeline::{Answer, Mode, Moment};

static SECRETS: LazyLock<Secrets> = LazyLock::new(talforge_secrets::bundle::quick);
static CREDENTIALS: LazyLock<Credentials> = LazyLock::new(|| Credentials::admin(&SECRETS).unwrap());

/// Fails the test when it is dropped, if the client has asked what no recording holds.
pub struct Replay {
    /// With the cluster's credentials.
    pub client: Client,
    node: Arc<Node>,
    _server: JoinSet<()>,
}

struct Node {
    moment: Moment,
    unrecorded: Mutex<Vec<String>>,
}

impl Replay {
    pub async fn start(moment: &Moment) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::authenticated(&listener.local_addr().unwrap().into(), &CREDENTIALS);
        let node = Arc::new(Node { moment: moment.clone(), unrecorded: Mutex::default() });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, node.clone()));
        Self { client, node, _server: server }
    }

    pub fn maintenance_client(&self) -> Client {
        Client::maintenance(self.client.address(), None)
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        let unrecorded = self.node.unrecorded.lock().unwrap();
        assert!(unrecorded.is_empty() || std::thread::panicking(), "add to the questions, and record: {unrecorded:?}");
    }
}

async fn serve(listener: TcpListener, node: Arc<Node>) {
    let (tls, mut connections) = (acceptor(node.moment.mode), JoinSet::new());
    while let Ok((socket, _)) = listener.accept().await {
        if node.moment.mode == Mode::Silent {
            continue;
        }
        socket.set_nodelay(true).unwrap();
        let Ok(stream) = tls.accept(socket).await else { continue };
        let node = node.clone();
        let service = service_fn(move |request| respond(node.clone(), request));
        connections.spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service));
    }
}

fn acceptor(mode: Mode) -> TlsAcceptor {
    let (authority, name) = match mode {
        Mode::Maintenance => (Authority::generate(KeyKind::Ed25519, "maintenance"), MAINTENANCE_NAME),
        Mode::Configured | Mode::Silent => (Authority::new(&SECRETS.os.crt, &SECRETS.os.key), "node"),
    };
    let identity = authority.unwrap().issue(&Leaf::server(name, &["127.0.0.1"])).unwrap();
    let (chain, key) = (vec![identity.certificate_der().unwrap().into()], identity.key_der().unwrap());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key.try_into().unwrap()).unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}

async fn respond(
    node: Arc<Node>,
    request: Request<Incoming>,
) -> hyper::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (head, body) = request.into_parts();
    let request = unframe(&body.collect().await?.to_bytes()).unwrap().remove(0);
    let (messages, status) = match node.answer(head.uri.path(), &request) {
        Ok(messages) => (messages, Status::ok("")),
        Err(status) => (Vec::new(), status),
    };
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).unwrap();
    let frames: Bytes = messages.iter().flat_map(|one| frame(&message::write(one).unwrap())).collect();
    let body = Full::new(frames).with_trailers(std::future::ready(Some(Ok(trailers))));
    Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
}

impl Node {
    fn answer(&self, method: &str, request: &[u8]) -> Result<Vec<Value>, Status> {
        if let Some(answer) = self.recorded(method, request) {
            return answer;
        }
        let fields = message::read(request, &["1", "2", "3"]).unwrap();
        let list = message::write(&json!({"1": fields["1"], "2": fields["2"]})).unwrap_or_default();
        if method == GET
            && let Some(all) = self.recorded(LIST, &list)
        {
            let found = all?.into_iter().find(|resource| resource["1"]["1"]["3"] == fields["3"]);
            return Ok(vec![found.ok_or_else(|| Status::not_found("it is not in the recorded list"))?]);
        }
        // The config holds secrets, and so may the log of any service.
        if fields["2"] == "MachineConfigs.config.talos.dev" || method.ends_with("/Logs") {
            return Err(Status::not_found("it is never recorded"));
        }
        // Some recordings lack this question, and the client does without a list that it cannot get.
        if !method.ends_with("/Containers") {
            self.unrecorded.lock().unwrap().push(format!("{method} {fields}"));
        }
        Err(Status::unimplemented("it was not recorded"))
    }

    fn recorded(&self, method: &str, request: &[u8]) -> Option<Result<Vec<Value>, Status>> {
        let question = QUESTIONS.iter().find(|question| {
            let asked = question.request(&self.moment);
            question.method == method && asked.is_some_and(|asked| message::write(&asked).unwrap() == request)
        })?;
        Some(match self.moment.answers.get(question.name)? {
            Answer::Parts(parts) if question.parts == Parts::Services => Ok(vec![service_list(parts)]),
            Answer::Parts(parts) => Ok(parts.clone()),
            Answer::Refused(code, message) => Err(Status::new(*code, message)),
            Answer::None => Err(Status::unavailable("it gave no answer")),
        })
    }
}

fn service_list(parts: &[Value]) -> Value {
    let services = parts.chunk_by(|_, next| next.get("1").is_none()).map(|parts| {
        let mut service = parts[0].clone();
        service["3"] = json!({"1": parts[1..].iter().map(|event| event["3"]["1"].clone()).collect::<Value>()});
        service
    });
    json!({"1": {"2": services.collect::<Value>()}})
}
