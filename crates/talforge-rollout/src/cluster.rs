//! A project's machines, and how each is reached.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use talforge_api::{Address, Client, Credentials, Error as Call, Fingerprint};
use talforge_config::{Diagnostic, Diagnostics, Role, Version};
use talforge_project::{Node, Project};

use crate::kubernetes::Kubernetes;
use crate::{Error, Timing};

/// The live side of a project. Making one dials nothing.
pub struct Cluster {
    /// In the project's order, without its pools.
    pub(crate) machines: Vec<Machine>,
    pub(crate) kubernetes: Kubernetes,
    pub(crate) timing: Timing,
    credentials: Credentials,
}

pub(crate) struct Machine {
    pub name: String,
    pub role: Role,
    pub selected: bool,
    pub address: Address,
    /// The name that the project gives it, which finds its Node and etcd member when it does not answer.
    pub hostname: String,
    pub mac: Option<String>,
    pub uuid: Option<String>,
    pub max_unavailable: usize,
    home: Client,
    /// For a machine that has yet to move to `address`: where it is, and whether it was last found there.
    former: OnceLock<(Client, AtomicBool)>,
    via: Vec<Address>,
    first_contact: Mutex<FirstContact>,
}

/// How to meet a machine before it has its config. Whoever starts the machine may learn this only during a run.
#[derive(Clone)]
struct FirstContact {
    address: Address,
    fingerprint: Option<Fingerprint>,
}

/// What answers for a machine.
pub(crate) enum Contact {
    Ours(Version),
    /// With an unauthenticated client that is tied to the key that it first sees.
    Maintenance(Client),
    Silent(String),
    Untrusted(String),
}

impl Cluster {
    /// Only `selected` nodes are changed. Control planes are always asked, since they decide what is safe.
    pub fn new(project: &Project, selected: &[&Node], timing: Timing) -> Result<Self, Error> {
        let secrets = project.secrets()?;
        let credentials = Credentials::admin(secrets).map_err(|error| Error::Input(error.to_string()))?;
        let selected: HashSet<&str> = selected.iter().map(|node| node.name.as_str()).collect();
        let (mut machines, mut problems) = (Vec::new(), Vec::new());
        for node in project.nodes.iter().filter(|node| !node.pool) {
            let is_selected = selected.contains(node.name.as_str());
            match Machine::new(node, is_selected, &credentials, &timing) {
                Ok(machine) => machines.push(machine),
                Err(problem) if is_selected || node.role == Role::ControlPlane => problems.push(problem),
                Err(_) => {}
            }
        }
        if !problems.is_empty() {
            return Err(Diagnostics::from(problems).into());
        }
        if !machines.iter().any(|machine| machine.selected) {
            return Err(Error::Input("there is no machine to work on: a pool has no address to dial".to_owned()));
        }
        let kubernetes = Kubernetes::new(&project.endpoint, secrets, timing.call)?;
        Ok(Self { machines, kubernetes, timing, credentials })
    }

    /// Says where a machine answers before it has its config, for this run.
    pub fn set_maintenance_address(&self, name: &str, address: Address) -> Result<(), Error> {
        self.named(name)?.first_contact().address = address;
        Ok(())
    }

    /// Says where a configured machine answers until its new config gives it the project's address.
    pub fn set_former_address(&self, name: &str, address: &Address) -> Result<(), Error> {
        let machine = self.named(name)?;
        let client = Client::via(&machine.via, address, &self.credentials).with_timeout(self.timing.call);
        machine.former.get_or_init(|| (client, AtomicBool::new(false)));
        Ok(())
    }

    /// Trusts only this key while the machine is in maintenance mode.
    pub fn set_fingerprint(&self, name: &str, fingerprint: Fingerprint) -> Result<(), Error> {
        self.named(name)?.first_contact().fingerprint = Some(fingerprint);
        Ok(())
    }

    fn named(&self, name: &str) -> Result<&Machine, Error> {
        let unknown = Diagnostic::error("unknown-node", format!("the project has no machine `{name}`"))
            .suggest(name, self.machines.iter().map(|machine| machine.name.as_str()));
        self.machine(name).ok_or_else(|| Diagnostics::from(vec![unknown]).into())
    }

