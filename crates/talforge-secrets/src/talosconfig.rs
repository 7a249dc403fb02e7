//! talosctl's client configuration.

use std::sync::Arc;
use std::time::Duration;

use talforge_config::go::base64;
use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic, Location, Secrets, Source};

use crate::bundle;
use crate::pki::{Identity, Leaf, YEAR};

/// One context of a talosconfig.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Talosconfig {
    /// Its name, which is the cluster's unless the user chose another.
    pub context: String,
    /// Whom talosctl dials, each a host with or without a port.
    pub endpoints: Vec<String>,
    /// Whom a call is for if talosctl is given no `--nodes`.
    pub nodes: Vec<String>,
    /// The certificates to trust, as PEM.
    pub ca: String,
    /// The client certificate, whose organizations are its roles.
    pub identity: Identity,
}

impl Talosconfig {
    /// The role that may do everything.
    pub const ADMIN: &str = "os:admin";
    /// The roles that a client may be given.
    pub const ROLES: [&str; 6] =
        [Self::ADMIN, "os:operator", "os:reader", "os:etcd:backup", "os:meta:writer", "os:image:verifier"];

    /// A context with a new client certificate, and no endpoints yet.
    pub fn issue(
        name: &str,
        secrets: &Secrets,
        roles: &[impl AsRef<str>],
        lifetime: Duration,
    ) -> Result<Self, Diagnostic> {
        let identity = bundle::authority(&secrets.os, "os")?.issue(&Leaf::client("", roles).lifetime(lifetime))?;
        Ok(Self { context: name.to_owned(), endpoints: vec![], nodes: vec![], ca: secrets.os.crt.clone(), identity })
    }

    /// An administrator's, for a year, as `talosctl gen config` writes it.
    pub fn admin(name: &str, secrets: &Secrets) -> Result<Self, Diagnostic> {
        Self::issue(name, secrets, &[Self::ADMIN], YEAR)
    }

    /// The current context of a file.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        Self::parse_context(source, None)
    }

    /// The named context of a file, or else its current one.
    pub fn parse_context(source: &Arc<Source>, name: Option<&str>) -> Result<Self, Diagnostic> {
        let fault = |message: String, at: &Location| Diagnostic::error(Code::TALOSCONFIG, message).at(at);
        let documents = yaml::parse(&source.to_secret())?;
        let file = documents.iter().find(|document| document.get("contexts").is_some_and(Node::is_map));
        let file =
            file.ok_or_else(|| fault("this is no talosconfig: it has no `contexts`".into(), &Location::whole(source)))?;
        let contexts = file.get("contexts").unwrap_or(file);
        let name = name.or_else(|| file.get("context")?.text()).unwrap_or_default();
        let context = contexts.get(name).ok_or_else(|| {
            let names: Vec<_> = contexts.entries().iter().filter_map(|(key, _)| key.text()).collect();
            fault(format!("there is no context `{name}`"), &contexts.location)
                .help(format!("it has: {}", names.join(", ")))
        })?;
        let pem = |key: &str| {
            let value = context.get(key).filter(|value| value.text().is_some_and(|text| !text.is_empty()));
            let value = value.ok_or_else(|| {
                fault(format!("the context `{name}` has no `{key}`"), &context.location)
                    .help("only a context with a client certificate can be used, not one that signs in through Omni")
            })?;
            let text = value.text().and_then(|text| String::from_utf8(base64::decode(text.trim())?).ok());
            text.ok_or_else(|| fault(format!("`{key}` must be PEM in base64"), &value.location))
        };
        let list = |key| {
            let items = context.get(key).into_iter().flat_map(|list| std::iter::once(list).chain(list.items()));
            items.filter_map(Node::text).map(|item| item.trim().to_owned()).collect()
        };
        Ok(Self {
            context: name.to_owned(),
            endpoints: list("endpoints"),
            nodes: list("nodes"),
            ca: pem("ca")?,
            identity: Identity { certificate: pem("crt")?, key: pem("key")? },
        })
    }

    /// A file with this as its only context, and the private key in it.
    pub fn to_yaml(&self) -> String {
        let list = |items: &[String]| Node::seq(items.iter().map(Node::string));
        let mut entries = vec![("endpoints", list(&self.endpoints))];
        if !self.nodes.is_empty() {
            entries.push(("nodes", list(&self.nodes)));
        }
        let pems = [("ca", &self.ca), ("crt", &self.identity.certificate), ("key", &self.identity.key)];
        entries.extend(pems.map(|(key, pem)| (key, Node::string(base64::encode(pem)))));
        let contexts = Node::map([(&self.context, Node::map(entries))]);
        yaml::print(&[Node::map([("context", Node::string(&self.context)), ("contexts", contexts)])], 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_what_it_writes_however_it_is_saved() {
        let mut config = Talosconfig::admin("1.10: x", &bundle::quick()).unwrap();
        (config.endpoints, config.nodes) = (vec!["[fd00::1]:50000".into()], vec!["cp-1".into()]);
        let windows: Vec<u8> = format!("\u{feff}{}", config.to_yaml().replace('\n', " \r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(Talosconfig::parse(&Source::from_bytes("talosconfig", &windows).unwrap()).unwrap(), config);
    }

    #[test]
    fn says_what_is_wrong_with_a_file() {
        let error = |text: &str| Talosconfig::parse(&Source::new("talosconfig", text)).unwrap_err().to_string();
        let texts = [
            "",
            "context: b\ncontexts: {a: {}}",
            "context: a\ncontexts: {a: {}}",
            "context: a\ncontexts:\n a: {ca: '?'}",
        ];
        insta::assert_snapshot!(texts.map(error).join("\n"), @r"
        talosconfig: this is no talosconfig: it has no `contexts`
        talosconfig:2: there is no context `b`
          help: it has: a
        talosconfig:2: the context `a` has no `ca`
          help: only a context with a client certificate can be used, not one that signs in through Omni
        talosconfig:3: `ca` must be PEM in base64
        ");
    }
}
