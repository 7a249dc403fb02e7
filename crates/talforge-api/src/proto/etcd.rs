//! The machine service's messages about etcd.

package! {
    "machine";
    enum AlarmType = "EtcdMemberAlarm.AlarmType" { None = 0, Nospace = 1, Corrupt = 2 }

    message EtcdMemberListRequest { 1 query_local: bool [bool] }
    message EtcdMembers {
        2 legacy_members: Vec<String> [string, repeated],
        3 members: Vec<EtcdMember> [message, repeated],
    }
    message EtcdMember {
        2 id: u64 [uint64],
        3 hostname: String [string],
        4 peer_urls: Vec<String> [string, repeated],
        5 client_urls: Vec<String> [string, repeated],
        6 is_learner: bool [bool],
    }

    message EtcdStatus { 2 member_status: Option<EtcdMemberStatus> [message, optional] }
    message EtcdMemberStatus {
        1 protocol_version: String [string],
        2 db_size: i64 [int64],
        3 db_size_in_use: i64 [int64],
        4 leader: u64 [uint64],
        5 raft_index: u64 [uint64],
        6 raft_term: u64 [uint64],
        7 raft_applied_index: u64 [uint64],
        8 errors: Vec<String> [string, repeated],
        9 is_learner: bool [bool],
        10 member_id: u64 [uint64],
    }

    message EtcdAlarm { 2 member_alarms: Vec<EtcdMemberAlarm> [message, repeated] }
    message EtcdMemberAlarm { 1 member_id: u64 [uint64], 2 alarm: i32 [enumeration = "AlarmType"] }

    message EtcdForfeitLeadershipRequest {}
    message EtcdForfeitLeadership { 2 member: String [string] }
    message EtcdLeaveClusterRequest {}
    message EtcdLeaveCluster {}
    message EtcdRemoveMemberRequest = "EtcdRemoveMemberByIDRequest" { 1 member_id: u64 [uint64] }
    message EtcdRemoveMember = "EtcdRemoveMemberByID" {}
    message EtcdSnapshotRequest {}
    message EtcdRecover {}
}
