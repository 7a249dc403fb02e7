//! Messages of the storage service.

package! {
    "storage";
    enum DiskType = "Disk.DiskType" { Unknown = 0, Ssd = 1, Hdd = 2, Nvme = 3, Sd = 4, Cd = 5 }

    message Disks { 2 disks: Vec<Disk> [message, repeated] }
    message Disk {
        1 size: u64 [uint64],
        2 model: String [string],
        3 device_name: String [string],
        4 name: String [string],
        5 serial: String [string],
        6 modalias: String [string],
        7 uuid: String [string],
        8 wwid: String [string],
        9 r#type: i32 [enumeration = "DiskType"],
        10 bus_path: String [string],
        11 system_disk: bool [bool],
        13 readonly: bool [bool],
    }
}
