//! Bootstrap, and the calls about etcd.

use std::net::SocketAddr;

use talforge_api::proto::common::Data;
use talforge_api::proto::etcd::{self, AlarmType};
use talforge_api::proto::machine;
use talforge_config::Capability;
use tonic::Status;

use super::dispatch::{Answer, Context};
use crate::Fault;
use crate::etcd::{Cluster, Service, snapshot};
use crate::kubernetes::Store;

const CHUNK: usize = 32 << 10;

/// Looks at this machine alone, as Talos does: nothing stops a second cluster.
pub fn bootstrap(context: &mut Context, request: machine::BootstrapRequest) -> Answer<machine::Bootstrap> {
    (context.changes, context.detail) = (true, if request.recover_etcd { "recover" } else { "" }.to_owned());
    let world = &mut *context.world;
    let node = &mut world.nodes[context.index];
    if !node.boot.cri {
        return Err(Status::failed_precondition("bootstrap is not available yet"));
    }
    if !node.is_control_plane() {
        let refusal =
            if node.has(Capability::OrdinaryMaintenance) { Status::unimplemented } else { Status::failed_precondition };
        return Err(refusal("bootstrap is only available on control plane nodes"));
    }
    if !node.boot.time_synced {
        return Err(Status::failed_precondition("time is not in sync yet"));
    }
    if node.disk.etcd.is_some() {
        return Err(Status::already_exists("etcd data directory is not empty"));
    }
    if request.recover_etcd {
        // The restore comes after the answer, so its failure shows only in the service.
        let uploaded = node.disk.uploaded_snapshot.take().unwrap_or_default();
        match snapshot::read(&uploaded, request.recover_skip_hash_check) {
            Ok(objects) => world.store.restore(objects),
            Err(reason) => {
                node.boot.etcd = Service::Failed(reason);
                return Ok(machine::Bootstrap {});
            }
        }
    }
    if node.boot.services {
        node.boot.etcd = Service::Preparing;
    }
    let from_nothing = !request.recover_etcd && !world.etcd.clusters.is_empty();
    if from_nothing && world.nodes.iter().all(|node| node.disk.etcd.is_none()) {
        world.store = Store::new();
    }
    world.etcd.found(&mut world.nodes[context.index]);
    Ok(machine::Bootstrap {})
}

fn cluster<'a>(context: &'a mut Context, what: &str) -> Answer<&'a mut Cluster> {
    context.control_plane(what)?;
    context.world.etcd.reach(&context.world.nodes[context.index])
}

pub fn members(context: &mut Context, _: etcd::EtcdMemberListRequest) -> Answer<etcd::EtcdMembers> {
    let members = cluster(context, "member list")?.members.iter().map(|member| {
        let url = |port| format!("https://{}", SocketAddr::new(member.ip, port));
        etcd::EtcdMember {
            id: member.id,
            hostname: if member.started { member.hostname.clone() } else { String::new() },
            peer_urls: vec![url(2380)],
            client_urls: member.started.then(|| url(2379)).into_iter().collect(),
            is_learner: member.learner,
        }
    });
    let members: Vec<_> = members.collect();
    Ok(etcd::EtcdMembers { legacy_members: members.iter().map(|member| member.hostname.clone()).collect(), members })
}

pub fn status(context: &mut Context, (): ()) -> Answer<etcd::EtcdStatus> {
    context.control_plane("etcd status")?;
    let (world, node) = (&*context.world, &context.world.nodes[context.index]);
    let (cluster, member) =
        world.etcd.local(node).ok_or_else(|| Status::unknown("error connecting to etcd: connection refused"))?;
    let errors = [(cluster.leader.is_none(), "etcdserver: no leader"), (node.suffers(Fault::Alarm), "alarm:NOSPACE")];
    let status = etcd::EtcdMemberStatus {
        member_id: member.id,
        is_learner: member.learner,
        leader: cluster.leader.unwrap_or_default(),
        raft_term: cluster.term,
        raft_index: world.store.revision,
        raft_applied_index: world.store.revision,
        errors: errors.into_iter().filter(|(raised, _)| *raised).map(|(_, error)| error.to_owned()).collect(),
        ..etcd::EtcdMemberStatus::default()
    };
    Ok(etcd::EtcdStatus { member_status: Some(status) })
}

pub fn alarms(context: &mut Context, (): ()) -> Answer<etcd::EtcdAlarm> {
    cluster(context, "etcd alarm list")?;
    let raised = context.world.nodes.iter().filter(|node| node.suffers(Fault::Alarm)).filter_map(|node| node.disk.etcd);
    let alarms = raised.map(|member| etcd::EtcdMemberAlarm { member_id: member.id, alarm: AlarmType::Nospace.into() });
    Ok(etcd::EtcdAlarm { member_alarms: alarms.collect() })
}

pub fn forfeit(context: &mut Context, _: etcd::EtcdForfeitLeadershipRequest) -> Answer<etcd::EtcdForfeitLeadership> {
    context.changes = true;
    let own = context.node().disk.etcd.map(|membership| membership.id);
    let cluster = cluster(context, "etcd forfeit leadership")?;
    if cluster.members.len() == 1 {
        return Err(Status::unknown("cannot forfeit leadership, only one member"));
    }
    let heir = cluster.voters().find(|member| cluster.leader == own && member.alive && Some(member.id) != own);
    let Some((id, member)) = heir.map(|heir| (heir.id, heir.hostname.clone())) else { return Ok(Default::default()) };
    (cluster.leader, cluster.term) = (Some(id), cluster.term + 1);
    Ok(etcd::EtcdForfeitLeadership { member })
}

pub fn leave(context: &mut Context, _: etcd::EtcdLeaveClusterRequest) -> Answer<etcd::EtcdLeaveCluster> {
    context.changes = true;
    context.control_plane("etcd leave")?;
    context.world.etcd.leave(&mut context.world.nodes[context.index]).map(|()| etcd::EtcdLeaveCluster {})
}

pub fn remove(context: &mut Context, request: etcd::EtcdRemoveMemberRequest) -> Answer<etcd::EtcdRemoveMember> {
    (context.changes, context.detail) = (true, format!("{:016x}", request.member_id));
    cluster(context, "etcd remove member")?.remove(request.member_id).map(|()| etcd::EtcdRemoveMember {})
}

pub fn snapshot(context: &mut Context, _: etcd::EtcdSnapshotRequest) -> Answer<Vec<Data>> {
    cluster(context, "etcd snapshot")?;
    let file = snapshot::write(context.world.store.entries());
    let file = file.ok_or_else(|| Status::resource_exhausted("a simulated snapshot holds 65,535 objects at most"))?;
    Ok(file.chunks(CHUNK).map(|chunk| Data { bytes: chunk.to_vec().into() }).collect())
}

/// Only stores the upload.
pub fn recover(context: &mut Context, chunks: Vec<Data>) -> Answer<etcd::EtcdRecover> {
    context.changes = true;
    context.control_plane("etcd recover")?;
    if !context.node().boot.cri {
        return Err(Status::failed_precondition("etcd service is not ready for recovery yet"));
    }
    context.node().disk.uploaded_snapshot = Some(chunks.iter().flat_map(|chunk| chunk.bytes.iter().copied()).collect());
    Ok(etcd::EtcdRecover {})
}
