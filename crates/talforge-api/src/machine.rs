//! Taking one machine from maintenance mode to Ready: apply, bootstrap, wait. Each step can be run again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::proto::specs::{ConfigType, InstallPhase, MachineType};
use crate::{Address, ApplyMode, Client, Code, Credentials, EtcdData, Fingerprint, Stage, WrongMachine};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Call(#[from] crate::Error),
    #[error("the machine at {address} is not the one that was meant: {mismatch}")]
    WrongMachine { address: Address, mismatch: WrongMachine },
    #[error("{address} is not a control plane, so it cannot be bootstrapped")]
    NotControlPlane { address: Address },
    #[error("gave up on {address} after {} s: {reason}", waited.as_secs())]
    Timeout { address: Address, waited: Duration, reason: String },
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub address: Address,
    pub credentials: Credentials,
    /// Where it answers before it has its config, if that is elsewhere.
    pub maintenance_address: Option<Address>,
    pub fingerprint: Option<Fingerprint>,
    pub mac: Option<String>,
    pub uuid: Option<String>,
    /// For each step.
    pub timeout: Duration,
}

/// One look at the machine: the step is done, or it is not yet, for a reason.
enum Progress<T> {
    Done(T),
    Waiting(String),
}

enum Delivery {
    Unchanged,
    Taken { warnings: Vec<String>, leaving_boot: Option<String> },
}

impl Machine {
    pub fn new(address: Address, credentials: Credentials) -> Self {
        let timeout = Duration::from_secs(15 * 60);
        Self { address, credentials, maintenance_address: None, fingerprint: None, mac: None, uuid: None, timeout }
    }

    fn client(&self) -> Client {
        Client::authenticated(&self.address, &self.credentials)
    }

    /// Waits for the machine and gives it the config, unless it has it already. Returns Talos's warnings once the
    /// machine has left maintenance mode, or has made the reboot that the change needs.
    pub async fn apply(&self, config: &str) -> Result<Vec<String>, Error> {
        let client = self.client();
        let Delivery::Taken { warnings, leaving_boot } = self.poll(|| self.deliver(&client, config)).await? else {
            return Ok(Vec::new());
        };
        let moved_on = || async {
            let moved = Some(client.boot_id().await?) != leaving_boot;
            Ok(if moved { Progress::Done(()) } else { Progress::Waiting("it has not rebooted".to_owned()) })
        };
        self.poll(moved_on).await?;
        Ok(warnings)
    }

    async fn deliver(&self, client: &Client, config: &str) -> Result<Progress<Delivery>, Error> {
        let active = match (client.active_config().await, &self.maintenance_address) {
            (Err(crate::Error::Maintenance { .. }), _) => return self.deliver_first(&self.address, config).await,
            (Err(crate::Error::Silent { .. }), Some(address)) => return self.deliver_first(address, config).await,
            (active, _) => active?,
        };
        if active.as_deref() == Some(config) {
            return Ok(Progress::Done(Delivery::Unchanged));
        }
        self.check_identity(client).await?;
        let boot = client.boot_id().await?;
        let applied = client.apply(config, ApplyMode::Auto).await?;
        Ok(Progress::Done(Delivery::Taken {
            warnings: applied.warnings,
            leaving_boot: applied.reboots.then_some(boot),
        }))
    }

    async fn deliver_first(&self, address: &Address, config: &str) -> Result<Progress<Delivery>, Error> {
        let client = Client::maintenance(address, self.fingerprint);
        self.check_identity(&client).await?;
        let warnings = client.apply(config, ApplyMode::Auto).await?.warnings;
        Ok(Progress::Done(Delivery::Taken { warnings, leaving_boot: None }))
    }

    async fn check_identity(&self, client: &Client) -> Result<(), Error> {
        let verdict = client.identity().await?.check(self.mac.as_deref(), self.uuid.as_deref());
        verdict.map_err(|mismatch| Error::WrongMachine { address: client.address().clone(), mismatch })
    }

    /// Founds the cluster on this machine, but only once it and all `others`, the other control planes, report that
    /// they have no etcd data. Returns false if any of them has some.
    pub async fn bootstrap(&self, others: &[Address]) -> Result<bool, Error> {
        let client = self.client();
        let others: Vec<_> = others.iter().map(|other| Client::authenticated(other, &self.credentials)).collect();
        self.poll(|| async {
            let role = client.get::<MachineType>("machine-type").await?.map(|role| role.spec.machine_type());
            if role == Some(ConfigType::Worker) {
                return Err(Error::NotControlPlane { address: self.address.clone() });
            }
            let everyone = || std::iter::once(&client).chain(&others);
            let answers = futures::future::join_all(everyone().map(Client::etcd_data)).await;
            if answers.contains(&Ok(EtcdData::Present)) {
                return Ok(Progress::Done(false));
            }
            for (asked, answer) in everyone().zip(answers) {
                if let EtcdData::Unknown(reason) = answer? {
                    return Ok(Progress::Waiting(format!("on {}, {reason}", asked.address())));
                }
            }
            match client.bootstrap().await {
                Ok(()) => Ok(Progress::Done(true)),
                Err(error) if error.code() == Some(Code::AlreadyExists) => Ok(Progress::Done(false)),
                Err(error) if error.code() == Some(Code::FailedPrecondition) => {
                    Ok(Progress::Waiting(error.to_string()))
                }
                Err(error) => Err(error.into()),
            }
        })
        .await
    }

    /// Waits until the machine runs and its Kubernetes Node is Ready.
    pub async fn wait_ready(&self) -> Result<(), Error> {
        self.wait(true).await
    }

    /// Waits until the machine runs and has a Node, which is as far as it gets without a CNI.
    pub async fn wait_registered(&self) -> Result<(), Error> {
        self.wait(false).await
    }

    async fn wait(&self, node_ready: bool) -> Result<(), Error> {
        let client = self.client();
        self.poll(|| async {
            let status = client.machine_status().await?;
            let registered = !node_ready && status.is_ready_but_for_node() && client.node_status().await?.is_some();
            if status.is_ready() || registered {
                return Ok(Progress::Done(()));
            }
            let install = if status.stage == Stage::Running { None } else { client.install_status().await? };
            Ok(Progress::Waiting(match install.filter(|install| install.phase() == InstallPhase::Failed) {
                Some(install) => format!("the install failed: {}", crate::error::printable(&install.error)),
                None => format!("it is {status}"),
            }))
        })
        .await
    }

    /// Looks until the step is done. Silence and a change of mode are part of every install; a failed certificate
    /// check or a refusal ends the wait.
    async fn poll<T, F>(&self, look: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Progress<T>, Error>>,
    {
        use crate::Error::{Configured, Maintenance, Silent};
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let reason = match look().await {
                Ok(Progress::Done(result)) => return Ok(result),
                Ok(Progress::Waiting(reason)) => reason,
                Err(Error::Call(error @ (Silent { .. } | Maintenance { .. } | Configured { .. }))) => error.to_string(),
                Err(error) => return Err(error),
            };
            let Some(left) = self.timeout.checked_sub(start.elapsed()) else {
                return Err(Error::Timeout { address: self.address.clone(), waited: self.timeout, reason });
            };
            sleep(pause.min(left)).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }
}
