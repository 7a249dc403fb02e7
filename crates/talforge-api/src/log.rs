//! Reading a machine's logs, for the failures that Talos reports nowhere else.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{mentions, printable};

const PREFIX: &str = "[talos] ";

/// What a kubelet logs while the API server does not take it.
const NOT_TAKEN: [&str; 4] = [
    "Unable to register node",
    "cannot create certificate signing request",
    "Failed to ensure lease exists",
    "Error updating node status",
];

/// A kubelet repeats each complaint every few seconds, so an older one has ended.
const RECENT_LINES: usize = 20;

/// The lines that Talos and its installer have logged in this boot, oldest first.
#[derive(Clone, Default)]
pub(crate) struct TalosLog(Vec<String>);

/// A failed attempt to pull an image. Talos logs each cause only once, however often it tries again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PullFailure {
    pub image: String,
    pub cause: String,
}

impl TalosLog {
    /// Takes lines such as `user: warning: [2026-12-25T15:51:42Z]: [talos] text`.
    pub fn from_kernel(text: &str) -> Self {
        let from_programs = text.lines().filter(|line| line.starts_with("user:"));
        Self(from_programs.filter_map(|line| Some(line.split_once("]: ")?.1.to_owned())).collect())
    }

    /// Takes the log of the service `machined`, which in a container may put the time after the prefix.
    pub fn from_machined(text: &str) -> Self {
        Self(text.lines().filter(|line| line.starts_with(PREFIX)).map(str::to_owned).collect())
    }

    pub fn is_empty(&self) -> bool {
        !self.0.iter().any(|line| line.starts_with(PREFIX))
    }

    pub fn bootstrap_was_accepted(&self) -> bool {
        self.0.iter().any(|line| line.contains("service[etcd](Finished): Bootstrap requested"))
    }

    /// The revision of the last snapshot that etcd was restored from.
    pub fn restored_revision(&self) -> Option<u64> {
        let line = self.0.iter().rfind(|line| line.contains("recovering etcd from snapshot: "))?;
        line.split_once(", revision ")?.1.split(',').next()?.parse().ok()
    }

    /// What failed under an earlier config may be mended in the present one.
    fn under_present_config(&self) -> &[String] {
        let applied = self.0.iter().rposition(|line| line.contains("apply config request"));
        &self.0[applied.unwrap_or(0)..]
    }

    /// Every failure to pull this image.
    pub fn pull_failures(&self, image: &str) -> Vec<PullFailure> {
        self.0.iter().filter_map(|line| PullFailure::read(line)).filter(|failure| failure.is_of(image)).collect()
    }

    /// The last failure to pull `image`, or any image, unless a line shows that the pull has worked since: a report
    /// of progress, or `next_step`.
    pub fn failing_pull(&self, image: Option<&str>, next_step: Option<&str>) -> Option<PullFailure> {
        let mut failing: Option<PullFailure> = None;
        for line in self.under_present_config() {
            if let Some(failure) = PullFailure::read(line) {
                if image.is_none_or(|image| failure.is_of(image)) {
                    failing = Some(failure);
                }
            } else if let Some(failure) = &failing {
                let progress = line.contains(&failure.image) && mentions(line, &[": downloading ", ": extracting"]);
                if progress || next_step.is_some_and(|step| line.contains(step)) {
                    failing = None;
                }
            }
        }
        failing
    }

    /// Why an unattended install has failed twice under the present config. Its status shows a failure only for an
    /// instant, and then Talos starts over.
    pub fn failing_install(&self) -> Option<String> {
        let is_start =
            |line: &String| line.contains("installing Talos") && line.contains("UnattendedInstallController");
        let attempts: Vec<_> = self.under_present_config().split(is_start).skip(1).collect();
        let [.., _, last_failed, _under_way] = attempts.as_slice() else { return None };
        let newest_first = || last_failed.iter().rev();
        let installer = newest_first().find(|line| !line.starts_with(PREFIX)).map(|line| printable(line));
        let pull = || newest_first().find_map(|line| PullFailure::read(line)).map(|failure| failure.cause);
        Some(installer.or_else(pull).unwrap_or_else(|| "Talos keeps starting it over".to_owned()))
    }

    /// The last failure to reach a time server.
    pub fn time_error(&self) -> Option<String> {
        let is_failure = |line: &&String| mentions(line, &["time query error", "failed looking up"]);
        let line = self.under_present_config().iter().rfind(is_failure)?;
        let fields = line.find('{').and_then(|start| serde_json::from_str::<serde_json::Value>(&line[start..]).ok());
        let fields = fields.unwrap_or_default();
        Some(printable(&match (fields["server"].as_str(), fields["error"].as_str()) {
            (Some(server), Some(error)) => format!("{server}: {error}"),
            (None, Some(error)) => error.to_owned(),
            _ => line.trim_start_matches(PREFIX).to_owned(),
        }))
    }

