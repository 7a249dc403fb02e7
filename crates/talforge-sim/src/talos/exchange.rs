//! Proxying: from the machine that was dialled to those that a request is for.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use talforge_api::proto::methods;
use talforge_api::{Address, Code};
use tonic::Status;

use super::dispatch::{Answer, Context, Role, is_resource_call};
use super::wire::{self, Reply};
use crate::node::{Mode, Node};
use crate::release::Feature;
use crate::world::World;
use crate::{Call, Fault};

/// What becomes of the answer.
pub enum Fate {
    /// It leaves after this time.
    Answered(Duration),
    /// The request is dropped, so the client sees an error.
    Lost,
    /// It never comes. See [`crate::Simulator::interrupt_after`].
    Withheld,
}

pub struct Exchange<'a> {
    /// The index of the machine that the client is connected to.
    pub dialled: usize,
    /// Nothing if the client showed no certificate, as in maintenance mode.
    pub roles: Option<Vec<String>>,
    pub path: &'a str,
    pub messages: Vec<Bytes>,
    pub fate: Fate,
}

impl Exchange<'_> {
    /// The header `node` names one target, whose answer passes unchanged. `nodes` names any number.
    pub fn route(&mut self, world: &mut World, headers: &HeaderMap) -> Answer<Reply> {
        let values = |key| headers.get_all(key).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>();
        match (values("nodes").as_slice(), values("node").as_slice()) {
            // Maintenance mode ignores both keys, and so acts on a request that was meant for another machine.
            _ if self.roles.is_none() => self.deliver(world, self.dialled),
            ([], []) => self.deliver(world, self.dialled),
            ([], [target]) => self.deliver(world, self.resolve(world, target)?),
            ([], _) => Err(Status::invalid_argument("node metadata must be single-valued")),
            _ if is_resource_call(self.path) => {
                Err(Status::invalid_argument("one-2-many proxying is not supported for COSI methods"))
            }
            (targets, _) => {
                let mut replies = Vec::new();
                for target in targets {
                    let reply = match self.resolve(world, target) {
                        Err(status) if status.code() == Code::PermissionDenied => return Err(status),
                        resolved => resolved.and_then(|index| self.deliver(world, index)),
                    };
                    replies.push((*target, reply));
                }
                Ok(wire::fan_in(self.path, replies))
            }
        }
    }

    /// A real proxy always dials port 50000. Simulated machines may share a host, so a target may name a port.
    fn resolve(&self, world: &World, target: &str) -> Answer<usize> {
        let unreachable = |why: &str| Status::unavailable(format!("connection error: dial {target}: {why}"));
        let address: Address = target.parse().map_err(|_| unreachable("no such host"))?;
        let host = address.host();
        let has_host = |node: &Node| {
            node.machine.address.ip().to_string() == host
                || node.machine.aliases.contains(&host)
                || node.hostname() == host
        };
        let proxy = &world.nodes[self.dialled];
        let exact = world.nodes.iter().position(|node| node.machine.address.port() == address.port() && has_host(node));
        // A target without a port that is the proxy's own host means the proxy.
        let own = (has_host(proxy) && !target.ends_with(&format!(":{}", address.port()))).then_some(self.dialled);
        let index = exact.or(own).or_else(|| world.nodes.iter().position(|node| node.hostname() == host));
        if index == Some(self.dialled) {
            return Ok(self.dialled);
        }
        if !proxy.is_control_plane() {
            return Err(Status::permission_denied("no request forwarding"));
        }
        let index = index.ok_or_else(|| unreachable("connection refused"))?;
        let node = &world.nodes[index];
        let trusted = node.boot.issuer.as_ref().zip(proxy.boot.config.as_ref());
        match node.face.borrow().mode {
            Mode::Cluster if trusted.is_some_and(|(ca, proxy)| proxy.accepted_cas().contains(&ca.certificate)) => {
                Ok(index)
            }
            Mode::Maintenance if node.machine.maintenance_address.is_some() => Err(unreachable("connection refused")),
            Mode::Closed => Err(unreachable("connection refused")),
            Mode::Mute => Err(unreachable("i/o timeout")),
            _ => Err(unreachable("x509: certificate signed by unknown authority")),
        }
    }

    fn deliver(&mut self, world: &mut World, index: usize) -> Answer<Reply> {
        let is_open = world.nodes[index].has(Feature::OpenEtcdStatus);
        let asks_state = [methods::ETCD_STATUS.0, methods::ETCD_ALARM_LIST.0].contains(&self.path);
        let asks_members = self.path == methods::ETCD_MEMBER_LIST.0;
        let role = |name: &String| match name.as_str() {
            "os:admin" => Role::Admin,
            "os:operator" => Role::Operator,
            "os:etcd:backup" if self.path == methods::ETCD_SNAPSHOT.0 => Role::Operator,
            "os:etcd:backup" if is_open && (asks_state || asks_members) => Role::Reader,
            "os:reader" if is_open || !asks_state => Role::Reader,
            _ => Role::Nobody,
        };
        // Maintenance mode gives everybody the rights of a reader.
        let role = self.roles.as_ref().map_or(Some(Role::Reader), |names| names.iter().map(role).max());
        let (role, messages) = (role.unwrap_or(Role::Nobody), self.messages.as_slice());
        let mut context = Context { world, index, role, messages, detail: String::new(), changes: false, takes: 0 };
        let reply = context.dispatch(self.path);
        let Context { detail, changes, takes, .. } = context;

        let (service, method) = self.path.rsplit_once('/').unwrap_or_default();
        let call = Call {
            node: world.nodes[index].name().to_owned(),
            method: match service {
                "/machine.MachineService" => method.to_owned(),
                other => format!("{}/{method}", other.rsplit('.').next().unwrap_or_default()),
            },
            detail,
            authenticated: self.roles.is_some(),
            proxy: (index != self.dialled).then(|| world.nodes[self.dialled].name().to_owned()),
            changes,
            refusal: reply.as_ref().err().map(Status::code),
        };
        self.fate = if !world.journal.record(call) {
            Fate::Withheld
        } else if changes && world.nodes[index].strikes(Fault::LoseReply) {
            Fate::Lost
        } else {
            Fate::Answered(if world.clock.stopped { Duration::ZERO } else { world.clock.scale(takes) })
        };
        reply
    }
}
