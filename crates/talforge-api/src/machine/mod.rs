//! Taking one machine from maintenance mode to Ready: apply, bootstrap, wait. Each step can be run again.

mod apply;
mod wait;

use std::time::Duration;

use talforge_config::Role;

pub use self::apply::apply_first;

use self::wait::{Progress, Wait};
use crate::bootstrap::{self, Survey};
use crate::{Address, Client, Credentials, Fingerprint, Readiness, Watch, WrongMachine};

/// Why one of the three steps failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(transparent)]
    Call(#[from] crate::Error),
    #[error("the machine at {address} is not the one that was meant: {mismatch}")]
    WrongMachine { address: Address, mismatch: WrongMachine },
    #[error("{address} is not a control plane, so it cannot be bootstrapped")]
    NotControlPlane { address: Address },
    #[error("{address} was not sent its config: {reason}")]
    Unfit { address: Address, reason: String },
    #[error("{address} was not bootstrapped: a cluster ran before ({evidence}), so restore a snapshot of its etcd")]
    RanBefore { address: Address, evidence: String },
    /// Waiting cannot cure it.
    #[error("{address} is stuck: {reason}")]
    Stuck { address: Address, reason: String },
    #[error("gave up on {address} after {} s: {reason}", waited.as_secs())]
    Timeout { address: Address, waited: Duration, reason: String },
}

/// One machine, and how patiently to drive it.
#[derive(Clone, Debug)]
pub struct Driver {
    /// Where it answers once it has its config.
    pub address: Address,
    /// An administrator's.
    pub credentials: Credentials,
    /// Where it answers before it has its config, if that is elsewhere.
    pub maintenance_address: Option<Address>,
    /// The only key to trust in maintenance mode. Without it, the first that is seen.
    pub fingerprint: Option<Fingerprint>,
    /// If given, no config goes to a machine that does not have it.
    pub mac: Option<String>,
    /// The same, for its SMBIOS UUID.
    pub uuid: Option<String>,
    /// For each wait.
    pub timeout: Duration,
    /// See [`Watch::new`].
    pub grace: Duration,
}

impl Driver {
    /// A machine that is trusted to be the right one, with the command line's patience.
    pub fn new(address: Address, credentials: Credentials) -> Self {
        Self {
            address,
            credentials,
            maintenance_address: None,
            fingerprint: None,
            mac: None,
            uuid: None,
            timeout: Duration::from_secs(15 * 60),
            grace: Watch::GRACE,
        }
    }

    fn client(&self) -> Client {
        Client::authenticated(&self.address, &self.credentials)
    }

    async fn check_identity(&self, client: &Client) -> Result<(), Error> {
        check_identity(client, self.mac.as_deref(), self.uuid.as_deref()).await
    }

    /// Founds the cluster on this machine, but only once it and all `others`, the other control planes, report that
    /// they have no etcd data, and none shows that it ever had. Returns false if any of them has some.
    pub async fn bootstrap(&self, others: &[Address]) -> Result<bool, Error> {
        let addresses = std::iter::once(&self.address).chain(others);
        let names: Vec<_> = addresses.clone().map(Address::to_string).collect();
        let clients: Vec<_> = addresses.map(|address| Client::authenticated(address, &self.credentials)).collect();
        let everyone: Vec<_> = names.iter().map(String::as_str).zip(&clients).collect();
        let (mut wait, mut watch) = (Wait::new(self), Watch::new(Readiness::Running, self.grace));
        loop {
            if let Some(founded) = wait.after(self.try_bootstrap(&clients[0], &everyone, &mut watch).await).await? {
                return Ok(founded);
            }
        }
    }

    async fn try_bootstrap(
        &self,
        client: &Client,
        everyone: &[(&str, &Client)],
        watch: &mut Watch,
    ) -> Result<Progress<bool>, Error> {
        if client.role().await? == Some(Role::Worker) {
            return Err(Error::NotControlPlane { address: self.address.clone() });
        }
        self.check_identity(client).await?;
        match bootstrap::survey(everyone, &[]).await {
            Survey::Founded => Ok(Progress::Done(false)),
            Survey::RanBefore(evidence) => Err(Error::RanBefore { address: self.address.clone(), evidence }),
            // An etcd that has given up is no trouble here, since the bootstrap starts it anew.
            Survey::Unsure(reason) if client.etcd_gave_up().await? => Ok(Progress::Waiting(reason.to_string())),
            Survey::Unsure(reason) => match watch.look(client).await?.into() {
                Progress::Hopeless(cause) => Ok(Progress::Hopeless(cause)),
                Progress::Done(()) | Progress::Waiting(_) => Ok(Progress::Waiting(reason.to_string())),
            },
            Survey::Empty => Ok(Progress::Done(bootstrap::found(client).await?)),
        }
    }

    /// Waits until the machine runs and its Kubernetes Node is Ready.
    pub async fn wait_ready(&self) -> Result<(), Error> {
        self.wait_until(Readiness::Ready).await
    }

    /// Waits until the machine runs and has a Node, which is as far as it gets without a CNI.
    pub async fn wait_registered(&self) -> Result<(), Error> {
        self.wait_until(Readiness::Registered).await
    }

    async fn wait_until(&self, until: Readiness) -> Result<(), Error> {
        let (client, mut wait, mut watch) = (self.client(), Wait::new(self), Watch::new(until, self.grace));
        loop {
            let progress = watch.look(&client).await.map(Progress::from).map_err(Error::from);
            if wait.after(progress).await?.is_some() {
                return Ok(());
            }
        }
    }
}

async fn check_identity(client: &Client, mac: Option<&str>, uuid: Option<&str>) -> Result<(), Error> {
    let verdict = client.identity().await?.check(mac, uuid);
    verdict.map_err(|mismatch| Error::WrongMachine { address: client.address().clone(), mismatch })
}