    /// What etcd, which waits to join, last met.
    pub fn failing_join(&self) -> Option<String> {
        let at = self.0.iter().position(|line| line.contains("etcd is waiting to join"))?;
        let errors = self.0[at..].iter().filter(|line| PullFailure::read(line).is_none());
        let last = errors.filter_map(|line| line.split_once("retrying error: ")).next_back();
        Some(last.map_or_else(
            || "it waits to be bootstrapped, or to find the others".to_owned(),
            |(_, error)| printable(error),
        ))
    }

    /// Whether Talos has at some time found no address for the kubelet.
    pub fn has_missed_node_address(&self) -> bool {
        self.0.iter().any(|line| line.contains("no suitable node IP found"))
    }

    /// The task that the boot has stopped at, such as the writing of `machine.files`, with its error.
    pub fn paused_boot(&self) -> Option<String> {
        let at = self.0.iter().rposition(|line| line.contains(" failed, rebooting in "))?;
        let task = self.0[at].split(" failed, rebooting in ").next()?.rsplit(' ').next()?;
        // A list of errors has a heading.
        let error = self.0[at + 1..].iter().take_while(|line| !line.starts_with(PREFIX)).take(3);
        Some(printable(&format!("{task} failed: {}", error.cloned().collect::<Vec<_>>().join(" "))))
    }
}

impl PullFailure {
    fn read(line: &str) -> Option<Self> {
        let (_, cause) = line.split_once("retrying error: ")?;
        let (image, _) = cause.strip_prefix("failed to pull image \"")?.split_once('"')?;
        Some(Self { image: image.to_owned(), cause: printable(cause) })
    }

    /// Talos logs a reference in full, with the default registry and tag, and without a tag beside a digest.
    fn is_of(&self, image: &str) -> bool {
        match image.split_once('@') {
            Some((_, digest)) => self.image.ends_with(digest),
            None => [image.to_owned(), format!("{image}:latest")]
                .iter()
                .any(|written| self.image == *written || self.image.ends_with(&format!("/{written}"))),
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.ends_with("not found")
    }

    pub fn is_final(&self) -> bool {
        is_final_pull_error(&self.cause)
    }

    pub fn is_unreachable(&self) -> bool {
        mentions(&self.cause, &["dial tcp", "no such host", "proxyconnect"])
    }
}

/// Whether the registry has answered, and will answer the same until it or the config is changed.
pub(crate) fn is_final_pull_error(cause: &str) -> bool {
    const ANSWERS: [&str; 9] = [
        ": not found",
        "401 Unauthorized",
        "403 Forbidden",
        "pull access denied",
        "authorization failed",
        "no match for platform",
        "invalid reference format",
        "certificate signed by unknown authority",
        "server gave HTTP response to HTTPS client",
    ];
    mentions(cause, &ANSWERS)
}

/// The last line of a program's log that reports a failure, or else its very last.
pub(crate) fn last_words(log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().map(without_cri_prefix).filter(|line| !line.trim().is_empty()).collect();
    let is_failure =
        |line: &&&str| mentions(&line.to_lowercase(), &["error", "fatal", "panic", "failed", "invalid", "not defined"]);
    lines.iter().rfind(is_failure).or(lines.last()).map(|line| printable(line))
}

/// The last of a kubelet's lines that has one of the phrases, unless that complaint has ended.
pub(crate) fn recent_complaint<'a>(kubelet_log: &'a [String], phrases: &[&str]) -> Option<&'a String> {
    kubelet_log.iter().rev().take(RECENT_LINES).find(|line| mentions(line, phrases))
}

/// Why the API server does not take a kubelet, while it does not.
pub(crate) fn failing_registration(kubelet_log: &[String]) -> Option<String> {
    recent_complaint(kubelet_log, &NOT_TAKEN).map(|line| without_preamble(line))
}

/// Talos has the kubelet log in JSON.
fn without_preamble(line: &str) -> String {
    let fields: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    match (fields["msg"].as_str(), fields["err"].as_str()) {
        (Some(message), Some(error)) => printable(&format!("{message}: {error}")),
        _ => line.to_owned(),
    }
}

/// Talos and many programs colour their logs.
pub fn without_colours(line: &str) -> Cow<'_, str> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("the pattern is valid"));
    COLOUR.replace_all(line, "")
}

