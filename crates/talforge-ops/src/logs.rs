//! Reading a node's logs, with secrets masked.

use std::io::{self, Write};

use talforge_api::{Client, LogSource};
use talforge_config::{Code, Config, Diagnostic, Redactor, Source};

use crate::session::UnknownNames;
use crate::{Error, Ops, Result, Scope, doctor};

/// Logs of Talos that belong to no service.
const OTHER_LOGS: [&str; 2] = ["controller-runtime", "dns-resolve-cache"];
/// A longer line is left out, since a cut could fall within a secret.
const LONGEST_LINE: usize = 1 << 20;

/// Which log, and how much of it.
pub struct LogRequest {
    /// `kernel`, a service, or a pod.
    pub name: String,
    /// Only this many of the last lines.
    pub tail: Option<u32>,
    /// Go on with new lines.
    pub follow: bool,
}

impl Ops {
    /// Gives `show` each line of a log of the one picked node. The lines may still have control characters.
    pub async fn logs(
        &self,
        scope: &Scope,
        request: &LogRequest,
        show: &mut (dyn FnMut(&str) -> io::Result<()> + Send),
    ) -> Result<()> {
        let session = self.open(scope, UnknownNames::AreMistakes).await?;
        session.logins.require("`logs`", &["os:reader", "os:operator"])?;
        let [node] = session.machines()?[..] else {
            return Err(Error::Usage("`logs` reads one node: pick it with `-n NAME`".to_owned()));
        };
        let client = session.cluster.client_of(&node.name).await.ok_or(talforge_rollout::Error::NoMachine)?;
        let source = find(&client, &request.name).await?;

        let configs = doctor::configs(&session.project, &[node]);
        let mut redactor = session.project.redactor();
        configs.values().chain(own_config(&client).await.as_ref()).for_each(|config| redactor.add_config(config));
        let mut lines = Lines { redactor, show, pending: Vec::new(), is_too_long: false, is_in_key: false };
        client.copy_log(&source, request.tail, request.follow, &mut lines).await?;
        if !lines.pending.is_empty() {
            lines.end_line().map_err(|error| Diagnostic::error(Code::FILE_WRITE, error.to_string()))?;
        }
        Ok(())
    }
}

/// It may have secrets that the project no longer has. Only an administrator may read it.
async fn own_config(client: &Client) -> Option<Config> {
    let (text, running) = (client.active_config().await.ok()??, client.version().await.ok()?);
    Config::load(&Source::secret("its config", text), &running.release).ok()
}

async fn find(client: &Client, name: &str) -> Result<LogSource> {
    if name == "kernel" {
        return Ok(LogSource::Kernel);
    }
    let mut services: Vec<String> = client.services().await?.into_iter().map(|service| service.id).collect();
    services.extend(OTHER_LOGS.map(str::to_owned));
    if services.iter().any(|service| service == name) {
        return Ok(LogSource::Service(name.to_owned()));
    }
    let containers = client.containers().await?;
    match pick(&containers, name) {
        Ok(id) => Ok(LogSource::Container(id.to_owned())),
        Err(matches) if matches.is_empty() => {
            let pods = containers.iter().filter_map(|(id, _)| id.split(':').next());
            let mut known: Vec<&str> =
                ["kernel"].into_iter().chain(services.iter().map(String::as_str)).chain(pods).collect();
            known.dedup();
            let error = Diagnostic::error(Code::BAD_VALUE, format!("the node has no log `{name}`"));
            Err(error.help(format!("it has {}", known.join(", "))).into())
        }
        Err(matches) => {
            let error = Diagnostic::error(Code::BAD_VALUE, format!("`{name}` fits several containers"));
            Err(error.help(format!("name one of {}", matches.join(", "))).into())
        }
    }
}

