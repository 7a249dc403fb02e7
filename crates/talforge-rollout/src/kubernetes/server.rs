//! One address of the Kubernetes API, and a verified connection to it.

use std::error::Error;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use serde_json::Value;
use talforge_config::KeyPair;
use talforge_secrets::pki::{self, Authority, Leaf};
use talforge_secrets::{KubeLogin, Kubeconfig};
use tokio::time::Instant;

use super::request::Request;
use super::{KubeError, items, text};

/// Long enough for any rollout, and never written anywhere.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Every API server's certificate has this name, whichever addresses it lacks.
const SERVICE_NAME: &str = "kubernetes";

type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;
type AnyError = Box<dyn Error + Send + Sync>;

/// What it takes to call any API server of one cluster.
pub(super) struct Access {
    tls: ClientConfig,
    service_name: ServerName<'static>,
    token: Option<HeaderValue>,
    pub has_login: bool,
    pub timeout: Duration,
}

/// Both clients trust only the cluster's CA. The endpoint's own name is tried first, since a proxy may route by it.
pub(super) struct Server {
    pub endpoint: String,
    by_own_name: Client,
    by_service_name: Client,
    lacks_own_name: AtomicBool,
    has_other_ca: AtomicBool,
    token: Option<HeaderValue>,
    timeout: Duration,
}

/// Why a call gave no result.
pub(super) enum Failure {
    /// No server has seen the request.
    Unsent(String),
    /// The server may have acted on it.
    Unanswered(String),
    Refused {
        code: u16,
        message: String,
    },
}

impl Access {
    /// It trusts servers with a certificate of any of `cas`.
    pub(super) fn admin(ca: &KeyPair, cas: &str, timeout: Duration) -> Result<Self, AnyError> {
        let leaf = Leaf::client("talforge", &[Kubeconfig::ADMINS]).lifetime(CERTIFICATE_LIFETIME);
        let identity = Some(Authority::new(&ca.crt, &ca.key)?.issue(&leaf)?);
        let login = KubeLogin { server: String::new(), server_name: None, ca: cas.to_owned(), identity, token: None };
        Self::new(Some(&login), timeout)
    }

    pub(super) fn new(login: Option<&KubeLogin>, timeout: Duration) -> Result<Self, AnyError> {
        let mut roots = RootCertStore::empty();
        for certificate in login.map(|login| pki::certificates_der(&login.ca)).transpose()?.unwrap_or_default() {
            roots.add(certificate.into())?;
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let tls = match login.and_then(|login| login.identity.as_ref()) {
            Some(identity) => {
                let chain = pki::certificates_der(&identity.certificate)?.into_iter().map(CertificateDer::from);
                tls.with_client_auth_cert(chain.collect(), PrivateKeyDer::try_from(identity.key_der()?)?)?
            }
            None => tls.with_no_client_auth(),
        };
        let token = login.and_then(|login| login.token.as_ref()).map(|token| format!("Bearer {token}"));
        let token = token.map(HeaderValue::try_from).transpose().map_err(|_| "the token is not one line of text")?;
        let name = login.and_then(|login| login.server_name.as_deref()).unwrap_or(SERVICE_NAME);
        Ok(Self { tls, service_name: name.to_owned().try_into()?, token, has_login: login.is_some(), timeout })
    }

    /// Dials nothing. An endpoint that cannot be used fails each call, and so spoils no other.
    pub(super) fn server(&self, endpoint: &str) -> Server {
        let connector = || HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_only();
        let renamed = connector().with_server_name_resolver(FixedServerNameResolver::new(self.service_name.clone()));
        // HTTP/1 gives each call a connection to itself, so one that has died unnoticed holds up no other call.
        let clients = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        Server {
            endpoint: endpoint.to_owned(),
            by_own_name: clients.build(connector().enable_http1().build()),
            by_service_name: clients.build(renamed.enable_http1().build()),
            lacks_own_name: AtomicBool::new(false),
            has_other_ca: AtomicBool::new(false),
            token: self.token.clone(),
            timeout: self.timeout,
        }
    }
}

impl Server {
    /// Gives the body of the answer.
    pub(super) async fn call(&self, request: &Request) -> Result<Bytes, Failure> {
        let started = Instant::now();
        let answer = match tokio::time::timeout(self.timeout, self.exchange(request)).await {
            Ok(answer) => answer,
            Err(_) => Err(Failure::Unanswered("timed out".to_owned())),
        };
        // Of a refusal only the status is logged: its text may quote the object, which may be a Secret.
        let result = match &answer {
            Ok(_) => "ok".to_owned(),
            Err(Failure::Refused { code, .. }) => format!("status {code}"),
            Err(Failure::Unsent(reason) | Failure::Unanswered(reason)) => reason.clone(),
        };
        let call = format!("{} {}", request.method, request.path);
        talforge_api::log_call!(self.endpoint, call, result, started.elapsed());
        answer
    }

