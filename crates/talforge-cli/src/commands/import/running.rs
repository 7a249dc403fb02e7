//! Reads the config of each running node. Nothing is changed.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use clap::Args;
use talforge_api::proto::specs::ClusterMember;
use talforge_api::{Address, Client, Credentials};
use talforge_config::{Code, Diagnostic, Secrets, Source};
use talforge_import::{Finished, Running};
use talforge_secrets::Talosconfig;
use talforge_secrets::sops::{self, Keys};

#[derive(Args)]
pub struct Nodes {
    /// The nodes to read [default: those of the talosconfig, and the members that they know of]
    #[arg(value_name = "ADDRESS", value_delimiter = ',')]
    addresses: Vec<String>,
    /// The same, as talosctl spells it
    #[arg(long, short, value_name = "ADDRESS", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Control planes through which to reach a node that does not answer directly [default: those of the talosconfig]
    #[arg(long, short, value_name = "ADDRESS", value_delimiter = ',')]
    endpoints: Vec<String>,
    /// The client's credentials [default: TALOSCONFIG, made from --secrets, or ~/.talos/config]
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,
    /// The context of the talosconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

struct Reader {
    credentials: Credentials,
    endpoints: Vec<String>,
    configs: Vec<Finished>,
    hostnames: Vec<String>,
    members: Vec<ClusterMember>,
}

impl Nodes {
    /// A node that cannot be read becomes an error in `findings`, unless none can.
    pub async fn read(
        self,
        secrets: Option<&Path>,
        keys: &Keys,
        findings: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<Vec<Finished>> {
        let talosconfig = self.talosconfig(secrets, keys)?;
        let credentials =
            Credentials::from_pem(&talosconfig.ca, &talosconfig.identity.certificate, &talosconfig.identity.key)?;
        let endpoints = if self.endpoints.is_empty() { talosconfig.endpoints } else { self.endpoints };
        let given = [self.addresses, self.nodes].concat();
        let known = if given.is_empty() { [talosconfig.nodes, endpoints.clone()].concat() } else { given.clone() };
        if known.is_empty() {
            return Err(crate::report::usage("the talosconfig lists no node: name their addresses"));
        }
        let mut reader =
            Reader { credentials, endpoints, configs: Vec::new(), hostnames: Vec::new(), members: Vec::new() };
        for (index, address) in known.iter().enumerate() {
            if !known[..index].contains(address) {
                findings.extend(reader.add(address).await.err().map(|error| unread(address, &error)));
            }
        }
        for member in std::mem::take(&mut reader.members) {
            match member_address(&member).filter(|_| given.is_empty()) {
                _ if reader.has(&member.hostname) => {}
                Some(address) => {
                    findings.extend(reader.add(&address).await.err().map(|error| unread(&address, &error)))
                }
                None => findings.push(Diagnostic::warning(
                    Code::IMPORT_MEMBERS,
                    format!("the cluster also has `{}`, which is not imported", member.hostname),
                )),
            }
        }
        if reader.configs.is_empty() {
            return Err(talforge_config::Diagnostics::from(std::mem::take(findings)).into());
        }
        Ok(reader.configs)
    }

    fn talosconfig(&self, secrets: Option<&Path>, keys: &Keys) -> anyhow::Result<Talosconfig> {
        let read = |path: &Path| Ok::<_, Diagnostic>(sops::open(&talforge_fs::read(path)?, keys)?.source);
        let named = self
            .talosconfig
            .clone()
            .or(std::env::var_os("TALOSCONFIG").filter(|path| !path.is_empty()).map(PathBuf::from));
        if let (None, Some(secrets)) = (&named, secrets) {
            return Ok(Talosconfig::admin("import", &Secrets::parse(&read(secrets)?)?)?);
        }
        let usual = std::env::home_dir().map(|home| home.join(".talos/config")).filter(|path| path.exists());
        let path = named.or(usual).context(
            "there is no talosconfig: name one with `--talosconfig`, or read finished configs with `--from`",
        )?;
        Ok(Talosconfig::parse_context(&read(&path)?, self.context.as_deref())?)
    }
}

fn unread(address: &str, error: &anyhow::Error) -> Diagnostic {
    Diagnostic::error(Code::NOT_IMPORTED, format!("the node at {address} cannot be read: {error:#}"))
}

fn member_address(member: &ClusterMember) -> Option<String> {
    let bytes = member.addresses.first()?.ip.as_slice();
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.ok().map(|address| address.to_string())
}

impl Reader {
    /// A member goes by its hostname with or without the domain.
    fn has(&self, hostname: &str) -> bool {
        self.hostnames.iter().any(|known| {
            known == hostname || hostname.split('.').next() == Some(known) || known.split('.').next() == Some(hostname)
        })
    }

    async fn add(&mut self, address: &str) -> anyhow::Result<()> {
        let target: Address = address.parse()?;
        let (mut client, mut via) = (Client::authenticated(&target, &self.credentials), Vec::new());
        let mut version = client.version().await;
        if version.as_ref().is_err_and(|error| error.is_silent()) && self.endpoints.iter().any(|other| other != address)
        {
            via = self.endpoints.iter().filter(|other| *other != address).cloned().collect();
            let proxies = via.iter().map(|proxy| proxy.parse()).collect::<Result<Vec<Address>, _>>()?;
            client = Client::via(&proxies, &target, &self.credentials);
            version = client.version().await;
        }
        let version = version?;
        let hostname = client.hostname().await?.unwrap_or_else(|| target.host());
        // An endpoint may be a shared address that leads to a node which has been read.
        if self.hostnames.contains(&hostname) {
            return Ok(());
        }
        let Some(config) = client.active_config().await? else { bail!("it has no config") };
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
        self.configs.push(Finished { name: hostname.clone(), config, running: Some(running) });
        self.hostnames.push(hostname);
        Ok(())
    }
}
