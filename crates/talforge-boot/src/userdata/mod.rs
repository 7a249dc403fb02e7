//! A config in the form that a platform reads it.

mod encoding;
mod join;
mod network;
mod pointer;
mod shares;

use std::sync::Arc;

use talforge_config::platform::Seed;
use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Config, Diagnostic, Platform, Source, Version};

pub use self::encoding::base64;
pub use self::join::Join;
pub use self::pointer::pointer;
pub use self::shares::Share;
use crate::Error;
use crate::seed::{Identity, Volume};

/// A config, and the machine that it is for. It has no `Debug`, since the config holds secrets.
pub struct UserData {
    /// It decides the encoding, the size limit and the kind of seed.
    pub platform: Platform,
    /// Unknown for a join config that is made without a project.
    pub talos: Option<Version>,
    /// It goes into a seed's and VMware's metadata. Plain user data has no place for it.
    pub machine: Identity,
    /// The YAML text, before any compression or base64.
    pub config: String,
    /// Where the config's bytes come from, the largest first.
    pub shares: Vec<Share>,
    /// The platform's own network file.
    pub network: Option<Arc<Source>>,
}

impl UserData {
    /// For a config that belongs to no node.
    pub fn new(platform: Platform, config: String) -> Self {
        Self { platform, talos: None, machine: Identity::default(), config, shares: Vec::new(), network: None }
    }

    /// For a config other than the node's own, such as a [`Join`]'s.
    pub fn for_node(node: &talforge_project::Node, config: String) -> Self {
        let talos = Some(node.settings.talos.clone());
        Self { talos, machine: Identity::of(node), ..Self::new(node.settings.platform, config) }
    }

    /// For a node's rendered config. The metadata takes a hostname that a fragment sets.
    pub fn of_config(node: &talforge_project::Node, config: &Config) -> Self {
        let mut data = Self::for_node(node, config.to_yaml());
        data.shares = Share::of(config.to_nodes());
        data.machine.hostname = config.hostname().map(|name| name.str().to_owned()).or(data.machine.hostname);
        data
    }

    /// The bytes that the provider's own command line tool takes.
    pub fn for_provider(&self) -> Result<Vec<u8>, Error> {
        self.refuse_network()?;
        let (payload, facts) = (self.payload()?, self.platform.facts().user_data);
        if facts.ascii_only && !payload.is_ascii() {
            let what = if self.config.is_ascii() { "fits only in gzip" } else { "holds more than ASCII" };
            let message = format!("the config {what}, which {}'s command line tool cannot carry", self.platform);
            return Err(problem(message).help("give --format base64 to the API, a template or Terraform").into());
        }
        Ok(if facts.base64 { base64(&payload).into() } else { payload })
    }

    /// The same for an API that takes base64.
    pub fn for_api(&self) -> Result<String, Error> {
        self.refuse_network()?;
        Ok(base64(&self.payload()?))
    }

    /// The volume that Talos reads on this platform.
    pub fn volume(&self) -> Result<Volume, Error> {
        let network = self.network.as_ref();
        match self.platform.facts().user_data.seed {
            Some(Seed::Cidata) => {
                if let Some(source) = network {
                    network::check_nocloud(source, self.talos.as_ref())?;
                }
                Ok(Volume::cidata(&self.machine, Some(&self.config), network.map(|source| source.text())))
            }
            Some(Seed::ConfigDrive) => {
                if let Some(source) = network {
                    network::check_openstack(source)?;
                }
                Ok(Volume::config_drive(&self.machine, &self.config, network.map(|source| source.text())))
            }
            Some(Seed::MetalIso) => self.refuse_network().map(|()| Volume::metal_iso(&self.config)),
            None => Err(self.lacks("a seed volume", "metal, nocloud and openstack do")),
        }
    }

    /// VMware's settings as `guestinfo.<key>=<value>` lines, each an argument for `govc vm.change -e`.
    pub fn guestinfo(&self) -> Result<String, Error> {
        Ok(self.vmware_properties()?.iter().map(|(key, value)| format!("guestinfo.{key}={value}\n")).collect())
    }

    /// The same as the XML of `guestinfo.ovfEnv`. Base64 needs no escaping.
    pub fn ovf_environment(&self) -> Result<String, Error> {
        const NAMESPACE: &str = "http://schemas.dmtf.org/ovf/environment/1";
        let line = |(key, value): &(&str, String)| format!("    <Property oe:key=\"{key}\" oe:value=\"{value}\"/>\n");
        let properties: String = self.vmware_properties()?.iter().map(line).collect();
        Ok(format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
             <Environment xmlns=\"{NAMESPACE}\" xmlns:oe=\"{NAMESPACE}\" oe:id=\"\">\n  \
             <PropertySection>\n{properties}  </PropertySection>\n</Environment>\n"
        ))
    }

    fn vmware_properties(&self) -> Result<[(&'static str, String); 2], Error> {
        if self.platform != Platform::Vmware {
            return Err(self.lacks("guestinfo or an OVF environment", "only vmware does"));
        }
        // Without a network of version 2, Talos refuses the hostname too.
        let network = self.network.as_ref().map(|source| network::vmware(source, self.talos.as_ref())).transpose()?;
        let network = ("network", network.unwrap_or_else(|| Node::map([("version", Node::int(2))])));
        let fields = self.machine.metadata().into_iter().map(|(key, value)| (key, Node::string(value)));
        let metadata = yaml::print(&[Node::map(fields.chain([network]))], 2);
        self.check_limit(metadata.len(), "the metadata")?;
        Ok([("talos.config", base64(&self.payload()?)), ("metadata", base64(metadata.as_bytes()))])
    }

    /// A form with no place for the network file refuses it. Dropped in silence, it would leave a machine unreachable.
    fn refuse_network(&self) -> Result<(), Error> {
        let Some(source) = &self.network else { return Ok(()) };
        let help = match self.platform {
            Platform::Nocloud | Platform::Openstack => "write a seed: give --out a name that ends in .iso, .img or /",
            Platform::Vmware => "use --format guestinfo or --format ovf-env",
            _ => "only nocloud, openstack and vmware have a network file; set the network in a fragment",
        };
        Err(problem(format!("this form of user data cannot carry {}", source.name())).help(help).into())
    }

    fn lacks(&self, what: &str, help: &str) -> Error {
        problem(format!("Talos does not read {what} on {}", self.platform)).help(help).into()
    }
}

fn problem(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::USERDATA, message)
}
