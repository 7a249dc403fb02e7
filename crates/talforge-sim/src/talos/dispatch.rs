//! Which handler a method has, and who may call it.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use talforge_api::proto::{Download, Replies, Unary, Upload, methods};
use tonic::Status;

use super::wire::{self, Reply};
use super::{apply, control_plane, etcd, facts, files, lifecycle, logs, resources, services, storage};
use crate::config::NodeConfig;
use crate::node::Node;
use crate::release::Feature;
use crate::world::World;

pub type Answer<T> = Result<T, Status>;

/// What a handler works on.
pub struct Context<'a> {
    pub world: &'a mut World,
    /// Of the machine that the request is for.
    pub index: usize,
    pub role: Role,
    /// The encoded requests. Only an upload has more than one.
    pub messages: &'a [Bytes],
    /// For the record.
    pub detail: String,
    /// A handler sets this early, so that a refused change is in the record too.
    pub changes: bool,
    /// Simulated seconds until the answer leaves.
    pub takes: u16,
}

/// Each may do all that those before it may.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Nobody,
    Reader,
    Operator,
    Admin,
}

impl Context<'_> {
    pub fn node(&mut self) -> &mut Node {
        &mut self.world.nodes[self.index]
    }

    pub fn in_maintenance(&self) -> bool {
        self.world.nodes[self.index].boot.first_config.is_none()
    }

    /// The config, or Talos's refusal of `what` on any other machine.
    pub fn control_plane(&mut self, what: &str) -> Answer<Arc<NodeConfig>> {
        let config = self.node().boot.config.clone().filter(|config| config.is_control_plane());
        config.ok_or_else(|| Status::unimplemented(format!("{what} is only available on control plane nodes")))
    }

    fn request<Q: Message + Default>(&self) -> Answer<Q> {
        wire::decode(self.messages.first().ok_or_else(|| Status::internal("there is no request"))?)
    }

    // The shapes of a call. Each takes its method only so that the compiler checks the handler's messages against it.
    fn unary<Q, R>(&mut self, _: Unary<Q, Replies<R>>, handler: fn(&mut Self, Q) -> Answer<R>) -> Answer<Reply>
    where
        Q: Message + Default,
        R: Message + Default + Debug,
    {
        Ok(Reply::Enveloped(vec![handler(self, self.request()?)?.encode_to_vec()]))
    }

    fn stream<Q, R>(&mut self, _: Download<Q, R>, handler: fn(&mut Self, Q) -> Answer<Vec<R>>) -> Answer<Reply>
    where
        Q: Message + Default,
        R: Message,
    {
        self.download(handler)
    }

    fn download<Q: Message + Default, R: Message>(
        &mut self,
        handler: fn(&mut Self, Q) -> Answer<Vec<R>>,
    ) -> Answer<Reply> {
        Ok(Reply::Messages(handler(self, self.request()?)?.iter().map(Message::encode_to_vec).collect()))
    }

    fn upload<Q, R>(&mut self, _: Upload<Q, Replies<R>>, handler: fn(&mut Self, Vec<Q>) -> Answer<R>) -> Answer<Reply>
    where
        Q: Message + Default,
        R: Message + Default + Debug,
    {
        let requests = self.messages.iter().map(|message| wire::decode(message)).collect::<Answer<_>>()?;
        Ok(Reply::Enveloped(vec![handler(self, requests)?.encode_to_vec()]))
    }

    fn permit(&mut self, path: &str, needs: Role) -> Answer<()> {
        let open_in_maintenance = path == methods::APPLY.0 || path == methods::DISKS.0 || is_resource_call(path);
        if self.in_maintenance() {
            if open_in_maintenance {
                return Ok(());
            }
            if !self.node().has(Feature::OrdinaryMaintenance) {
                return Err(Status::unimplemented("API is not implemented in maintenance mode"));
            }
        }
        if self.role < needs {
            return Err(Status::permission_denied("not authorized"));
        }
        Ok(())
    }

    pub fn dispatch(&mut self, path: &str) -> Answer<Reply> {
        /// Each row: the method, the release that brought it, the role that it needs, and its handler.
        macro_rules! route {
            ($($method:ident $(if $since:ident)?, $role:ident, $shape:ident($handler:path);)*) => {
                $(if path == methods::$method.0 $(&& self.node().has(Feature::$since))? {
                    self.permit(path, Role::$role)?;
                    return self.$shape(methods::$method, $handler);
                })*
            };
        }
        route! {
            RESOURCE_GET, Reader, bare(resources::get);
            RESOURCE_LIST, Reader, stream(resources::list);
            VERSION, Reader, unary(facts::version);
            DISKS, Reader, unary(storage::list_disks);
            SERVICE_LIST, Reader, unary(services::list);
            SERVICE_RESTART, Operator, unary(services::restart);
            DMESG, Reader, stream(logs::dmesg);
            LOGS, Reader, stream(logs::logs);
            CONTAINERS, Reader, unary(control_plane::containers);
            READ, Admin, stream(files::read);
            KUBECONFIG, Admin, stream(facts::kubeconfig);
            EVENTS, Reader, follow(facts::events);
            APPLY, Admin, unary(apply::apply);
            REBOOT, Operator, unary(lifecycle::reboot);
            RESET, Admin, unary(lifecycle::reset);
            UPGRADE, Admin, unary(lifecycle::upgrade);
            IMAGE_PULL if ImagePull, Operator, unary(lifecycle::pull);
            IMAGE_SERVICE_PULL if LifecycleService, Operator, stream(lifecycle::pull_by_service);
            LIFECYCLE_UPGRADE if LifecycleService, Admin, stream(lifecycle::write_upgrade);
            BOOTSTRAP, Admin, unary(etcd::bootstrap);
            ETCD_MEMBER_LIST, Reader, unary(etcd::members);
            ETCD_STATUS if EtcdStatus, Reader, unary(etcd::status);
            ETCD_ALARM_LIST if EtcdStatus, Reader, unary(etcd::alarms);
            ETCD_FORFEIT_LEADERSHIP, Admin, unary(etcd::forfeit);
            ETCD_LEAVE, Admin, unary(etcd::leave);
            ETCD_REMOVE_MEMBER, Admin, unary(etcd::remove);
            ETCD_SNAPSHOT, Operator, stream(etcd::snapshot);
            ETCD_RECOVER, Admin, upload(etcd::recover);
        }
        // Its messages are the simulator's own.
        if path == methods::LIST.0 {
            self.permit(path, Role::Reader)?;
            return self.download(files::list);
        }
        Err(Status::unimplemented(format!("this simulated machine has no method {path}")))
    }

    /// One answer, without the envelope of Talos's own services.
    fn bare<Q: Message + Default, R: Message>(
        &mut self,
        _: Unary<Q, R>,
        handler: fn(&mut Self, Q) -> Answer<R>,
    ) -> Answer<Reply> {
        Ok(Reply::Messages(vec![handler(self, self.request()?)?.encode_to_vec()]))
    }

    /// A stream that stays open.
    fn follow<Q: Message + Default, R>(
        &mut self,
        _: Download<Q, R>,
        handler: fn(&mut Self, Q) -> Reply,
    ) -> Answer<Reply> {
        Ok(handler(self, self.request()?))
    }
}

pub fn is_resource_call(path: &str) -> bool {
    path.starts_with("/cosi.")
}
