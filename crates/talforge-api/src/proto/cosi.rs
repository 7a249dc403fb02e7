//! Messages of the COSI state service, through which Talos publishes its resources.

use prost_types::Timestamp;

package! {
    "cosi.resource";
    message Resource { 1 metadata: Option<Metadata> [message, optional], 2 spec: Option<Spec> [message, optional] }
    message Metadata {
        1 namespace: String [string],
        2 r#type: String [string],
        3 id: String [string],
        4 version: String [string],
        6 phase: String [string],
        7 created: Option<Timestamp> [message, optional],
        8 updated: Option<Timestamp> [message, optional],
        11 annotations: std::collections::BTreeMap<String, String> [btree_map = "string, string"],
    }
    message Spec { 1 proto_spec: Vec<u8> [bytes = "vec"], 2 yaml_spec: String [string] }

    message GetRequest { 1 namespace: String [string], 2 r#type: String [string], 3 id: String [string] }
    message GetResponse { 1 resource: Option<Resource> [message, optional] }
    message ListRequest { 1 namespace: String [string], 2 r#type: String [string] }
    message ListResponse { 1 resource: Option<Resource> [message, optional] }
}
