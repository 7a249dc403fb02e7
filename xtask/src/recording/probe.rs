//! Asks a node the questions, over plain gRPC, so that its answers do not pass through our client.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use reqwest::tls::TlsInfo;
use talforge_api::{Address, Code, MAINTENANCE_NAME};
use talforge_config::Secrets;
use talforge_secrets::pki::{Authority, Leaf};
use tonic::Status;

use super::message;
use super::questions::{Pace, QUESTIONS, Question};
use super::timeline::{Answer, Mode, Moment};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Without a leader, etcd takes some 7 s to say so.
const TIMEOUT: Duration = Duration::from_secs(12);

pub struct Probe {
    origin: String,
    identity: reqwest::Identity,
    http: reqwest::Client,
    /// Gives a look the answers to the questions that it leaves out.
    last: Moment,
}

impl Probe {
    pub fn new(address: &Address, secrets: &Secrets) -> Result<Self> {
        let admin = Authority::new(&secrets.os.crt, &secrets.os.key)?.issue(&Leaf::client("", &["os:admin"]))?;
        // Talos has a label of its own for an Ed25519 key.
        let key = STANDARD.encode(admin.key_der()?);
        let pem = format!("{}\n-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n", admin.certificate);
        let identity = reqwest::Identity::from_pem(pem.as_bytes())?;
        let host = address.host();
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let origin = format!("https://{host}:{}", address.port());
        Ok(Self { origin, http: connection(&identity)?, identity, last: Moment::default() })
    }

    /// Asks the questions up to this pace, and slower ones too if the answers have changed. The others keep their
    /// last answers.
    pub async fn look(&mut self, mut pace: Pace) -> Result<Moment> {
        let first = &QUESTIONS[0];
        let Ok((mode, status)) = self.ask(first, &self.last).await else {
            // A node that reboots closes nothing, so the connection may be dead.
            (self.http, self.last) = (connection(&self.identity)?, Moment::default());
            return Ok(Moment::default());
        };
        let mut moment = Moment { mode, ..self.last.clone() };
        moment.answers.insert(first.name, status);
        self.ask_each(Pace::Always, &mut moment).await;

        let outline = |moment: &Moment| (moment.mode, moment.stage(), moment.etcd_runs());
        if outline(&moment) != outline(&self.last) {
            pace = pace.max(Pace::Seldom);
        } else if moment != self.last {
            pace = pace.max(Pace::OnChange);
        }
        for slower in [Pace::OnChange, Pace::Often, Pace::Seldom, Pace::Examination] {
            if slower <= pace {
                self.ask_each(slower, &mut moment).await;
            }
        }
        self.last = moment.clone();
        Ok(moment)
    }

    async fn ask_each(&self, pace: Pace, moment: &mut Moment) {
        let answer = async |question: &Question| match self.ask(question, moment).await {
            // An answer in another mode is that of a node which has moved on since the first question.
            Ok((mode, answer)) if mode == moment.mode => (question.name, answer),
            _ => (question.name, Answer::None),
        };
        let due = QUESTIONS[1..].iter().filter(|question| question.pace == pace);
        let answers = futures::future::join_all(due.map(answer)).await;
        moment.answers.extend(answers);
    }

    async fn ask(&self, question: &Question, moment: &Moment) -> Result<(Mode, Answer)> {
        let body = frame(&message::write(&question.request(moment).context("there is nothing to ask")?)?);
        let request = self.http.post(format!("{}{}", self.origin, question.method)).body(body);
        let response = request.header("content-type", "application/grpc").header("te", "trailers").send().await?;

        let certificate = response.extensions().get().and_then(TlsInfo::peer_certificate).context("no certificate")?;
        // The name is plain text in the DER, so it needs no parser.
        let in_maintenance = String::from_utf8_lossy(certificate).contains(MAINTENANCE_NAME);
        let mode = if in_maintenance { Mode::Maintenance } else { Mode::Configured };

        let (head, body) = http::Response::from(response).into_parts();
        let body = body.collect().await?;
        let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers)).context("no status")?;
        if status.code() != Code::Ok {
            return Ok((mode, Answer::Refused(status.code(), status.message().to_owned())));
        }
        Ok((mode, Answer::Parts(question.parts_of(&unframe(&body.to_bytes())?)?)))
    }
}

/// Takes any certificate, since that of maintenance mode is self-signed. The probe sends nothing that is secret.
fn connection(identity: &reqwest::Identity) -> Result<reqwest::Client> {
    let tls = reqwest::Client::builder().identity(identity.clone()).tls_danger_accept_invalid_certs(true);
    Ok(tls
        .tls_info(true)
        .http2_prior_knowledge()
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        .build()?)
}

/// A message as gRPC sends it: not compressed, and after its length.
pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

pub fn unframe(mut body: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut messages = Vec::new();
    while let Some(([0, length @ ..], rest)) = body.split_first_chunk::<5>() {
        let (message, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).context("a cut message")?;
        messages.push(message.to_vec());
        body = rest;
    }
    ensure!(body.is_empty(), "a broken gRPC frame");
    Ok(messages)
}
