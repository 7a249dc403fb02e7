//! HTTP with patience: private CAs, proxies, long waits and retries.

use std::error::Error as _;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;

use talforge_api::with_causes;

use crate::log::public_url;
use crate::{Error, Event, Options, Progress};

/// In seconds. A server's `Retry-After` is followed only this far, so that it cannot hold a run for hours.
const LONGEST_RETRY_AFTER: u64 = 60;
/// In bytes, for a reply that is read into memory. An asset goes to a file and has no limit.
const LARGEST_REPLY: usize = 8 << 20;

/// How long to wait for a server, and how often to try.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// The first one counts, so 1 means no retry.
    pub attempts: u32,
    /// The pause after the first failure. It doubles each time.
    pub pause: Duration,
    /// The wait for an asset's first byte. A factory builds for up to 20 minutes before it answers.
    pub build: Duration,
    /// The wait for anything else.
    pub silence: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        let (build, silence) = (Duration::from_secs(21 * 60), Duration::from_secs(120));
        Self { attempts: 5, pause: Duration::from_millis(500), build, silence }
    }
}

/// A way to prove who is asking. It has no `Debug`, so that it reaches no log.
#[derive(Clone)]
pub enum Credentials {
    /// Sent as HTTP basic authentication, or traded for a token where a registry asks for that.
    Basic {
        /// Percent-decoded, if it came from a URL.
        user: String,
        /// Empty if none was given.
        password: String,
    },
    /// A token that is sent as it is.
    Bearer(String),
}

impl Credentials {
    /// Reads `<prefix>_TOKEN`, or `<prefix>_USERNAME` and `<prefix>_PASSWORD`.
    pub fn from_env(prefix: &str) -> Option<Self> {
        let variable = |name| std::env::var(format!("{prefix}_{name}")).ok().filter(|value| !value.is_empty());
        let basic =
            || Some(Self::Basic { user: variable("USERNAME")?, password: variable("PASSWORD").unwrap_or_default() });
        variable("TOKEN").map(|token| Self::Bearer(token.trim().to_owned())).or_else(basic)
    }

    pub(crate) fn in_url(address: &talforge_config::Factory) -> Option<Self> {
        address.credentials().map(|(user, password)| Self::Basic { user: user.into(), password: password.into() })
    }

    pub(crate) fn sign(credentials: Option<&Self>, request: RequestBuilder) -> RequestBuilder {
        match credentials {
            Some(Self::Basic { user, password }) => request.basic_auth(user, Some(password)),
            Some(Self::Bearer(token)) => request.bearer_auth(token),
            None => request,
        }
    }
}

/// A failed attempt, and whether another could go better.
pub(crate) enum Failure {
    Passing { error: Error, retry_after: Option<Duration> },
    Final(Error),
}

impl Failure {
    pub fn interrupted(url: &str, reason: impl Into<String>) -> Self {
        Self::Passing { error: Error::Unreachable { url: url.into(), reason: reason.into() }, retry_after: None }
    }

    pub fn into_error(self) -> Error {
        let (Self::Passing { error, .. } | Self::Final(error)) = self;
        error
    }

    /// Why no response came, without the URL: that of a token service has a query, which is not for the log.
    fn reason(&self) -> String {
        let (Self::Passing { error, .. } | Self::Final(error)) = self;
        match error {
            Error::Unreachable { reason, .. } | Error::Untrusted { reason, .. } => reason.clone(),
            other => other.source().map_or_else(|| "the request failed".to_owned(), ToString::to_string),
        }
    }

