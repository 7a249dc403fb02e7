//! One address of the Kubernetes API, and a verified connection to it.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::uri::Scheme;
use talforge_config::Secrets;
use talforge_secrets::pki::{self, Authority, Identity, Leaf};

use super::{KubeError, Result, unusable};

/// Long enough for any rollout, and never written anywhere.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Every API server's certificate has this name, whichever addresses it lacks.
const SERVICE_NAME: &str = "kubernetes";

pub(super) type HttpRequest = http::Request<Vec<u8>>;

/// What it takes to call any API server of one cluster as its administrator.
pub(super) struct Access {
    roots: Vec<Vec<u8>>,
    admin: Identity,
    pub timeout: Duration,
}

pub(super) struct Server {
    pub endpoint: String,
    clients: std::result::Result<Clients, String>,
    timeout: Duration,
}

/// Both trust only the cluster's CA. The endpoint's own name is tried first, since a proxy may route by it.
struct Clients {
    by_own_name: kube::Client,
    by_service_name: kube::Client,
    lacks_own_name: AtomicBool,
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
    pub(super) fn new(secrets: &Secrets, timeout: Duration) -> Result<Self> {
        let ca = &secrets.kubernetes;
        let leaf = Leaf::client("talforge", &["system:masters"]).lifetime(CERTIFICATE_LIFETIME);
        let admin = Authority::new(&ca.crt, &ca.key).and_then(|ca| ca.issue(&leaf)).map_err(unusable)?;
        Ok(Self { roots: pki::certificates_der(&ca.crt).map_err(unusable)?, admin, timeout })
    }

    /// Dials nothing. An endpoint that cannot be used fails each call, and so spoils no other.
    pub(super) fn server(&self, endpoint: &str) -> Server {
        Server { endpoint: endpoint.to_owned(), clients: self.clients(endpoint), timeout: self.timeout }
    }

    fn clients(&self, endpoint: &str) -> std::result::Result<Clients, String> {
        let url = endpoint.parse::<http::Uri>().ok().filter(|url| url.scheme() == Some(&Scheme::HTTPS));
        let mut config = kube::Config::new(url.ok_or("that is not an https URL")?);
        config.root_cert = Some(self.roots.clone());
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&self.admin.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&self.admin.key).into());
        // A refused eviction is a 429, and has to reach the drain at once.
        config.default_retry = false;
        let by_own_name = kube::Client::try_from(config.clone()).map_err(|error| error.to_string())?;
        config.tls_server_name = Some(SERVICE_NAME.to_owned());
        let by_service_name = kube::Client::try_from(config).map_err(|error| error.to_string())?;
        Ok(Clients { by_own_name, by_service_name, lacks_own_name: AtomicBool::new(false) })
    }
}

impl Server {
    /// Gives the body of the answer.
    pub(super) async fn call(&self, request: &HttpRequest) -> std::result::Result<String, Failure> {
        let clients = self.clients.as_ref().map_err(|reason| Failure::Unsent(reason.clone()))?;
        match tokio::time::timeout(self.timeout, clients.call(request)).await {
            Ok(answer) => answer.map_err(Failure::from),
            Err(_) => Err(Failure::Unanswered("timed out".to_owned())),
        }
    }

    /// Fails, with the reason, if it does not answer at all.
    pub(super) async fn is_ready(&self) -> std::result::Result<bool, String> {
        let mut request = HttpRequest::default();
        *request.uri_mut() = http::Uri::from_static("/readyz");
        match self.call(&request).await {
            Ok(_) => Ok(true),
            Err(Failure::Refused { .. }) => Ok(false),
            Err(Failure::Unsent(reason) | Failure::Unanswered(reason)) => Err(reason),
        }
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

impl Clients {
    async fn call(&self, request: &HttpRequest) -> kube::Result<String> {
        if !self.lacks_own_name.load(Ordering::Relaxed) {
            match self.by_own_name.request_text(request.clone()).await {
                // The handshake failed, so the request has not left.
                Err(error) if is_wrong_name(&error) => self.lacks_own_name.store(true, Ordering::Relaxed),
                answer => return answer,
            }
        }
        self.by_service_name.request_text(request.clone()).await
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = &error {
            let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &cause.message);
            let causes = causes.filter(|cause| !status.message.contains(*cause));
            let message = causes.fold(status.message.clone(), |message, cause| format!("{message} {cause}"));
            return Self::Refused { code: status.code, message };
        }
        let cause = root_cause(&error);
        // Any other error may also end a connection that has carried the request.
        match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::ConnectionRefused) => Self::Unsent(cause.to_string()),
            _ => Self::Unanswered(cause.to_string()),
        }
    }
}

/// The TLS library's error arrives wrapped in I/O errors, which pass on only its text.
fn is_wrong_name(error: &kube::Error) -> bool {
    !matches!(error, kube::Error::Api(_)) && root_cause(error).to_string().contains("certificate not valid for name")
}

fn root_cause<'a>(mut error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
