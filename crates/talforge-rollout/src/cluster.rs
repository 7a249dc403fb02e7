//! A project's machines, and how each is reached.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use talforge_api::{Address, CertificateFault, Client, Credentials, Error as Call, Fingerprint};
use talforge_config::identity::{TALOS_PORT, is_same_host};
use talforge_config::{Code, Config, Diagnostic, Diagnostics, Role};
use talforge_project::policy::Policy;
use talforge_project::{Access, Node, Project};

use crate::kubernetes::Kubernetes;
use crate::observe::MACHINES_AT_ONCE;
use crate::status::Goals;
use crate::{Error, Logins, Timing};

/// The addresses that a DHCP server has lent to nodes, by their names.
pub type Leases = HashMap<String, talforge_project::Address>;

/// The live side of a project. Making one dials nothing.
pub struct Cluster {
    /// In the project's order, without its pools.
    pub(crate) machines: Vec<Machine>,
    pub(crate) kubernetes: Kubernetes,
    pub(crate) timing: Timing,
    /// The project's, which the cluster may not have yet.
    pub(crate) endpoint: String,
    /// The one place to reach Kubernetes at, if the user has named one.
    pub(crate) only_endpoint: Option<String>,
    /// Where the run's kubeconfig says that Kubernetes is.
    pub(crate) kubeconfig_server: Option<String>,
    /// What the names of its snapshots know it by.
    pub(crate) tag: String,
    pub(crate) goals: Arc<Goals>,
    /// How many machines an observation asks at once.
    pub(crate) at_once: usize,
    /// Empty until [`Self::set_policy`].
    pub(crate) policy: Policy,
    credentials: Credentials,
    /// The file that those are from, unless they are the bundle's.
    talosconfig: Option<String>,
}

/// A node of the project that has an address.
pub(crate) struct Machine {
    pub name: String,
    pub role: Role,
    /// Whether this run may change it.
    pub selected: bool,
    /// Where the project says that it answers once it has its config.
    pub address: Address,
    /// The name that the project gives it, which finds its Node and etcd member when it does not answer.
    pub hostname: String,
    /// Whether the project sets that name. Otherwise Talos or the provider picks one.
    pub has_static_name: bool,
    pub mac: Option<String>,
    pub uuid: Option<String>,
    pub groups: Vec<String>,
    pub max_unavailable: usize,
    /// Whether its pods are evicted before it goes down.
    pub drains: bool,
    /// Of its own API server, as far as its config has been seen.
    api_port: AtomicU16,
    home: Client,
    /// For a machine that has yet to move to `address`: where it is, and whether it was last found there.
    former: Option<(Client, AtomicBool)>,
    /// The control planes through which it is reached. None if it is dialled directly.
    via: Vec<Address>,
    /// Where it answers before it has its config, which is `address` unless somebody says otherwise.
    first_address: Address,
    /// The only key to trust in maintenance mode, if the user has read it off the console.
    fingerprint: Option<Fingerprint>,
}

/// What answers for a machine.
pub(crate) enum Contact {
    Ours(talforge_api::Running),
    /// With an unauthenticated client that is tied to the key that it first sees.
    Maintenance(Client),
    Silent(String),
    Untrusted(String),
}

impl Cluster {
    /// Only `selected` nodes are changed. Control planes are always asked, since they decide what is safe.
    ///
    /// `leases` has addresses for nodes that the project gives none, by name. They are only for dialling: were they put
    /// into the project, its templates would see other nodes than they do in `render`.
    pub fn new(project: &Project, selected: &[&Node], leases: &Leases, timing: Timing) -> Result<Self, Error> {
        Self::with_logins(project, selected, leases, timing, &Logins::default())
    }

