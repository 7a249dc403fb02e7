//! A simulated Image Factory on loopback, for tests.
//!
//! It behaves as the real one is documented to: an id is a 404 until it is registered, a wrong extension fails
//! only the download, direct answers ignore `Range`, and checksums are a 402 outside the enterprise edition.
//! Its images have valid formats and hold no Talos. A simulated registry to push to shares its port.

mod assets;
mod registry;
mod routes;
mod server;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use talforge_config::{Factory, Schematic, SchematicId};

pub use self::assets::disk;
pub use self::server::Request;
use self::server::Server;

/// Something that goes wrong with one download.
#[derive(Clone, Debug)]
pub enum Fault {
    /// This status is sent in place of the asset.
    Status(u16),
    /// Nothing is sent for this long, as while the asset is built.
    Slow(Duration),
    /// The connection closes after half of the body.
    Cut,
    /// Half of the body is sent, and then nothing until the client leaves.
    Stall,
    /// Half of the body is sent as if it were all, with no `Content-Length`.
    CutWithoutLength,
    /// A bit of the body flips on the way.
    Flip,
}

/// The default is a factory that is open to all and serves its assets itself, over plain HTTP.
#[derive(Clone, Default)]
pub struct Behaviour {
    /// Downloads are redirected to an object store on another port, which serves ranges.
    pub redirects: bool,
    /// The enterprise edition: it adds this owner to schematics, which changes their ids, and serves checksums.
    pub owner: Option<String>,
    /// The `Authorization` header that every request must have.
    pub authorization: Option<String>,
    /// What `/versions` lists. The listings of any other release are a 404, unless this is empty.
    pub releases: Vec<&'static str>,
    /// For the factory and its object store alike.
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// It stops when it is dropped.
pub struct SimulatedFactory {
    state: Arc<Mutex<State>>,
    factory: Server,
    _object_store: Server,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    object_store: String,
    schematics: BTreeMap<SchematicId, Schematic>,
    files: BTreeMap<String, Arc<Vec<u8>>>,
    fetch_only: bool,
    registry: registry::Registry,
    faults: VecDeque<Fault>,
    requests: Vec<Request>,
}

impl SimulatedFactory {
    /// With the default [`Behaviour`].
    pub fn start() -> Self {
        Self::with(Behaviour::default())
    }

    /// It runs on threads of its own, and needs no async runtime.
    pub fn with(behaviour: Behaviour) -> Self {
        let tls = behaviour.tls.clone();
        let state = Arc::new(Mutex::new(State { behaviour, ..State::default() }));
        let serve = |route: fn(&mut State, &Request) -> server::Reply| {
            let state = state.clone();
            Server::start(tls.clone(), move |request| {
                let mut state = locked(&state);
                state.requests.push(request.clone());
                route(&mut state, request)
            })
        };
        let (factory, object_store) = (serve(State::factory), serve(State::object_store));
        locked(&state).object_store = object_store.url();
        Self { state, factory, _object_store: object_store }
    }

    /// Such as `http://127.0.0.1:41234`, with no slash at the end.
    pub fn url(&self) -> String {
        self.factory.url()
    }

    /// The same as a project's `factory` setting.
    pub fn address(&self) -> Factory {
        self.url().parse().expect("a loopback URL is a factory's address")
    }

    /// Serves `content` under a name such as `kernel-amd64`, for every schematic and release.
    pub fn serve(&self, name: &str, content: impl Into<Vec<u8>>) {
        locked(&self.state).files.insert(name.into(), Arc::new(content.into()));
    }

    /// What is served under a name.
    pub fn content(&self, name: &str) -> Option<Vec<u8>> {
        locked(&self.state).file(name).map(|content| content.to_vec())
    }

    /// From here on it treats every client as an enterprise factory treats a machine's token.
    pub fn allow_only_fetching(&self) {
        locked(&self.state).fetch_only = true;
    }

    /// Queues a fault. Each download takes one.
    pub fn fail(&self, fault: Fault) {
        locked(&self.state).faults.push_back(fault);
    }

    /// The ids that it has given out, sorted.
    pub fn registered(&self) -> Vec<SchematicId> {
        locked(&self.state).schematics.keys().cloned().collect()
    }

    /// All requests so far, the object store's included.
    pub fn requests(&self) -> Vec<Request> {
        locked(&self.state).requests.clone()
    }

    /// How often the factory was asked for an asset.
    pub fn downloads(&self) -> usize {
        let is_download =
            |request: &&Request| request.path.starts_with("/image/") && !request.path.ends_with(".sha256");
        self.requests().iter().filter(is_download).count()
    }
}

fn locked(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