    /// reqwest's own message is left out: after a redirect it holds a presigned URL.
    fn of_request(url: &str, error: &reqwest::Error) -> Self {
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let (url, reason) = (url.to_owned(), cause.map_or_else(|| "the request failed".into(), ToString::to_string));
        if talforge_api::certificate_error(error).is_some() {
            Self::Final(Error::Untrusted { url, reason })
        } else if error.is_redirect() || error.is_builder() {
            Self::Final(Error::unexpected(&url, reason))
        } else {
            Self::interrupted(&url, reason)
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Final(error.into())
    }
}

pub(crate) struct Http {
    pub client: Client,
    pub patience: Patience,
    pub progress: Progress,
}

impl Http {
    pub fn new(options: &Options, progress: Progress) -> Result<Self, Error> {
        let mut builder = Client::builder()
            .user_agent(concat!("talforge/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(30))
            .tcp_keepalive(Duration::from_secs(30))
            // A `Referer` would tell the next server of a redirect the URL before, which may be presigned.
            .referer(false)
            .redirect(redirect::Policy::custom(follow));
        if !options.use_proxy {
            builder = builder.no_proxy();
        }
        if let Some(path) = &options.ca_file {
            builder = builder.tls_certs_merge(certificates(path)?);
        }
        let client = builder.build().map_err(|error| Error::TlsSetup(error.source().unwrap_or(&error).to_string()))?;
        Ok(Self { client, patience: options.patience, progress })
    }

    /// Sends a request once, and gives the response whatever its status. Every request passes through here.
    ///
    /// Errors and the log name `url`, and not the request's own, which may be one that a server has signed for us.
    /// The logged time ends with the response's headers.
    pub async fn send(&self, url: &str, request: RequestBuilder, wait: Duration) -> Result<Response, Failure> {
        let (client, request) = request.build_split();
        let request = request.map_err(|error| Failure::of_request(url, &error))?;
        let (method, started) = (request.method().clone(), Instant::now());
        let response = within(wait, url, client.execute(request)).await;
        let result = match &response {
            Ok(response) => format!("status {}", response.status().as_u16()),
            Err(failure) => failure.reason(),
        };
        talforge_api::log_call!(public_url(url), method, result, started.elapsed());
        response
    }

    pub async fn chunk(&self, url: &str, response: &mut Response) -> Result<Option<bytes::Bytes>, Failure> {
        within(self.patience.silence, url, response.chunk()).await
    }

    /// Turns any status but success into a failure that quotes the server.
    pub async fn accept(&self, url: &str, mut response: Response) -> Result<Response, Failure> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(|seconds: u64| Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)));
        // A factory's own 500 means a bad request or a failed build; that of its object store passes.
        // An object store is known by the query that a presigned URL has and ours lacks.
        let redirected = response.url().query().is_some() && !url.contains('?');
        let passing = matches!(status.as_u16(), 408 | 429 | 502..=504) || (redirected && status.is_server_error());
        let body = self.chunk(url, &mut response).await.ok().flatten().unwrap_or_default();
        let error = Error::Refused { url: url.into(), status: status.as_u16(), detail: detail(status, &body) };
        Err(if passing { Failure::Passing { error, retry_after } } else { Failure::Final(error) })
    }

    /// The body of a short reply.
    pub async fn body(&self, url: &str, mut response: Response) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(url, &mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_REPLY {
                return Err(Failure::Final(Error::unexpected(url, "it is too long")));
            }
        }
        Ok(body)
    }

    /// Makes a request with a short reply, and repeats it while [`Retries`] allows. It must be safe to repeat.
    pub async fn call(&self, url: &str, request: impl Fn() -> RequestBuilder) -> Result<Vec<u8>, Error> {
        let mut retries = self.retries();
        loop {
            let attempt = async {
                let response = self.send(url, request(), self.patience.silence).await?;
                self.body(url, self.accept(url, response).await?).await
            };
            match attempt.await {
                Ok(body) => return Ok(body),
                Err(failure) => retries.after(failure).await?,
            }
        }
    }

    pub fn retries(&self) -> Retries<'_> {
        Retries { http: self, failed: 0 }
    }
}

/// Counts the failures of one request. A loop that gives each of them to [`Retries::after`] ends, since the count only
/// grows.
pub(crate) struct Retries<'a> {
    http: &'a Http,
    failed: u32,
}

impl Retries<'_> {
    /// Pauses before the next attempt, or gives up.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Error> {
        let Patience { attempts, pause, .. } = self.http.patience;
        self.failed += 1;
        match failure {
            Failure::Passing { error, retry_after } if self.failed < attempts => {
                let (error, next) = (with_causes(&error), self.failed + 1);
                (self.http.progress)(Event::Warning(format!("{error}; trying again ({next} of {attempts})")));
                tokio::time::sleep(retry_after.unwrap_or(pause * 2u32.saturating_pow(self.failed - 1))).await;
                Ok(())
            }
            failure => Err(failure.into_error()),
        }
    }
}

pub(crate) fn json<T: DeserializeOwned>(url: &str, body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::unexpected(url, error))
}

async fn within<T>(wait: Duration, url: &str, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(wait, work).await {
        Ok(result) => result.map_err(|error| Failure::of_request(url, &error)),
        Err(_) => Err(Failure::interrupted(url, format!("it sent nothing for {wait:?}"))),
    }
}

/// reqwest drops the credentials when a redirect leads to another host or port. A step down to plain HTTP is refused,
/// since whoever is on the way could then replace an image that no lock file pins yet.
fn follow(attempt: redirect::Attempt) -> redirect::Action {
    if attempt.previous().len() > 10 {
        attempt.error("it redirects without end")
    } else if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
        attempt.error("it redirects from HTTPS to plain HTTP")
    } else {
        attempt.follow()
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate>, Error> {
    match Certificate::from_pem_bundle(talforge_fs::read(path)?.text().as_bytes()) {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Error::unusable(path, "it holds no PEM certificate")),
    }
}

/// The status in words, and the first line of the body unless that is markup. The body is a stranger's text on its way
/// to a terminal, so it is cut short and loses its control characters.
fn detail(status: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let line = text.trim().lines().next().filter(|line| !line.starts_with('<')).unwrap_or_default();
    let line: String = line.chars().filter(|character| !character.is_control()).take(300).collect();
    let words = status.canonical_reason().unwrap_or_default();
    if line.is_empty() || line.eq_ignore_ascii_case(words) { format!(" {words}") } else { format!(" {words}: {line}") }
}
