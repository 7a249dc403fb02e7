//! Messages that several services share.

use bytes::Bytes;

package! {
    "common";
    enum Code = "Code" { Fatal = 0, Locked = 1, Canceled = 2 }
    enum ContainerDriver = "ContainerDriver" { Containerd = 0, Cri = 1 }
    enum ContainerdNamespace = "ContainerdNamespace" { Unknown = 0, System = 1, Cri = 2 }

    message Error { 1 code: i32 [enumeration = "Code"], 2 message: String [string] }
    message Metadata { 1 hostname: String [string], 2 error: String [string] }
    message Empty { 1 metadata: Option<Metadata> [message, optional] }
    message Data { 2 bytes: Bytes [bytes = "bytes"] }
    message ContainerdInstance {
        1 driver: i32 [enumeration = "ContainerDriver"],
        2 namespace: i32 [enumeration = "ContainerdNamespace"],
    }
    message NetIp = "NetIP" { 1 ip: Vec<u8> [bytes = "vec"] }
    message NetIpPrefix = "NetIPPrefix" { 1 ip: Vec<u8> [bytes = "vec"], 2 prefix_length: i32 [int32] }
}
