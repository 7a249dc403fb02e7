//! One machine on the network, and the steps that take it from maintenance mode to Ready.

use std::fmt;
use std::time::Duration;

use talforge_api::{Address, Client, Credentials, InvalidInput, machine};
use talforge_config::{Code, Redactor};

use crate::{BlockingTarget, Error, ErrorKind, MachineConfig, Secrets};

/// A machine to reach over the Talos API. Needs the feature `apply`, and a tokio runtime unless it is
/// [made blocking](Self::blocking).
///
/// Each step waits for the machine, and can be run again after a failure or a crash. An error's [kind](Error::kind)
/// says whether that is worth it. A failed certificate check is never followed by an unauthenticated call.
///
/// ```no_run
/// # async fn run(config: talforge::MachineConfig, secrets: talforge::Secrets) -> Result<(), talforge::Error> {
/// let target = talforge::Target::new("10.0.0.11", &secrets)?.mac("52:54:00:00:00:11");
/// target.apply(&config).await?;
/// target.bootstrap(&[]).await?;
/// target.wait_ready().await
/// # }
/// ```
#[derive(Clone)]
pub struct Target {
    machine: machine::Driver,
    /// Talos and its logs may quote the value that they object to.
    redactor: Redactor,
}

impl Target {
    /// `address` is a host, or a host and a port.
    pub fn new(address: &str, secrets: &Secrets) -> Result<Self, Error> {
        let machine = machine::Driver::new(parse(address)?, Credentials::admin(&secrets.0).map_err(invalid)?);
        Ok(Self { machine, redactor: secrets.redactor() })
    }

    /// Where the machine answers until it has its config, if that gives it another address.
    pub fn maintenance_address(mut self, address: &str) -> Result<Self, Error> {
        self.machine.maintenance_address = Some(parse(address)?);
        Ok(self)
    }

    /// The fingerprint on the machine's console. Without it, nothing authenticates a machine in maintenance mode.
    pub fn fingerprint(mut self, fingerprint: &str) -> Result<Self, Error> {
        self.machine.fingerprint = Some(fingerprint.parse().map_err(invalid)?);
        Ok(self)
    }

    /// Sends the config only to a machine with this hardware address.
    #[must_use]
    pub fn mac(mut self, mac: impl Into<String>) -> Self {
        self.machine.mac = Some(mac.into());
        self
    }

    /// Sends the config only to a machine with this SMBIOS UUID.
    #[must_use]
    pub fn uuid(mut self, uuid: impl Into<String>) -> Self {
        self.machine.uuid = Some(uuid.into());
        self
    }

    /// How long each step waits. The default is 15 minutes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.machine.timeout = timeout;
        self
    }

    /// The same steps, for a program that is not async.
    pub fn blocking(self) -> BlockingTarget {
        BlockingTarget(self)
    }

    /// Gives the machine its config, unless it has it already, and returns Talos's warnings once it is in force: Talos is
    /// installed, and on a machine that was running, all that the change restarts runs again.
    ///
    /// Nothing is sent to a machine that refuses a dry run, that is configured for the other role, or that needs an
    /// install and lacks the config's disk.
    ///
    /// A machine in maintenance mode installs Talos, which **overwrites the config's disk**. A worker then stays
    /// silent until a control plane is up, so apply to one of those first or at the same time. A configured machine
    /// takes the change as from `talosctl apply-config`: up to v1.13 it may reboot, without a drain.
    pub async fn apply(&self, config: &MachineConfig) -> Result<Vec<String>, Error> {
        // The config's redactor knows its bundle too, and also the encrypted values of its project.
        let warnings = self.machine.apply(&config.yaml()).await.map_err(|error| failed(&error, &config.redactor))?;
        Ok(warnings.iter().map(|warning| config.redactor.text(warning).into_owned()).collect())
    }

    /// Founds the cluster on this control plane, and returns false if there is one already.
    ///
    /// `others` are the addresses of all the other control planes. Talos would let each found a cluster of its own, so
    /// this waits until every one has its config and reports that it has no etcd data. It refuses if one of them
    /// shows that it was part of a running cluster, whose loss an empty one would hide.
    pub async fn bootstrap(&self, others: &[&str]) -> Result<bool, Error> {
        let others = others.iter().map(|other| parse(other)).collect::<Result<Vec<_>, _>>()?;
        self.machine.bootstrap(&others).await.map_err(|error| failed(&error, &self.redactor))
    }

    /// Waits until the machine is running and its Kubernetes Node is Ready.
    pub async fn wait_ready(&self) -> Result<(), Error> {
        self.machine.wait_ready().await.map_err(|error| failed(&error, &self.redactor))
    }

    /// Waits until the machine is running and has a Node. It gets no further until the cluster has a CNI.
    pub async fn wait_registered(&self) -> Result<(), Error> {
        self.machine.wait_registered().await.map_err(|error| failed(&error, &self.redactor))
    }

    /// An admin's kubeconfig, from a control plane. This does not wait.
    pub async fn kubeconfig(&self) -> Result<String, Error> {
        let client = Client::authenticated(&self.machine.address, &self.machine.credentials);
        client.kubeconfig().await.map_err(|error| failed(&error.into(), &self.redactor))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.machine).finish()
    }
}

fn parse(address: &str) -> Result<Address, Error> {
    address.parse().map_err(invalid)
}

fn invalid(error: InvalidInput) -> Error {
    Error::new(Code::INVALID_INPUT, error)
}

fn failed(error: &machine::Error, redactor: &Redactor) -> Error {
    let (code, kind) = match error {
        machine::Error::Timeout { .. } => (Code::TIMEOUT, ErrorKind::Timeout),
        machine::Error::Stuck { .. } => (Code::STUCK, ErrorKind::Stuck),
        machine::Error::WrongMachine { .. } => (Code::WRONG_MACHINE, ErrorKind::WrongMachine),
        machine::Error::Call(talforge_api::Error::Silent { .. }) => (Code::SILENT, ErrorKind::Unavailable),
        machine::Error::Call(talforge_api::Error::Certificate { .. }) => (Code::CERTIFICATE, ErrorKind::Certificate),
        machine::Error::Call(_)
        | machine::Error::NotControlPlane { .. }
        | machine::Error::Unfit { .. }
        | machine::Error::RanBefore { .. } => (Code::REFUSED, ErrorKind::Refused),
    };
    // What the waits themselves would try again, a caller should too.
    let may_pass = matches!(error, machine::Error::Call(call) if call.may_pass());
    Error::new(code, redactor.text(&error.to_string())).with_kind(if may_pass { ErrorKind::Unavailable } else { kind })
}

#[cfg(test)]
mod tests;
