//! The config that joins a machine to SideroLink, as Omni runs it.

use talforge_config::yaml::{self, Node};
use talforge_config::{Capability, Version};

use super::{pointer, problem};
use crate::Error;

/// The server's address inside the tunnel.
const SERVER: &str = "[fdae:41e4:649b:9303::1]";

/// It has no `Debug`: the URL holds the join token.
pub struct Join {
    url: String,
    events: String,
    logs: String,
}

impl Join {
    /// The default port of the server's event sink, inside the tunnel.
    pub const EVENTS_PORT: u16 = 8090;
    /// The default port for kernel logs, inside the tunnel.
    pub const LOGS_PORT: u16 = 8092;

    /// No error quotes `url`.
    pub fn new(url: &str, events_port: u16, logs_port: u16) -> Result<Self, Error> {
        if !matches!(pointer::parse(url, &["https", "grpc"])?.path(), "" | "/") {
            let error = problem("Talos refuses a SideroLink URL with a path");
            return Err(error.help("it looks like https://omni.example.com?jointoken=TOKEN").into());
        }
        Ok(Self {
            url: url.into(),
            events: format!("{SERVER}:{events_port}"),
            logs: format!("tcp://{SERVER}:{logs_port}"),
        })
    }

    /// The three documents as YAML. A release that does not know them is refused, if `talos` is known.
    pub fn config(&self, talos: Option<&Version>) -> Result<String, Error> {
        if let Some(talos) = talos.filter(|talos| !talos.has(Capability::SiderolinkDocuments)) {
            let error = problem(format!("Talos {talos} joins SideroLink only by kernel arguments"));
            return Err(error.help("use --format kernel-args").into());
        }
        let document = |kind, fields: &[(&str, &str)]| {
            let head = [("apiVersion", "v1alpha1"), ("kind", kind)];
            Node::map(head.iter().chain(fields).map(|(key, value)| (*key, Node::string(*value))))
        };
        let documents = [
            document("SideroLinkConfig", &[("apiUrl", &self.url)]),
            document("EventSinkConfig", &[("endpoint", &self.events)]),
            document("KmsgLogConfig", &[("name", "omni-kmsg"), ("url", &self.logs)]),
        ];
        Ok(yaml::print(&documents, 4))
    }

    /// The same three settings for a kernel command line, which older releases read too.
    pub fn kernel_args(&self) -> String {
        format!("siderolink.api={} talos.events.sink={} talos.logging.kernel={}", self.url, self.events, self.logs)
    }
}