/// The container runtime writes `TIME stderr F TEXT`.
pub(crate) fn without_cri_prefix(line: &str) -> &str {
    match *line.splitn(4, ' ').collect::<Vec<_>>() {
        [_, "stdout" | "stderr", "F" | "P", text] => text,
        [_, "stdout" | "stderr", "F" | "P"] => "",
        _ => line,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub const APPLY: &str = "[talos] apply config request: mode auto(no_reboot)";
    pub const ATTEMPT: &str = r#"[talos] installing Talos {"controller": "runtime.UnattendedInstallController"}"#;

    pub fn log(lines: &[&str]) -> TalosLog {
        let lines = lines.iter().map(|line| format!("user: warning: [2026-12-25T15:51:42.1Z]: {line}\n"));
        TalosLog::from_kernel(&lines.collect::<String>())
    }

    pub fn failed_pull(image: &str, cause: &str) -> String {
        format!(
            "[talos] retrying error: failed to pull image {image:?}: failed to resolve reference {image:?}: {cause}"
        )
    }

    #[test]
    fn only_an_accepted_bootstrap_counts() {
        let received = "[talos] bootstrap request received";
        assert!(!log(&[received]).bootstrap_was_accepted());
        assert!(log(&[received, "[talos] service[etcd](Finished): Bootstrap requested"]).bootstrap_was_accepted());
        assert!(TalosLog::from_kernel("kern:    info: [2026-12-25T15:51:42Z]: Linux version 6.18\n").is_empty());
    }

    #[test]
    fn a_failed_pull_is_over_after_progress_or_a_new_config() {
        let image = "registry.k8s.io/etcd:3.7.1";
        let failed = failed_pull(image, "registry.k8s.io/etcd:3.7.1: not found");
        let is_failing = |next: &str| log(&[APPLY, &failed, next]).failing_pull(Some(image), Some("to join")).is_some();
        assert!(is_failing("[talos] pulling image registry.k8s.io/etcd:3.7.1: starting..."));
        assert!(is_failing("[talos] pulling image ghcr.io/siderolabs/kubelet:v1.34.3: extracting..."));
        assert!(!is_failing("[talos] pulling image registry.k8s.io/etcd:3.7.1: extracting..."));
        assert!(!is_failing("[talos] etcd is waiting to join the cluster"));
        assert!(!is_failing(APPLY));
        assert_eq!(log(&[&failed]).failing_pull(Some("registry.k8s.io/etcd:3.7"), None), None);
    }

    #[test]
    fn an_image_is_known_in_every_spelling() {
        let is_of = |logged: &str, image| log(&[&failed_pull(logged, "")]).pull_failures(image).len() == 1;
        assert!(is_of("docker.io/me/installer:v1", "me/installer:v1"));
        assert!(is_of("ghcr.io/me/installer:latest", "ghcr.io/me/installer"));
        assert!(is_of("ghcr.io/me/installer@sha256:ab", "ghcr.io/me/installer:v1@sha256:ab"));
        assert!(!is_of("docker.io/some/installer:v1", "me/installer:v1"));
    }

    #[test]
    fn only_a_registrys_refusal_is_final() {
        for (cause, is_final, is_unreachable) in [
            ("10.5.0.1:5000/missing:v1: not found", true, false),
            ("failed to authorize: failed to fetch anonymous token: unexpected status: 403 Forbidden", true, false),
            ("pull access denied, repository does not exist or may require authorization", true, false),
            ("unexpected status from HEAD request: 503 Service Unavailable", false, false),
            ("unexpected status from HEAD request: 429 Too Many Requests", false, false),
            ("failed to do request: dial tcp: lookup ghcr.io on 127.0.0.53:53: no such host", false, true),
            ("context canceled", false, false),
        ] {
            let failure = PullFailure::read(&failed_pull("image", cause)).unwrap();
            assert_eq!((failure.is_final(), failure.is_unreachable()), (is_final, is_unreachable), "{cause}");
        }
    }

    #[test]
    fn an_install_fails_once_it_has_started_over_twice_under_one_config() {
        let words = "failed to create partitions: disk is too small";
        assert_eq!(log(&[APPLY, ATTEMPT, words, ATTEMPT]).failing_install(), None);
        assert_eq!(log(&[APPLY, ATTEMPT, words, ATTEMPT, words, ATTEMPT]).failing_install().unwrap(), words);
        assert_eq!(log(&[APPLY, ATTEMPT, words, ATTEMPT, APPLY, words, ATTEMPT]).failing_install(), None);
    }

    #[test]
    fn a_program_ends_on_its_last_error() {
        let log = "2026-12-25T16:20:40.1Z stderr F I1225 options.go:263] external host was not specified\n\
                   2026-12-25T16:20:41.1Z stderr F Error: unknown flag: --bogus\n\
                   2026-12-25T16:20:41.2Z stderr F \n";
        assert_eq!(last_words(log).unwrap(), "Error: unknown flag: --bogus");
        assert_eq!(last_words("one\ntwo\n").unwrap(), "two");
        assert_eq!(last_words(""), None);
    }
}