    /// As [`Self::new`], with files in place of the bundle.
    pub fn with_logins(
        project: &Project,
        selected: &[&Node],
        leases: &Leases,
        timing: Timing,
        logins: &Logins,
    ) -> Result<Self, Error> {
        let (credentials, ca, endpoint, kubernetes) = match &logins.talos {
            Some(login) => {
                let endpoint = project.access().map_or_else(|_| project.endpoint.clone(), |access| access.endpoint);
                let kubernetes = logins.kubernetes(&endpoint, &timing)?;
                (login.credentials.clone(), login.ca.clone(), endpoint, kubernetes)
            }
            None => {
                let Access { secrets, talos_cas, kubernetes_cas, endpoint, .. } = project.access()?;
                let credentials = Credentials::admin_trusting(&secrets, &talos_cas)?;
                let kubernetes = match logins.kubernetes {
                    Some(_) => logins.kubernetes(&endpoint, &timing)?,
                    None => Kubernetes::new(&endpoint, &secrets, &kubernetes_cas, timing.call)?,
                };
                (credentials, secrets.os.crt.clone(), endpoint, kubernetes)
            }
        };
        let goals = Arc::new(Goals::of(project, selected));
        let selected: HashSet<&str> = selected.iter().map(|node| node.name.as_str()).collect();
        let (mut machines, mut problems) = (Vec::new(), Vec::new());
        let nodes: Vec<&Node> = project.nodes.iter().filter(|node| !node.pool).collect();
        for node in nodes {
            let is_selected = selected.contains(node.name.as_str());
            let address = node.address.as_ref().or(leases.get(&node.name));
            match Machine::new(node, address, goals.hostname(&node.name), is_selected, &credentials, &timing) {
                Ok(machine) => machines.push(machine),
                Err(problem) if is_selected || node.role == Role::ControlPlane => problems.push(problem),
                Err(_) => {}
            }
        }
        if !problems.is_empty() {
            return Err(Diagnostics::from(problems).into());
        }
        // Nothing is selected when only members that the project no longer lists are to go.
        let has_subject =
            machines.iter().any(|machine| machine.selected) || goals.pools.iter().any(|pool| pool.selected);
        if machines.is_empty() || !selected.is_empty() && !has_subject {
            return Err(Error::NoMachine);
        }
        Ok(Self {
            machines,
            kubernetes,
            timing,
            endpoint,
            only_endpoint: None,
            policy: Policy::default(),
            kubeconfig_server: logins.kubernetes.as_ref().map(|login| login.server.clone()),
            tag: crate::snapshot::tag(&project.name, &ca),
            goals,
            at_once: MACHINES_AT_ONCE,
            credentials,
            talosconfig: logins.talos.as_ref().map(|login| login.name.clone()),
        })
    }

    /// Whether pools are picked and no machine, which leaves something to look at and nothing to work on.
    pub fn is_only_pools(&self) -> bool {
        self.goals.pools.iter().any(|pool| pool.selected) && !self.machines.iter().any(|machine| machine.selected)
    }

    /// Has an observation keep at most this many connections to workers open.
    pub fn limit_connections(&mut self, most: usize) {
        self.at_once = most.clamp(1, MACHINES_AT_ONCE);
    }

    /// Reaches Kubernetes at this URL and nowhere else.
    pub fn set_kubernetes_endpoint(&mut self, endpoint: &str) {
        self.only_endpoint = Some(endpoint.to_owned());
    }

    /// Gives plans their order, gates, hooks and windows.
    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    /// Takes machines down without evicting their pods first.
    pub fn skip_drains(&mut self) {
        for machine in &mut self.machines {
            machine.drains = false;
        }
    }

    /// Says where a machine answers before it has its config, for this run.
    pub fn set_maintenance_address(&mut self, name: &str, address: Address) -> Result<(), Error> {
        self.named(name)?.first_address = address;
        Ok(())
    }

    /// Says where a configured machine answers until its new config gives it the project's address.
    pub fn set_former_address(&mut self, name: &str, address: &Address) -> Result<(), Error> {
        let (credentials, timeout) = (self.credentials.clone(), self.timing.call);
        let machine = self.named(name)?;
        let client = Client::via(&machine.via, address, &credentials).with_timeout(timeout);
        machine.former.get_or_insert((client, AtomicBool::new(false)));
        Ok(())
    }

    /// Trusts only this key while the machine is in maintenance mode.
    pub fn set_fingerprint(&mut self, name: &str, fingerprint: Fingerprint) -> Result<(), Error> {
        self.named(name)?.fingerprint = Some(fingerprint);
        Ok(())
    }

    fn named(&mut self, name: &str) -> Result<&mut Machine, Error> {
        let unknown = Diagnostic::error(Code::UNKNOWN_NODE, format!("the project has no machine `{name}`"))
            .suggest(name, self.machines.iter().map(|machine| machine.name.as_str()));
        self.machines
            .iter_mut()
            .find(|machine| machine.name == name)
            .ok_or_else(|| Diagnostics::from(vec![unknown]).into())
    }

