//! Choosing among the addresses of the Kubernetes API, and moving on when the one in use stops answering.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use tokio::time::{Instant, sleep, timeout};

use super::request::Request;
use super::server::{Access, Failure, Server};
use super::{KubeError, Result};

/// How long a server may keep silent before the next is asked too. It is far below the duration of the Lease, which
/// must be renewed somewhere even while calls to a dead server wait out their timeout.
const HEAD_START: Duration = Duration::from_millis(500);

/// The server that answered, or each endpoint with why it did not.
type Choice = std::result::Result<Arc<Server>, Vec<(String, String)>>;

pub(super) struct Failover {
    state: Mutex<State>,
    /// The last choice and when it was made. Calls that are in doubt at the same time share one.
    choosing: tokio::sync::Mutex<Option<(Instant, Choice)>>,
}

struct State {
    access: Arc<Access>,
    /// In order of preference, and never empty.
    servers: Vec<Arc<Server>>,
    /// The last one that was chosen.
    chosen: Option<Arc<Server>>,
    /// It has failed a call since.
    in_doubt: bool,
}

impl State {
    fn in_use(&self) -> Arc<Server> {
        self.chosen.as_ref().unwrap_or(&self.servers[0]).clone()
    }

    fn find(&self, endpoint: &str) -> Option<Arc<Server>> {
        self.servers.iter().find(|server| server.endpoint == endpoint).cloned()
    }
}

impl Failover {
    pub(super) fn new(access: Access, endpoint: &str) -> Self {
        let servers = vec![Arc::new(access.server(endpoint))];
        let state = State { access: Arc::new(access), servers, chosen: None, in_doubt: false };
        Self { state: Mutex::new(state), choosing: tokio::sync::Mutex::default() }
    }

    pub(super) fn access(&self) -> Arc<Access> {
        self.state().access.clone()
    }

    /// Later calls go over new connections, since an open one keeps the certificate that it began with.
    pub(super) fn set_access(&self, access: Access) {
        let mut state = self.state();
        state.servers = state.servers.iter().map(|server| Arc::new(access.server(&server.endpoint))).collect();
        state.chosen = state.chosen.as_ref().and_then(|chosen| state.find(&chosen.endpoint));
        state.access = Arc::new(access);
    }

    pub(super) fn set_endpoints(&self, endpoints: Vec<String>) {
        let mut state = self.state();
        let mut servers: Vec<Arc<Server>> = Vec::new();
        for endpoint in endpoints {
            if !servers.iter().any(|server| server.endpoint == endpoint) {
                servers.push(state.find(&endpoint).unwrap_or_else(|| Arc::new(state.access.server(&endpoint))));
            }
        }
        if !servers.is_empty() {
            state.servers = servers;
            state.chosen = state.chosen.as_ref().and_then(|chosen| state.find(&chosen.endpoint));
        }
    }

    pub(super) fn endpoint(&self) -> String {
        self.state().in_use().endpoint.clone()
    }

    /// Gives the body of the answer. A change that may have been made is never sent again: its caller looks first.
    pub(super) async fn send(&self, request: &Request) -> Result<Bytes> {
        if !self.access().has_login {
            return Err(KubeError::NoLogin);
        }
        let is_read = request.method == Method::GET;
        let mut is_repeat = false;
        loop {
            let server = self.pick().await?;
            let answer = tokio::select! {
                biased;
                answer = server.call(request) => answer,
                // What cannot be asked again gets its whole timeout, since the server may only be slow.
                () = self.outrun(&server), if is_read && !is_repeat => {
                    Err(Failure::Unanswered("it has stopped answering".to_owned()))
                }
            };
            let failure = match answer {
                Ok(body) => return Ok(body),
                // A server that has just started forbids all but administrators, until it has read the RBAC rules.
                Err(Failure::Refused { code: 403, message }) if server.is_ready().await != Ok(true) => {
                    Failure::Refused { code: 503, message }
                }
                Err(failure @ Failure::Refused { code: ..500, .. }) => return Err(server.error(failure)),
                Err(failure) => failure,
            };
            // A server that has lost etcd still answers, with errors of its own.
            self.doubt(&server);
            let may_repeat = is_read || matches!(failure, Failure::Unsent(_));
            if is_repeat || !may_repeat || !self.has_choice() {
                return Err(server.error(failure));
            }
            is_repeat = true;
        }
    }