    pub(crate) fn machine(&self, name: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.name == name)
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.is_control_plane())
    }

    /// A client for the project's address that has no connection yet, and so proves that new ones get through.
    pub(crate) fn redial(&self, machine: &Machine) -> Client {
        Client::via(&machine.via, &machine.address, &self.credentials).with_timeout(self.timing.call)
    }

    pub(crate) async fn contact(&self, machine: &Machine) -> Contact {
        machine.locate().await;
        let error = match machine.client().version().await {
            Ok(running) => return Contact::Ours(running.release),
            Err(error) => error,
        };
        // Through a proxy the error may be the proxy's own, and a machine in maintenance mode fails its check.
        let direct = machine.via.is_empty();
        if direct && matches!(error, Call::Certificate { .. }) {
            return Contact::Untrusted(error.to_string());
        }
        let mut reason = error.to_string();
        let first_address = machine.first_contact().address.clone();
        let first_address = &first_address;
        if !direct || *first_address != machine.address {
            match Client::authenticated(first_address, &self.credentials).with_timeout(self.timing.call).version().await
            {
                Err(Call::Maintenance { .. }) => return self.in_maintenance(machine, first_address),
                Err(other) if *first_address != machine.address => reason = format!("{reason}; {other}"),
                _ => {}
            }
        }
        // Where another address is named for maintenance mode, DHCP may have lent this one to any machine.
        let expected_here = *first_address == machine.address || machine.mac.is_some() || machine.uuid.is_some();
        match error {
            Call::Maintenance { .. } if direct && expected_here => self.in_maintenance(machine, &machine.address),
            Call::Certificate { .. } => Contact::Untrusted(reason),
            _ => Contact::Silent(reason),
        }
    }

    fn in_maintenance(&self, machine: &Machine, address: &Address) -> Contact {
        Contact::Maintenance(
            Client::maintenance(address, machine.first_contact().fingerprint).with_timeout(self.timing.call),
        )
    }
}

impl Machine {
    fn new(node: &Node, selected: bool, credentials: &Credentials, timing: &Timing) -> Result<Self, Diagnostic> {
        let problem = |message: String| Diagnostic::error("address", message).at(&node.location).node(&node.name);
        let dialable = |address: &talforge_project::Address| {
            address.to_string().parse::<Address>().map_err(|error| problem(error.to_string()))
        };
        let address = dialable(node.address.as_ref().ok_or_else(|| {
            problem("this command dials the node, which has no `address`".to_owned())
                .help("add one, such as `address: 10.0.0.11`")
        })?)?;
        let via = node.settings.via.iter().map(dialable).collect::<Result<Vec<_>, _>>()?;
        let first_address = node.maintenance_address.as_ref().map_or_else(|| Ok(address.clone()), dialable)?;
        Ok(Self {
            name: node.name.clone(),
            role: node.role,
            selected,
            hostname: node.hostname().unwrap_or(&node.name).to_lowercase(),
            mac: node.mac.clone(),
            uuid: node.uuid.clone(),
            max_unavailable: node.settings.max_unavailable,
            former: OnceLock::new(),
            home: Client::via(&via, &address, credentials).with_timeout(timing.call),
            first_contact: Mutex::new(FirstContact { address: first_address, fingerprint: None }),
            address,
            via,
        })
    }

    /// Authenticated, and through the control planes of `via`.
    pub(crate) fn client(&self) -> &Client {
        match self.former.get() {
            Some((client, is_there)) if is_there.load(Ordering::Relaxed) => client,
            _ => &self.home,
        }
    }

    /// Finds out whether a machine that has to move has done so.
    pub(crate) async fn locate(&self) {
        let Some((client, is_there)) = self.former.get() else { return };
        let left_behind =
            self.home.version().await.is_err_and(|error| error.is_silent()) && client.version().await.is_ok();
        is_there.store(left_behind, Ordering::Relaxed);
    }

    fn first_contact(&self) -> MutexGuard<'_, FirstContact> {
        self.first_contact.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Whether a Node or an etcd member of this name is the machine. Both drop the domain unless told otherwise.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        name == self.hostname || self.hostname.split('.').next() == Some(&name)
    }
}
