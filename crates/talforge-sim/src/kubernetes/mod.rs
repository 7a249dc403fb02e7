//! The cluster's Kubernetes: a small API server, and the kubelets that report to it or to a real one.

mod eviction;
mod kinds;
mod kubelet;
mod link;
mod manifests;
mod objects;
mod patch;
mod pods;
#[cfg(feature = "real-kubernetes")]
mod real;
mod request;
mod rounds;
pub mod static_pods;
mod store;

use futures::FutureExt;
use http::Response;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use serde_json::Value;
use talforge_api::Code;
use talforge_secrets::pki::Identity;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub use self::kubelet::Registration;
pub use self::link::Link;
pub use self::manifests::Manifests;
#[cfg(feature = "real-kubernetes")]
pub use self::real::RealKubernetes;
use self::request::{Refusal, Request};
pub use self::rounds::Kubelets;
pub use self::store::Store;
use crate::listener::{self, Body, NoAnswer, Task};
use crate::world::{Shared, World};
use crate::{Call, tls};

/// As kube-apiserver's.
const LARGEST_BODY: usize = 3 << 20;

/// Serves for the API server of one machine, or else for any, as a load balancer does.
pub fn serve(shared: Shared, machine: Option<usize>, listener: TcpListener) -> Task {
    listener::accept(listener, Box::new(move |socket| connection(shared.clone(), machine, socket).boxed())).boxed()
}

fn api_of(world: &World, machine: Option<usize>) -> &watch::Sender<Option<Identity>> {
    machine.map_or(&world.api, |index| &world.nodes[index].api)
}

async fn connection(shared: Shared, machine: Option<usize>, socket: TcpStream) {
    let (mut api, latency) = {
        let world = shared.lock();
        (api_of(&world, machine).subscribe(), world.latency)
    };
    let ca = api.borrow_and_update().clone();
    let server = ca.zip(socket.local_addr().ok()).and_then(|(ca, local)| tls::kubernetes(&ca, local.ip()).ok());
    if let Some(server) = server {
        // The connection ends when its API server goes, as a real one would.
        let ends = async move { drop(api.changed().await) }.boxed();
        let answer = move |groups, request| answer(shared.clone(), machine, groups, request).boxed();
        listener::serve(socket, server, latency, ends, &answer).await;
    }
}

async fn answer(
    shared: Shared,
    machine: Option<usize>,
    groups: Option<Vec<String>>,
    request: http::Request<Incoming>,
) -> Result<Response<Body>, NoAnswer> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_BODY).collect().await.map(|body| body.to_bytes());
    let content_type = head.headers.get("content-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let request = match (body, &groups) {
        (Err(_), _) => Err(Refusal::new(413, "RequestEntityTooLarge", "the request is too large")),
        (_, None) => Err(Refusal::new(401, "Unauthorized", "Unauthorized")),
        (_, Some(groups)) if target != "/readyz" && !groups.iter().any(|group| group == "system:masters") => {
            Err(Refusal::new(403, "Forbidden", "the simulated API only serves the group system:masters"))
        }
        (Ok(body), _) => Request::from_http(head.method.as_str(), target, content_type, &body),
    };
    let latency = shared.lock().latency;
    listener::delay(latency).await;

    let (answered, (code, body)) = {
        let mut world = shared.lock();
        // The server may have gone during the delay.
        if api_of(&world, machine).borrow().is_none() {
            return Err(NoAnswer);
        }
        let changes = request.as_ref().is_ok_and(Request::changes);
        let (code, body) = request.map_or_else(Refusal::into_response, |request| request.answer(&mut world));
        let answered = world.journal.record(Call {
            node: "kubernetes".to_owned(),
            method: format!("{} {}", head.method, head.uri.path()),
            detail: code.to_string(),
            authenticated: groups.is_some(),
            proxy: None,
            changes,
            refusal: (code >= 400).then_some(Code::Unknown),
        });
        if changes {
            shared.settle(&mut world);
        }
        (answered, (code, body))
    };
    // See `Simulator::interrupt_after`.
    if !answered {
        std::future::pending::<()>().await;
    }
    let mut response = Response::builder().status(code);
    // The health checks answer in plain text.
    let text = match body {
        Value::String(text) => text,
        object => {
            response = response.header("content-type", "application/json");
            object.to_string()
        }
    };
    response.body(Full::from(text).boxed_unsync()).map_err(|_| NoAnswer)
}