    async fn pick(&self) -> Result<Arc<Server>> {
        {
            let state = self.state();
            if state.servers.len() == 1 || state.chosen.is_some() && !state.in_doubt {
                return Ok(state.in_use());
            }
        }
        self.choose().await.map_err(all_silent)
    }

    /// Ends once another server has been chosen over this one. One that is merely busy with a long call stays.
    async fn outrun(&self, server: &Arc<Server>) {
        loop {
            sleep(self.head_start() * 2).await;
            if self.has_choice() && self.choose().await.is_ok_and(|chosen| !Arc::ptr_eq(&chosen, server)) {
                return;
            }
        }
    }

    async fn choose(&self) -> Choice {
        let asked = Instant::now();
        let mut last = self.choosing.lock().await;
        if let Some((_, choice)) = last.as_ref().filter(|(made, _)| *made > asked) {
            return choice.clone();
        }
        let choice = first_to_answer(&self.candidates(), self.head_start()).await;
        if let Ok(server) = &choice {
            let mut state = self.state();
            state.chosen = state.find(&server.endpoint);
            state.in_doubt = false;
        }
        *last = Some((Instant::now(), choice.clone()));
        choice
    }

    /// The one in use, and then the others in order of preference.
    pub(super) fn candidates(&self) -> Vec<Arc<Server>> {
        let state = self.state();
        let (mut servers, in_use) = (state.servers.clone(), state.in_use());
        servers.sort_by_key(|server| !Arc::ptr_eq(server, &in_use));
        servers
    }

    fn doubt(&self, server: &Arc<Server>) {
        let mut state = self.state();
        state.in_doubt |= Arc::ptr_eq(server, &state.in_use());
    }

    fn has_choice(&self) -> bool {
        self.state().servers.len() > 1
    }

    fn head_start(&self) -> Duration {
        HEAD_START.min(self.access().timeout / 8)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Asks each server once the one before has failed or used up its head start. The first that is ready wins. Failing
/// that, one that is not ready will do: it serves most calls long before all its checks pass.
async fn first_to_answer(servers: &[Arc<Server>], head_start: Duration) -> Choice {
    let mut unasked = servers.iter().enumerate();
    let mut asking = FuturesUnordered::new();
    let (mut unready, mut silent) = (Vec::new(), Vec::new());
    loop {
        if let Some((index, server)) = unasked.next() {
            asking.push(async move { (index, server.is_ready().await) });
        }
        match timeout(head_start, asking.next()).await {
            Ok(Some((index, Ok(true)))) => return Ok(servers[index].clone()),
            Ok(Some((index, Ok(false)))) => unready.push(index),
            Ok(Some((index, Err(reason)))) => silent.push((index, reason)),
            Err(_) if unready.is_empty() || unasked.len() > 0 => {}
            Err(_) | Ok(None) => break,
        }
    }
    if let Some(index) = unready.into_iter().min() {
        return Ok(servers[index].clone());
    }
    silent.sort();
    Err(silent.into_iter().map(|(index, reason)| (servers[index].endpoint.clone(), reason)).collect())
}

fn all_silent(reasons: Vec<(String, String)>) -> KubeError {
    let mut reasons = reasons.into_iter();
    let (endpoint, first) = reasons.next().unwrap_or_default();
    let reason = reasons.fold(first, |all, (endpoint, reason)| format!("{all}; nor at {endpoint}: {reason}"));
    KubeError::Silent { endpoint, reason }
}
