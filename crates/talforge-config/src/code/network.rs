//! The codes of the lints on a node's network.

codes! {
    Lint {
        /// A static address, a VIP or the node's `address` is in a pod or service subnet.
        ADDRESS_IN_KUBERNETES_SUBNET = "address-in-kubernetes-subnet",
        /// The config ends DHCP, and gives the node no IPv4 address or not its `address`.
        DHCP_TURNED_OFF = "dhcp-turned-off",
        /// The node has a static address in the subnet of its `address`, but not that one.
        ADDRESS_NOT_ON_NODE = "address-not-on-node",
        /// An address is that of its network or its broadcast, or lacks a prefix length.
        ADDRESS_UNUSABLE = "address-unusable",
        /// The kubelet's `validSubnets`, or etcd's advertised or listen subnets, pick none of the node's addresses.
        NODE_IP_UNMATCHED = "node-ip-unmatched",
        /// On a control plane, `validSubnets` and `serviceSubnets` start with different address families.
        NODE_IP_FAMILY = "node-ip-family",
        /// A pod subnet overlaps a service subnet.
        KUBERNETES_SUBNETS_OVERLAP = "kubernetes-subnets-overlap",
        /// A gateway is in no subnet of its link, and no route without a gateway leads to it.
        GATEWAY_UNREACHABLE = "gateway-unreachable",
        /// A node has only static addresses, and no default route, mirror or proxy.
        DEFAULT_ROUTE_MISSING = "default-route-missing",
        /// A route's IPv4 destination has host bits, or a default route's gateway is missing or the node itself.
        ROUTE_UNUSABLE = "route-unusable",
        /// Two routes of one table have the same destination and metric.
        ROUTE_CONFLICT = "route-conflict",
        /// A link, a VLAN's parent or a member has a name that neither the config nor the kernel gives.
        LINK_UNKNOWN = "link-unknown",
        /// A link that Talos makes has a name that the kernel refuses, such as one of over 15 bytes.
        LINK_NAME_INVALID = "link-name-invalid",
        /// A member of a bond or bridge has an address, DHCP or a VIP, or is a member twice.
        MEMBER_IN_USE = "member-in-use",
        /// A VLAN's MTU is above that of its parent.
        VLAN_MTU = "vlan-mtu",
        /// A selector has a MAC in upper case or with dashes, or two aliases have one selector.
        SELECTOR_UNMATCHED = "selector-unmatched",
        /// A legacy interface with VLANs is selected by `hardwareAddr` alone, which its VLANs share.
        SELECTOR_TAKES_VLANS = "selector-takes-vlans",
        /// A subnet in `allowedIPs` has no route through its link, or is listed twice.
        WIREGUARD_PEER_UNREACHED = "wireguard-peer-unreached",
        /// KubeSpan's filter of endpoints only leaves addresses out, and so picks none.
        KUBESPAN_NO_ENDPOINTS = "kubespan-no-endpoints",
        /// KubePrism or a WireGuard link has the port of something else on the node.
        PORT_IN_USE = "port-in-use",
        /// The firewall keeps out all machines, or a node, from a port that the cluster needs.
        FIREWALL_CLOSES_PORT = "firewall-closes-port",
        /// With the default action `accept`, a rule covers the ports from which the node makes its own connections.
        FIREWALL_DROPS_REPLIES = "firewall-drops-replies",
        /// The endpoint is a worker, loopback, or an address beside the VIP that no node has.
        ENDPOINT_UNSERVED = "endpoint-unserved",
        /// The endpoint is a control plane or a VIP, but not at the API server's port.
        ENDPOINT_PORT = "endpoint-port",
        /// A control plane lacks the VIP that is the endpoint, or has another than the first.
        VIP_DIFFERS = "vip-differs",
        /// A node lacks KubePrism at the port that Flannel, kube-proxy or an inline manifest dials.
        KUBEPRISM_OFF = "kubeprism-off",
        /// A hostname is too long, or before Talos v1.6 has a character such as `_`.
        HOSTNAME_INVALID = "hostname-invalid",
        /// A nameserver is no address, or all of them are loopback or in the cluster.
        NAMESERVER_UNUSABLE = "nameserver-unusable",
        /// `forwardKubeDNSToHost` is on while host DNS is off, or while an inline Cilium routes by BPF.
        HOST_DNS_UNREACHABLE = "host-dns-unreachable",
        /// The kubelet's `clusterDNS` has no address of a service subnet, and none on the node.
        CLUSTER_DNS_OUTSIDE_SERVICES = "cluster-dns-outside-services",
        /// A time server is a URL or has a port, or all of them are loopback or in the cluster.
        TIME_SERVER_UNUSABLE = "time-server-unusable",
        /// A name for a certificate has a scheme, port, path or prefix length.
        CERT_SAN_INVALID = "cert-san-invalid",
        /// A mirror has no scheme, a path that does not fit `overridePath`, or plain HTTP beside TLS settings.
        MIRROR_ENDPOINT_UNUSABLE = "mirror-endpoint-unusable",
        /// A mirror, login or TLS setting is named with a scheme or a path, and so matches no image.
        REGISTRY_NAME_UNMATCHED = "registry-name-unmatched",
        /// `https_proxy` is set, and `no_proxy` is missing or covers not both the endpoint and the node's `address`.
        PROXY_TAKES_CLUSTER = "proxy-takes-cluster",
    }
}
