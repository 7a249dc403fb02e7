# shellcheck shell=sh
# Starts a libvirtd with a pool and an isolated network, both named default. Run it only in new network, mount and
# PID namespaces: it hides the machine's own /run and libvirt folders.
# Arguments: an empty folder, and the first three numbers of the subnet.
set -eu
[ "$(ip -o link show up | wc -l)" = 1 ] || { echo "not in a network namespace of its own" >&2; exit 1; }

mkdir "$1/pool"
for folder in /run /etc/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do
    mkdir -p "$folder"
    mount -t tmpfs tmpfs "$folder"
done

# libvirtd looks this user up even when it runs QEMU as root.
{ cat /etc/passwd; echo libvirt-qemu:x:64055:64055::/:/bin/false; } > "$1/passwd"
{ cat /etc/group; echo libvirt-qemu:x:64055:; } > "$1/group"
for file in passwd group; do mount --bind "$1/$file" "/etc/$file"; done

cat > /etc/libvirt/qemu.conf <<'CONFIG'
user = "root"
group = "root"
security_driver = "none"
namespaces = []
cgroup_controllers = []
remember_owner = 0
dynamic_ownership = 0
stdio_handler = "file"
CONFIG
echo 'auth_unix_rw = "none"' > /etc/libvirt/libvirtd.conf
libvirtd --daemon

cat > "$1/network.xml" <<XML
<network>
  <name>default</name>
  <bridge name='virbr0' stp='off'/>
  <dns enable='no'/>
  <ip address='$2.1' netmask='255.255.255.0'>
    <dhcp><range start='$2.2' end='$2.254'/></dhcp>
  </ip>
</network>
XML
virsh -q -c qemu:///system "net-define $1/network.xml; net-start default"
virsh -q -c qemu:///system "pool-define-as default dir --target $1/pool; pool-start default"
