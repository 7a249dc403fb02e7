//! What the simulated factory and its object store answer.

use std::sync::Arc;

use serde_json::{Value, json};
use talforge_config::{Diagnostics, Schematic, Source, Version, yaml};

use super::server::Reply;
use super::{Fault, Request, State, assets};
use crate::measure::Measure;

const EXTENSIONS: &[&str] = &[
    "siderolabs/amd-ucode",
    "siderolabs/gvisor",
    "siderolabs/i915",
    "siderolabs/intel-ucode",
    "siderolabs/iscsi-tools",
    "siderolabs/qemu-guest-agent",
    "siderolabs/tailscale",
    "siderolabs/util-linux-tools",
    "siderolabs/zfs",
];
const FORMER_NAMES: &[&str] = &["siderolabs/i915-ucode"];
const OVERLAYS: &[&str] = &["rpi_generic", "rpi_5", "rock64", "turingrk1"];

impl State {
    pub fn factory(&mut self, request: &Request) -> Reply {
        let wanted = self.behaviour.authorization.as_ref();
        if wanted.is_some() && request.headers.get("authorization") != wanted {
            return Reply::new(401, "authentication required");
        }
        let listing = |names: &[&str]| {
            Reply::new(200, Value::from_iter(names.iter().map(|name| json!({"name": name}))).to_string())
        };
        let releases = &self.behaviour.releases;
        match (request.method.as_str(), &request.path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            (_, ["v2" | "token", ..]) => self.registry.answer(request),
            ("GET" | "HEAD", ["image", id, version, name]) => self.image(id, version, name),
            _ if self.fetch_only => Reply::new(403, "forbidden"),
            ("POST", ["schematics"]) => {
                self.register(&request.body).unwrap_or_else(|error| Reply::new(400, error.to_string()))
            }
            ("GET", ["versions"]) => Reply::new(200, json!(releases).to_string()),
            ("GET", ["version", release, ..]) if !releases.is_empty() && !releases.contains(release) => {
                Reply::new(404, "version is not available")
            }
            ("GET", ["version", _, "extensions", "official"]) => listing(EXTENSIONS),
            ("GET", ["version", _, "overlays", "official"]) => listing(OVERLAYS),
            _ => Reply::new(404, "not found"),
        }
    }

    /// Like S3, it serves ranges, and refuses a presigned request that carries credentials too.
    pub fn object_store(&mut self, request: &Request) -> Reply {
        if request.headers.contains_key("authorization") {
            return Reply::new(400, "only one way to authenticate is allowed");
        }
        let Some(content) = self.file(request.path.trim_start_matches('/')) else { return Reply::new(404, "") };
        let etag = format!("\"{}\"", Measure::of(&*content).digest.hex());
        let is_unchanged = request.headers.get("if-range").is_none_or(|known| *known == etag);
        let range = if is_unchanged { request.headers.get("range") } else { None };
        let start = range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<usize>().ok());
        let reply = match start.filter(|start| *start < content.len()) {
            Some(start) => Reply::new(206, &content[start..])
                .header("Content-Range", &format!("bytes {start}-{}/{}", content.len() - 1, content.len())),
            None => Reply::new(200, content.to_vec()),
        };
        self.with_fault(reply.header("ETag", &etag))
    }

    pub fn file(&mut self, name: &str) -> Option<Arc<Vec<u8>>> {
        if !self.files.contains_key(name) {
            self.files.insert(name.into(), Arc::new(assets::build(name)?));
        }
        self.files.get(name).cloned()
    }

    fn register(&mut self, body: &[u8]) -> Result<Reply, Diagnostics> {
        let mut schematic = Schematic::parse(&Source::from_bytes("request", body)?)?;
        if let Some((owner, text)) = self.behaviour.owner.as_ref().zip(schematic.text()) {
            schematic = Schematic::parse(&Source::new("request", format!("owner: {}\n{text}", yaml::quote(owner))))?;
        }
        let reply = Reply::new(201, json!({"id": schematic.id(), "schematic": schematic.text()}).to_string());
        self.schematics.insert(schematic.id().clone(), schematic);
        Ok(reply)
    }

    fn image(&mut self, id: &str, version: &str, name: &str) -> Reply {
        let Some(schematic) = id.parse().ok().and_then(|id| self.schematics.get(&id)) else {
            return Reply::new(404, "no such schematic");
        };
        if version.parse::<Version>().is_err() {
            return Reply::new(500, "internal server error");
        }
        let mut names =
            schematic.extensions().iter().chain(schematic.overlay()).map(|requested| requested.name.as_str());
        if let Some(name) = names.find(|name| ![EXTENSIONS, FORMER_NAMES, OVERLAYS].concat().contains(name)) {
            return Reply::new(400, format!("{name} does not exist for {version}"));
        }
        let (name, checksum) = name.strip_suffix(".sha256").map_or((name, false), |name| (name, true));
        match self.file(name) {
            None => Reply::new(400, "no such asset"),
            Some(_) if checksum && self.behaviour.owner.is_none() => Reply::new(402, "enterprise only"),
            Some(content) if checksum => Reply::new(200, format!("{}  {name}\n", Measure::of(&*content).digest.hex())),
            Some(_) if self.behaviour.redirects => {
                Reply::new(302, "").header("Location", &format!("{}/{name}?signature=presigned", self.object_store))
            }
            Some(content) => self.with_fault(Reply::new(200, content.to_vec())),
        }
    }

    fn with_fault(&mut self, mut reply: Reply) -> Reply {
        match self.faults.pop_front() {
            Some(Fault::Status(status)) => return Reply::new(status, "simulated fault"),
            fault => reply.fault = fault,
        }
        reply
    }
}
