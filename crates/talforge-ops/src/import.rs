//! Reading the config of each node of a cluster that has no project yet. Nothing is changed.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use talforge_api::proto::specs::ClusterMember;
use talforge_api::{Address, Client, Credentials, with_causes};
use talforge_config::identity::is_same_host;
use talforge_config::{Code, Diagnostic, Diagnostics, Secrets, Source};
use talforge_import::{Finished, Running};
use talforge_secrets::Talosconfig;
use talforge_secrets::sops::{self, Keys};

use crate::{Error, Result};

/// The nodes to read, and the credentials for that. What is empty or unset is found as talosctl would find it.
pub struct RunningNodes {
    /// Without any: those of the talosconfig, and the members that they know of.
    pub addresses: Vec<String>,
    /// Control planes through which to reach a node that does not answer directly.
    pub endpoints: Vec<String>,
    /// Without one: `TALOSCONFIG`, one made from `secrets`, or `~/.talos/config`.
    pub talosconfig: Option<PathBuf>,
    /// The context of the talosconfig.
    pub context: Option<String>,
    /// The cluster's secrets bundle.
    pub secrets: Option<PathBuf>,
}

struct Reader {
    credentials: Credentials,
    endpoints: Vec<String>,
    /// Each is named by its node's hostname.
    configs: Vec<Finished>,
    /// As the first node that knew any has listed them.
    members: Vec<ClusterMember>,
    findings: Diagnostics,
}

impl RunningNodes {
    /// Gives the configs, and a finding for each node that is left out. Fails if no node can be read.
    pub async fn read(self, keys: &Keys) -> Result<(Vec<Finished>, Diagnostics)> {
        let talosconfig = self.talosconfig(keys)?;
        let credentials =
            Credentials::from_pem(&talosconfig.ca, &talosconfig.identity.certificate, &talosconfig.identity.key)?;
        let endpoints = if self.endpoints.is_empty() { talosconfig.endpoints } else { self.endpoints };
        let takes_all = self.addresses.is_empty();
        let known = if takes_all { [talosconfig.nodes, endpoints.clone()].concat() } else { self.addresses };
        if known.is_empty() {
            return Err(Error::Usage("the talosconfig lists no node: name their addresses".to_owned()));
        }
        let mut reader = Reader {
            credentials,
            endpoints,
            configs: Vec::new(),
            members: Vec::new(),
            findings: Diagnostics::default(),
        };
        for (index, address) in known.iter().enumerate() {
            if !known[..index].contains(address) {
                reader.add(address).await;
            }
        }
        for member in std::mem::take(&mut reader.members) {
            if reader.configs.iter().any(|config| is_same_host(&config.name, &member.hostname)) {
                continue;
            }
            match member_address(&member) {
                Some(address) if takes_all => reader.add(&address).await,
                _ => {
                    let message = format!("the cluster also has `{}`, which is not imported", member.hostname);
                    reader.findings.push(Diagnostic::warning(Code::IMPORT_MEMBERS, message));
                }
            }
        }
        if reader.configs.is_empty() { Err(reader.findings.into()) } else { Ok((reader.configs, reader.findings)) }
    }

    fn talosconfig(&self, keys: &Keys) -> std::result::Result<Talosconfig, Diagnostics> {
        let read = |path: &Path| Ok::<_, Diagnostic>(sops::open(&talforge_fs::read(path)?, keys)?.source);
        let from_environment = || std::env::var_os("TALOSCONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let named = self.talosconfig.clone().or_else(from_environment);
        if let (None, Some(secrets)) = (&named, &self.secrets) {
            return Ok(Talosconfig::admin("import", &Secrets::parse(&read(secrets)?)?)?);
        }
        let usual = std::env::home_dir().map(|home| home.join(".talos/config")).filter(|path| path.exists());
        let missing = "there is no talosconfig: name one with `--talosconfig`, or read finished configs with `--from`";
        let path = named.or(usual).ok_or_else(|| Diagnostic::error(None, missing))?;
        Ok(Talosconfig::parse_context(&read(&path)?, self.context.as_deref())?)
    }
}

fn member_address(member: &ClusterMember) -> Option<String> {
    let bytes = member.addresses.first()?.ip.as_slice();
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.ok().map(|address| address.to_string())
}

impl Reader {
    async fn add(&mut self, address: &str) {
        if let Err(error) = self.try_add(address).await {
            let message = format!("the node at {address} cannot be read: {}", with_causes(&error));
            self.findings.push(Diagnostic::error(Code::NOT_IMPORTED, message));
        }
    }

    async fn try_add(&mut self, address: &str) -> Result<()> {
        let target: Address = address.parse()?;
        let (mut client, mut via) = (Client::authenticated(&target, &self.credentials), Vec::new());
        let mut version = client.version().await;
        // A worker is often in a network that only the control planes reach.
        if version.as_ref().is_err_and(|error| error.is_silent()) && self.endpoints.iter().any(|other| other != address)
        {
            via = self.endpoints.iter().filter(|other| *other != address).cloned().collect();
            let proxies = via.iter().map(|proxy| proxy.parse()).collect::<std::result::Result<Vec<Address>, _>>()?;
            client = Client::via(&proxies, &target, &self.credentials);
            version = client.version().await;
        }
        let version = version?;
        let hostname = client.hostname().await?.unwrap_or_else(|| target.host());
        // An endpoint may be a shared address that leads to a node which has been read.
        if self.configs.iter().any(|config| config.name == hostname) {
            return Ok(());
        }
        let config = client.active_config().await?.ok_or_else(|| Diagnostic::error(None, "it has no config"))?;
        if self.members.is_empty() {
            self.members = client.list::<ClusterMember>().await?.into_iter().map(|member| member.spec).collect();
        }
        let running = Running {
            address: address.to_owned(),
            via,
            talos: version.release,
            platform: version.platform.parse().ok(),
            arch: version.arch.parse().ok(),
            schematic: client.schematic().await?.and_then(|id| id.parse().ok()),
        };
        let config = Source::new(format!("the config of {hostname}"), config);
        self.configs.push(Finished { name: hostname, config, running: Some(running) });
        Ok(())
    }
}