    pub(crate) fn machine(&self, name: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.name == name)
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.is_control_plane())
    }

    /// A client for the project's address that has no connection yet, and so proves that new ones get through.
    pub(crate) fn redial(&self, machine: &Machine) -> Client {
        self.dial_as(machine, &self.credentials)
    }

    /// As [`Self::redial`], with other credentials.
    pub(crate) fn dial_as(&self, machine: &Machine, credentials: &Credentials) -> Client {
        Client::via(&machine.via, &machine.address, credentials).with_timeout(self.timing.call)
    }

    /// Has all later connections to the Talos API show this certificate.
    pub(crate) fn sign_in_as(&self, credentials: &Credentials) {
        self.credentials.sign_in_as(credentials);
    }

    /// Finds out what answers for a machine.
    ///
    /// It always asks with the cluster's credentials first, and drops them only once the machine has shown the
    /// certificate of maintenance mode. The other way round, whoever answered at the address could be sent a config
    /// with the cluster's keys.
    pub(crate) async fn contact(&self, machine: &Machine) -> Contact {
        machine.locate().await;
        let error = match machine.client().version().await {
            Ok(running) => return Contact::Ours(running),
            Err(error) => error,
        };
        // Through a proxy the error may be the proxy's own, and a machine in maintenance mode fails its check.
        let direct = machine.via.is_empty();
        if direct && matches!(error, Call::Certificate { .. }) {
            return self.untrusted(&error);
        }
        let mut reason = error.to_string();
        let first_address = &machine.first_address;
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
            Call::Certificate { .. } => self.untrusted(&error),
            _ => Contact::Silent(reason),
        }
    }

    fn untrusted(&self, error: &Call) -> Contact {
        Contact::Untrusted(match (&self.talosconfig, error) {
            (Some(file), Call::Certificate { fault: CertificateFault::Other | CertificateFault::RefusedOurs, .. }) => {
                format!("{error}; check that {file} is for this cluster")
            }
            _ => distrust(error),
        })
    }

    fn in_maintenance(&self, machine: &Machine, address: &Address) -> Contact {
        Contact::Maintenance(Client::maintenance(address, machine.fingerprint).with_timeout(self.timing.call))
    }
}

/// A failed certificate check, with its likely causes.
pub(crate) fn distrust(error: &Call) -> String {
    if matches!(error, Call::Certificate { fault: CertificateFault::WrongFingerprint, .. }) {
        return format!("{error}; it is another machine, or has rebooted and printed a new fingerprint");
    }
    format!("{error}; it belongs to another cluster, a clock is wrong, or its address is missing from machine.certSANs")
}

impl Machine {
    fn new(
        node: &Node,
        address: Option<&talforge_project::Address>,
        hostname: Option<&String>,
        selected: bool,
        credentials: &Credentials,
        timing: &Timing,
    ) -> Result<Self, Diagnostic> {
        let problem = |message: String| Diagnostic::error(Code::ADDRESS, message).at(&node.location).node(&node.name);
        let dialable = |address: &talforge_project::Address| {
            Address::try_from(address).map_err(|error| problem(error.to_string()))
        };
        let address = dialable(address.ok_or_else(|| {
            problem("this command dials the node, which has no `address`".to_owned())
                .help("add one, such as `address: 10.0.0.11`")
        })?)?;
        let via = node.settings.via.iter().map(dialable).collect::<Result<Vec<_>, _>>()?;
        let first_address = node.maintenance_address.as_ref().map_or_else(|| Ok(address.clone()), dialable)?;
        Ok(Self {
            name: node.name.clone(),
            role: node.role,
            selected,
            hostname: hostname.unwrap_or(&node.name).to_lowercase(),
            has_static_name: hostname.is_some(),
            mac: node.mac.clone(),
            uuid: node.uuid.clone(),
            max_unavailable: node.settings.max_unavailable,
            groups: node.groups.clone(),
            drains: node.settings.drain,
            api_port: AtomicU16::new(Config::DEFAULT_API_PORT),
            former: None,
            home: Client::via(&via, &address, credentials).with_timeout(timing.call),
            first_address,
            fingerprint: None,
            address,
            via,
        })
    }

    /// Authenticated, and through the control planes of `via`.
    pub(crate) fn client(&self) -> &Client {
        match &self.former {
            Some((client, is_there)) if is_there.load(Ordering::Relaxed) => client,
            _ => &self.home,
        }
    }

    /// Finds out whether a machine that has to move has done so.
    pub(crate) async fn locate(&self) {
        let Some((client, is_there)) = &self.former else { return };
        let left_behind =
            self.home.version().await.is_err_and(|error| error.is_silent()) && client.version().await.is_ok();
        is_there.store(left_behind, Ordering::Relaxed);
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Whether a hostname, a Node or an etcd member of this name is the machine's.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        is_same_host(&self.hostname, name)
    }

    pub(crate) fn set_api_port(&self, port: u16) {
        self.api_port.store(port, Ordering::Relaxed);
    }

    /// The URL of its own API server, for a control plane that is dialled directly.
    pub(crate) fn api_server(&self) -> Option<String> {
        let is_direct = self.is_control_plane() && self.via.is_empty() && self.address.port() == TALOS_PORT;
        is_direct.then(|| self.url_with_port(self.api_port.load(Ordering::Relaxed)))
    }

    pub(crate) fn url_with_port(&self, port: u16) -> String {
        match self.address.host() {
            host if host.contains(':') => format!("https://[{host}]:{port}"),
            host => format!("https://{host}:{port}"),
        }
    }
}