/// The container that a user means by its name, its pod's, or the start of that. Of several runs of it, the one that
/// still runs. Otherwise all that fit.
fn pick<'a>(containers: &'a [(String, bool)], name: &str) -> std::result::Result<&'a str, Vec<&'a str>> {
    // An id is `NAMESPACE/POD:CONTAINER:RUN`, or only `NAMESPACE/POD` for the pod's sandbox.
    let without_run = |id: &'a str| id.match_indices(':').nth(1).map_or(id, |(at, _)| &id[..at]);
    let fits = |id: &str| {
        let in_namespace = id.split_once('/').map_or(id, |(_, rest)| rest);
        id.contains(':')
            && (id.starts_with(name) || in_namespace.starts_with(name) || id.split(':').nth(1) == Some(name))
    };
    let fitting = || containers.iter().filter(|(id, _)| fits(id));
    let mut distinct: Vec<&str> = fitting().map(|(id, _)| without_run(id)).collect();
    distinct.sort_unstable();
    distinct.dedup();
    if distinct.len() > 1 {
        distinct.retain(|id| fitting().all(|(other, _)| without_run(other) != name) || *id == name);
    }
    let [only] = distinct[..] else { return Err(distinct) };
    let runs = fitting().filter(|(id, _)| without_run(id) == only);
    runs.max_by_key(|(_, is_running)| *is_running).map(|(id, _)| id.as_str()).ok_or_else(Vec::new)
}

/// Cuts a stream into lines, and masks each.
struct Lines<'a> {
    redactor: Redactor,
    show: &'a mut (dyn FnMut(&str) -> io::Result<()> + Send),
    pending: Vec<u8>,
    is_too_long: bool,
    /// Between the first and the last line of a private key, whose other lines show nothing of what they are.
    is_in_key: bool,
}

impl Lines<'_> {
    fn end_line(&mut self) -> io::Result<()> {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned();
        // Before the masking, since a colour in the middle of a secret would hide it from that.
        let line = talforge_api::without_colours(line.trim_end_matches('\r'));
        let was_in_key = self.is_in_key;
        if let Some((before, _)) = line.rsplit_once("PRIVATE KEY-----") {
            self.is_in_key = before.rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN"));
        }
        if std::mem::take(&mut self.is_too_long) {
            (self.show)("[a line of over 1 MiB is left out]")
        } else if was_in_key {
            // A key that is cut short must not hide the rest of the log.
            self.is_in_key &= line.rsplit(' ').next().is_some_and(|word| word.len() >= 64);
            (self.show)(Redactor::MASK)
        } else {
            (self.show)(&self.redactor.log(&line))
        }
    }
}

impl Write for Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.is_too_long |= self.pending.len() + piece.len() > LONGEST_LINE;
            if !self.is_too_long {
                self.pending.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
            }
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_however_the_stream_is_cut() {
        let body = "A".repeat(64);
        let log = format!(
            "pull with hunter2hunter2\nhunter2\x1b[31mhunter2\r\npassword=swordfish9\n-----BEGIN EC PRIVATE KEY-----\n{body}\nBBBB\n\
             -----END EC PRIVATE KEY-----\nafter\n{}\nlast\n",
            "x".repeat(LONGEST_LINE)
        );
        for size in [1, 7, log.len()] {
            let (mut redactor, mut shown) = (Redactor::default(), String::new());
            redactor.add("hunter2hunter2");
            let mut show = |line: &str| {
                shown += &format!("{line}\n");
                Ok(())
            };
            let mut lines =
                Lines { redactor, show: &mut show, pending: Vec::new(), is_too_long: false, is_in_key: false };
            log.as_bytes().chunks(size).for_each(|chunk| lines.write_all(chunk).unwrap());
            assert!(
                !["hunter2", "swordfish", "AAAA", "BBBB", "xxx"].iter().any(|secret| shown.contains(secret)),
                "{shown}"
            );
            assert!(
                shown.starts_with("pull with ") && shown.ends_with("after\n[a line of over 1 MiB is left out]\nlast\n"),
                "{shown}"
            );
        }
    }

    #[test]
    fn a_container_is_picked_only_if_no_other_fits() {
        let containers = [
            ("kube-system/kube-apiserver-cp-1", true),
            ("kube-system/kube-apiserver-cp-1:kube-apiserver:111", false),
            ("kube-system/kube-apiserver-cp-1:kube-apiserver:222", true),
            ("kube-system/kube-apiserver-cp-1:kube-apiserver:333", false),
            ("web/shop-7f:app:444", true),
            ("web/shop-7f:app-proxy:555", true),
        ]
        .map(|(id, is_running)| (id.to_owned(), is_running));
        assert_eq!(pick(&containers, "kube-apiserver"), Ok("kube-system/kube-apiserver-cp-1:kube-apiserver:222"));
        assert_eq!(pick(&containers, "web/shop-7f:app"), Ok("web/shop-7f:app:444"));
        assert_eq!(pick(&containers, "shop"), Err(vec!["web/shop-7f:app", "web/shop-7f:app-proxy"]));
        assert_eq!(pick(&containers, "other"), Err(vec![]));
    }
}