    async fn exchange(&self, request: &Request) -> Result<Bytes, Failure> {
        let mut request = match request.to_http(&self.endpoint) {
            Ok(request) if request.uri().scheme_str() == Some("https") => request,
            _ => return Err(Failure::Unsent("that is not an https URL".to_owned())),
        };
        request.headers_mut().extend(self.token.clone().map(|token| (AUTHORIZATION, token)));
        let response = self.send(request).await;
        self.has_other_ca.store(response.as_ref().is_err_and(|error| is_other_ca(error)), Ordering::Relaxed);
        let response = response.map_err(|error| Failure::of_transport(&error))?;
        let status = response.status();
        let body = response.into_body().collect().await.map_err(|error| Failure::of_transport(&error))?.to_bytes();
        if status.is_client_error() || status.is_server_error() {
            return Err(Failure::Refused { code: status.as_u16(), message: explanation(&body) });
        }
        Ok(body)
    }

    async fn send(
        &self,
        request: http::Request<Full<Bytes>>,
    ) -> Result<http::Response<hyper::body::Incoming>, hyper_util::client::legacy::Error> {
        if !self.lacks_own_name.load(Ordering::Relaxed) {
            match self.by_own_name.request(request.clone()).await {
                // The handshake failed, so the request has not left.
                Err(error) if is_wrong_name(&error) => self.lacks_own_name.store(true, Ordering::Relaxed),
                answer => return answer,
            }
        }
        self.by_service_name.request(request).await
    }

    /// Fails, with the reason, if it does not answer at all.
    pub(super) async fn is_ready(&self) -> Result<bool, String> {
        match self.call(&Request::read("/readyz")).await {
            Ok(_) => Ok(true),
            Err(Failure::Refused { .. }) => Ok(false),
            Err(Failure::Unsent(reason) | Failure::Unanswered(reason)) => Err(reason),
        }
    }

    pub(super) fn has_other_ca(&self) -> bool {
        self.has_other_ca.load(Ordering::Relaxed)
    }

    pub(super) fn error(&self, failure: Failure) -> KubeError {
        match failure {
            Failure::Refused { code, message } => KubeError::Refused { code, message },
            Failure::Unsent(reason) | Failure::Unanswered(reason) => {
                KubeError::Silent { endpoint: self.endpoint.clone(), reason }
            }
        }
    }
}

impl Failure {
    fn of_transport(mut error: &(dyn Error + 'static)) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        // Any other error may also end a connection that has carried the request.
        match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::ConnectionRefused) => Self::Unsent(error.to_string()),
            _ => Self::Unanswered(error.to_string()),
        }
    }
}

/// The message of a Status with its causes, such as the budget that blocks an eviction. A proxy sends plain text.
fn explanation(body: &[u8]) -> String {
    let Ok(status) = serde_json::from_slice::<Value>(body) else {
        return String::from_utf8_lossy(body).trim().to_owned();
    };
    let mut message = text(&status, "/message").to_owned();
    for cause in items(&status, "/details/causes").iter().map(|cause| text(cause, "/message")) {
        if !message.contains(cause) {
            message = format!("{message} {cause}");
        }
    }
    message
}

fn is_wrong_name(error: &(dyn Error + 'static)) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(talforge_api::certificate_error(error), Some(NotValidForName | NotValidForNameContext { .. }))
}

fn is_other_ca(error: &(dyn Error + 'static)) -> bool {
    use CertificateError::{BadSignature, UnknownIssuer};
    matches!(talforge_api::certificate_error(error), Some(UnknownIssuer | BadSignature))
}
