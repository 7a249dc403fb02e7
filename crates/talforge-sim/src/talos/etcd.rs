//! Bootstrap, and the calls about etcd.

use std::net::SocketAddr;

use talforge_api::proto::common::Data;
use talforge_api::proto::etcd::{self, AlarmType};
use talforge_api::proto::machine;
use tonic::Status;

use super::dispatch::{Answer, Context};
use crate::Fault;
use crate::config::NodeConfig;
use crate::etcd::{Cluster, Founding, NOT_RUNNING, snapshot};
use crate::image::name_and_tag;
use crate::release::Feature;

const CHUNK: usize = 32 << 10;
/// How long a request waits for a leader before it fails.
const LEADERLESS: u16 = 7;

/// Looks at this machine alone, as Talos does: nothing stops a second cluster.
pub fn bootstrap(context: &mut Context, request: machine::BootstrapRequest) -> Answer<machine::Bootstrap> {
    (context.changes, context.detail) = (true, if request.recover_etcd { "recover" } else { "" }.to_owned());
    let world = &mut *context.world;
    let node = &mut world.nodes[context.index];
    node.boot.log.machined("bootstrap request received");
    if !node.boot.cri {
        return Err(Status::failed_precondition("bootstrap is not available yet"));
    }
    if !node.is_control_plane() {
        let refusal =
            if node.has(Feature::OrdinaryMaintenance) { Status::unimplemented } else { Status::failed_precondition };
        return Err(refusal("bootstrap is only available on control plane nodes"));
    }
    if !node.boot.time_synced {
        return Err(Status::failed_precondition("time is not in sync yet"));
    }
    if node.disk.etcd.is_some() {
        return Err(Status::already_exists("etcd data directory is not empty"));
    }
    // The restore comes after the answer, so its failure shows only in the service.
    let founding = if !request.recover_etcd {
        Founding::Empty
    } else if node.strikes(Fault::FailRestore) {
        Founding::Restore(Err("error recovering from the snapshot: no space left on device"))
    } else {
        let uploaded = node.disk.uploaded_snapshot.as_deref().unwrap_or_default();
        Founding::Restore(snapshot::read(uploaded, request.recover_skip_hash_check))
    };
    world.etcd.bootstrap(node, founding, &mut world.store).map_err(Status::unknown)?;
    Ok(machine::Bootstrap {})
}

/// etcd's errors have no gRPC status of their own, so all of them arrive as Unknown.
fn cluster<'a>(context: &'a mut Context, what: &str) -> Answer<&'a mut Cluster> {
    context.control_plane(what)?;
    if context.changes && context.node().strikes(Fault::LeaderChange) {
        return Err(Status::unknown("etcdserver: leader changed"));
    }
    if is_leaderless(context) {
        context.takes = LEADERLESS;
    }
    context.world.etcd.reach(&context.world.nodes[context.index])
}

fn is_leaderless(context: &Context) -> bool {
    let local = context.world.etcd.local(&context.world.nodes[context.index]);
    local.is_some_and(|(cluster, member)| !member.learner && cluster.leader.is_none())
}

/// etcd learns the name and the client URL of a member only when that has started.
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
    let (cluster, member) = world.etcd.local(node).ok_or_else(|| Status::unknown(NOT_RUNNING))?;
    let errors = [(cluster.leader.is_none(), "etcdserver: no leader"), (node.suffers(Fault::Alarm), "alarm:NOSPACE")];
    let (_, version) = name_and_tag(&node.boot.etcd.image).unwrap_or_default();
    let status = etcd::EtcdMemberStatus {
        protocol_version: version.trim_start_matches('v').to_owned(),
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
    // This call alone does not insist on a leader, and waits for one as long as its client does.
    if is_leaderless(context) {
        context.takes = LEADERLESS;
        return Err(Status::deadline_exceeded("context deadline exceeded"));
    }
    cluster(context, "etcd alarm list")?;
    let raised = context.world.nodes.iter().filter(|node| node.suffers(Fault::Alarm)).filter_map(|node| node.disk.etcd);
    let alarms = raised.map(|member| etcd::EtcdMemberAlarm { member_id: member.id, alarm: AlarmType::Nospace.into() });
    Ok(etcd::EtcdAlarm { member_alarms: alarms.collect() })
}

/// A member that does not lead answers with no name, and nothing changes.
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
    cluster(context, "etcd leave")?;
    context.world.etcd.leave(&mut context.world.nodes[context.index]).map(|()| etcd::EtcdLeaveCluster {})
}

pub fn remove(context: &mut Context, request: etcd::EtcdRemoveMemberRequest) -> Answer<etcd::EtcdRemoveMember> {
    (context.changes, context.detail) = (true, format!("{:016x}", request.member_id));
    cluster(context, "etcd remove member")?.remove(request.member_id).map(|()| etcd::EtcdRemoveMember {})
}

pub fn snapshot(context: &mut Context, _: etcd::EtcdSnapshotRequest) -> Answer<Vec<Data>> {
    let config = context.control_plane("etcd snapshot")?;
    // A member gives what it has, quorum or not.
    if !is_leaderless(context) {
        cluster(context, "etcd snapshot")?;
    }
    Ok(in_chunks(&write_snapshot(context, &config)?))
}

/// The file that a member keeps on its disk.
pub fn database(context: &mut Context) -> Answer<Vec<Data>> {
    let config = context.control_plane("etcd's database")?;
    Ok(in_chunks(snapshot::without_hash(&write_snapshot(context, &config)?)))
}

fn write_snapshot(context: &Context, config: &NodeConfig) -> Answer<Vec<u8>> {
    let store = &context.world.store;
    let objects = store.entries().map(|(key, object)| (key, object.to_string().into_bytes()));
    // The last entry gets the store's revision, so that every change gives a snapshot of another one.
    let first = store.revision.saturating_sub(store.entries().count() as u64).max(1);
    let file = snapshot::write(objects.chain([snapshot::root_ca(&config.kubernetes_ca().certificate)]), first);
    file.ok_or_else(|| Status::resource_exhausted("a simulated snapshot holds 65,535 objects at most"))
}

fn in_chunks(file: &[u8]) -> Vec<Data> {
    file.chunks(CHUNK).map(|chunk| Data { bytes: chunk.to_vec().into() }).collect()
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
