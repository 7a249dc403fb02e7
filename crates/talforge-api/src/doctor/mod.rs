//! Why a machine is not well, from one look over the Talos API. It needs no more than the role `os:reader`.
//!
//! [`Watch`](crate::Watch) knows the causes that can end a wait. The others here leave a machine running, or may pass.

mod evidence;
mod kubernetes;
mod system;

use std::time::SystemTime;

use talforge_config::blame::{Suspect, blame};
use talforge_config::{Code, Config, Diagnostic, Redactor, Severity};

use self::evidence::Evidence;
use crate::error::mentions;
use crate::log::last_words;
use crate::watch::controllers;
use crate::watch::trouble::{self, Source};
use crate::{Client, Result};

/// How much of a crashed program's log a finding shows.
const LAST_LINES: usize = 5;

/// A cause, and the parts of the config that may be behind it, the likeliest first.
#[derive(Clone, Debug)]
pub struct Finding {
    diagnostic: Diagnostic,
    suspects: Vec<Suspect>,
}

impl Finding {
    /// One that makes the machine unwell.
    pub fn error(code: Code, message: impl Into<String>, help: &str) -> Self {
        Self { diagnostic: Diagnostic::error(code, message).help(help), suspects: Vec::new() }
    }

    /// Makes it one that the machine bears for now.
    #[must_use]
    pub fn warning(mut self) -> Self {
        self.diagnostic.severity = Severity::Warning;
        self
    }

    /// Adds parts of the config to look in.
    #[must_use]
    pub fn suspecting(mut self, suspects: impl IntoIterator<Item = Suspect>) -> Self {
        self.suspects.extend(suspects);
        self
    }

    /// Adds the line that a program failed with, and those before it. What follows is only its farewell or its usage.
    fn ending_with(mut self, log: &[String]) -> Self {
        let Some(words) = last_words(&log.join("\n")) else { return self };
        let message = &mut self.diagnostic.message;
        // Talos quotes a piece of the log too, which may start in the middle of anything.
        message.truncate(message.find(" (last log").unwrap_or(message.len()));
        *message += &format!("; its log ends: {words}");
        let end = log.iter().rposition(|line| *line == words).unwrap_or(0);
        if end > 0 {
            self.diagnostic.evidence = log[(end + 1).saturating_sub(LAST_LINES)..=end].to_vec();
        }
        self
    }

    /// Names the network where that is why something else fails.
    fn at_its_root(mut self) -> Self {
        let message = &self.diagnostic.message;
        let (code, cause, help) = if mentions(message, &["network is unreachable"]) && !self.is(Code::NO_ROUTE) {
            self.suspects = vec![Suspect::Routes];
            (Code::NO_ROUTE, "it has no route", "give a link a route with a gateway, or DHCP")
        } else if !mentions(message, &["lookup ", "failed looking up"]) {
            return self;
        } else if mentions(message, &["no such host"]) {
            self.suspects.push(Suspect::Nameservers);
            (Code::NO_DNS, "its nameservers do not know a name", "check the name, and which nameservers it asks")
        } else {
            self.suspects = vec![Suspect::Nameservers];
            (Code::NO_DNS, "no nameserver answers", "give it nameservers that it can reach")
        };
        self.diagnostic.message = format!("{cause}, so {message}");
        self.diagnostic.code = Some(code);
        self.diagnostic.help = Some(help.to_owned());
        self
    }

    /// Whether it has this code.
    pub fn is(&self, code: Code) -> bool {
        self.diagnostic.is(code)
    }

    /// With the line at fault in `config`, the project's for the machine, and with the redactor's secrets masked.
    pub fn diagnostic(self, config: Option<&Config>, redactor: &Redactor) -> Diagnostic {
        let mut found = match config {
            Some(config) => blame(self.diagnostic, &self.suspects, config),
            None => self.diagnostic,
        };
        found.message = redactor.log(&found.message).into_owned();
        for line in &mut found.evidence {
            *line = redactor.log(line).into_owned();
        }
        found
    }
}

/// Gives nothing for a machine that is well. `now` tells a failure that goes on from one that has ended.
pub async fn examine(client: &Client, now: SystemTime) -> Result<Vec<Finding>> {
    let evidence = Evidence::read(client).await?;
    let mut found = Vec::new();
    // Volumes are judged with those that no boot waits for.
    for trouble in
        trouble::find(&evidence.sight, &evidence.log).into_iter().filter(|one| one.code != Code::VOLUME_FAILED)
    {
        let message = match &trouble.source {
            // A pod that is being replaced looks the same, so no crash is claimed.
            Source::Pod(pod) if pod.is_stale => format!("{} has exited", pod.state.component.name()),
            _ => trouble.message(),
        };
        let finding = Finding::error(trouble.code, message, help(trouble.code));
        let log = trouble.source.last_lines(client).await?;
        found.push(finding.suspecting(trouble.suspects).ending_with(&log));
    }
    found.extend(system::services(&evidence, client).await?);
    found.extend(system::volumes(&evidence));
    found.extend(system::diagnostics(&evidence));
    for controllers::Failure { trouble, .. } in controllers::failing(&evidence.controller_log, now) {
        found.push(Finding::error(trouble.code, trouble.message(), help(trouble.code)).suspecting(trouble.suspects));
    }
    found.extend(kubernetes::etcd(&evidence));
    found.extend(kubernetes::restarted_pods(&evidence, client, now).await?);
    // These follow from nearly any other cause.
    if found.iter().all(|finding| !finding.diagnostic.is_error()) {
        found.extend(kubernetes::node(&evidence, client).await?.or_else(|| system::unready(&evidence)));
    }
    Ok(found.into_iter().map(Finding::at_its_root).collect())
}

/// For the causes that a wait knows too.
fn help(code: Code) -> &'static str {
    match code {
        Code::CLOCK_UNSYNCED => {
            "name a time server that it can reach on UDP port 123; etcd and the kubelet wait for that"
        }
        Code::IMAGE_PULL => "check the image's name and tag, and the registry's mirrors and login",
        Code::NO_DISK => "`talforge discover` lists the disks of a machine in maintenance mode",
        Code::NODE_ADDRESS => {
            "its address has to be in the kubelet's `validSubnets`, and outside the pod and service subnets"
        }
        Code::EXTENSION_UNCONFIGURED => {
            "add an ExtensionServiceConfig of that name, or take the extension out of the schematic"
        }
        Code::NO_ROUTE => "a gateway has to be in a subnet of its link",
        Code::NODE_UPDATE_REFUSED => {
            "a worker may not change its taints or most `kubernetes.io` labels; set them with kubectl"
        }
        Code::ETCD_NOT_JOINED => "see that it reaches the other control planes on ports 2379 and 2380, then reboot it",
        _ => {
            "mend the setting and run `talforge apply`, with --no-lock if Kubernetes is down; `talforge logs` has more"
        }
    }
}
