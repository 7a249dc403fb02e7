//! The lints that hold the networks of a fleet's nodes against one another.

use crate::fixture;

const NODES: &str = "disk: /dev/sda
nodes:
  - {name: a, role: controlplane, address: 10.0.0.11}
  - {name: b, role: controlplane, address: 10.0.0.12}
  - {name: c, role: controlplane, address: 10.0.0.13}
  - {name: w, role: worker, address: 10.0.1.21}
";

/// Each finding as `severity code fragment:line nodes: message`. A fragment is its folder and its text.
fn findings(fragments: &[(&str, &str)]) -> String {
    let paths: Vec<String> = fragments.iter().map(|(folder, _)| format!("fragments/{folder}/a.yaml")).collect();
    let files: Vec<(&str, &str)> =
        paths.iter().zip(fragments).map(|(path, (_, text))| (path.as_str(), *text)).collect();
    let project = fixture::load(&format!("{}{NODES}", fixture::VERSIONS), &files).unwrap();
    let review = project.review(&project.nodes.iter().collect::<Vec<_>>());
    let lines = review.findings.iter().map(|found| {
        let place = found.location.as_ref().unwrap();
        let (severity, code, nodes) = (found.severity, found.code.unwrap(), found.nodes.join(","));
        format!("{severity} {code} {}:{} {nodes}: {}\n", place.source.name(), place.line().unwrap(), found.message)
    });
    lines.collect()
}

fn document(kind: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: v1alpha1, kind: {kind}, {fields}}}\n")
}

fn rule(protocol: &str, ports: &str, ingress: &str) -> String {
    let selector = format!("portSelector: {{ports: [{ports}], protocol: {protocol}}}");
    document("NetworkRuleConfig", &format!("name: '{protocol} {ports}', {selector}, ingress: [{{{ingress}}}]"))
}

fn endpoint(host: &str) -> String {
    format!("cluster: {{controlPlane: {{endpoint: 'https://{host}'}}}}")
}

fn vip(ip: &str) -> String {
    document("Layer2VIPConfig", &format!("name: {ip}, link: eth0"))
}

#[test]
fn a_firewall_that_blocks_needs_a_rule_for_each_port_of_the_cluster() {
    let apis =
        document("NetworkDefaultActionConfig", "ingress: block") + &rule("tcp", "50000, 6443", "subnet: 0.0.0.0/0");
    insta::assert_snapshot!(findings(&[("all", &apis)]), @r"
    error firewall-closes-port fragments/all/a.yaml:2 a,b,c: the firewall keeps w from trustd
    warning firewall-closes-port fragments/all/a.yaml:2 a: the firewall keeps b from etcd's client port
    error firewall-closes-port fragments/all/a.yaml:2 a: the firewall keeps b from etcd's peer port
    warning firewall-closes-port fragments/all/a.yaml:2 a: the firewall keeps b from the kubelet
    warning firewall-closes-port fragments/all/a.yaml:2 a: the firewall keeps b from Flannel's VXLAN
    warning firewall-closes-port fragments/all/a.yaml:2 b,c: the firewall keeps a from etcd's client port
    error firewall-closes-port fragments/all/a.yaml:2 b,c: the firewall keeps a from etcd's peer port
    warning firewall-closes-port fragments/all/a.yaml:2 b,c,w: the firewall keeps a from the kubelet
    warning firewall-closes-port fragments/all/a.yaml:2 b,c,w: the firewall keeps a from Flannel's VXLAN
    ");

    let inner =
        rule("tcp", "2379-2380, 10250, 50001", "subnet: 10.0.0.0/23") + &rule("udp", "4789", "subnet: 10.0.0.0/23");
    assert_eq!(findings(&[("all", &(apis.clone() + &inner))]), "");
    assert_eq!(findings(&[("all", &(apis + "---\nmachine: {network: {kubespan: {enabled: true}}}"))]), "");
}

#[test]
fn a_rule_must_list_the_nodes_that_need_its_port() {
    let rules = rule("tcp", "50001, 2380", "subnet: 10.0.0.0/24, except: 10.0.0.13/32")
        + &rule("udp", "4789", "subnet: 10.0.0.0/24");
    insta::assert_snapshot!(findings(&[("controlplane", &rules)]), @r"
    warning firewall-closes-port fragments/controlplane/a.yaml:2 a,b,c: the firewall keeps w from trustd
    warning firewall-closes-port fragments/controlplane/a.yaml:2 a,b: the firewall keeps c from etcd's peer port
    warning firewall-closes-port fragments/controlplane/a.yaml:4 a,b,c: the firewall keeps w from Flannel's VXLAN
    ");

    assert_eq!(findings(&[("all", &rule("tcp", "2379-2380, 10250, 50000", "subnet: 10.0.0.0/24"))]), "");
    let no_flannel = rule("udp", "4789", "subnet: 10.0.0.0/24") + "---\ncluster: {network: {cni: {name: none}}}";
    assert_eq!(findings(&[("controlplane", &no_flannel)]), "");
}

#[test]
fn the_endpoint_must_lead_to_an_api_server() {
    let wrong = ["10.0.1.21:6443", "localhost:6443", "10.0.0.11"].map(|host| findings(&[("all", &endpoint(host))]));
    insta::assert_snapshot!(wrong.concat() + &findings(&[("controlplane", &vip("10.0.0.100"))]), @r"
    warning endpoint-unserved fragments/all/a.yaml:1 a,b,c,w: the endpoint is the worker w, which runs no API server
    warning endpoint-unserved fragments/all/a.yaml:1 a,b,c,w: the endpoint is loopback, where a worker has no API server
    warning endpoint-port fragments/all/a.yaml:1 a,b,c,w: the endpoint leads to a, whose API server listens on another port
    warning endpoint-unserved talforge.yaml:2 a,b,c,w: the endpoint is neither a control plane nor their virtual IP
    ");

    for host in ["10.0.0.11:6443", "127.0.0.1:7445", "10.0.0.5", "k8s.example.com"] {
        assert_eq!(findings(&[("all", &endpoint(host))]), "", "{host}");
    }
}

#[test]
fn every_control_plane_needs_the_vip() {
    let (right, wrong) = (vip("10.0.0.10"), vip("10.0.0.100"));
    insta::assert_snapshot!(findings(&[("node/a", &right), ("node/b", &wrong)]), @r"
    warning vip-differs fragments/node/a/a.yaml:2 c: a virtual IP of a is missing on another control plane, which cannot take it over
    warning vip-differs fragments/node/b/a.yaml:2 b: a virtual IP of a is missing on another control plane, which cannot take it over
    ");
    assert_eq!(findings(&[("controlplane", &right)]), "");
}

#[test]
fn the_nodes_must_agree_on_their_cluster() {
    let settings = "cluster:\n  clusterName: other\n  network:\n    serviceSubnets: [10.43.0.0/16]\n    dnsDomain: lab.local\n\
                    machine: {features: {kubePrism: {port: 7446}}}";
    let off = endpoint("10.0.0.9:6443") + "\nmachine: {features: {kubePrism: {enabled: false}}}";
    insta::assert_snapshot!(findings(&[("controlplane", settings)]) + &findings(&[("worker", &off)]), @r"
    warning setting-differs fragments/controlplane/a.yaml:2 w: not every node has the same cluster name as a
    warning setting-differs fragments/controlplane/a.yaml:4 w: not every node has the same service subnets as a
    warning setting-differs fragments/controlplane/a.yaml:5 w: not every node has the same DNS domain as a
    warning kubeprism-off fragments/controlplane/a.yaml:6 w: KubePrism is not on the port at which a tells Flannel and kube-proxy to find it
    warning setting-differs fragments/worker/a.yaml:1 w: not every node has the same endpoint as a
    warning kubeprism-off fragments/worker/a.yaml:2 w: KubePrism is not on the port at which a tells Flannel and kube-proxy to find it
    ");
    assert_eq!(findings(&[("all", settings)]), "");
    assert_eq!(findings(&[("worker", &endpoint("10.0.0.11:6443"))]), "");
}

#[test]
fn a_node_s_address_is_held_against_its_config() {
    let link =
        document("LinkConfig", "name: eth0, addresses: [{address: 10.0.1.22/24}], routes: [{gateway: 10.0.1.1}]");
    let subnets = "cluster: {network: {serviceSubnets: [10.0.1.0/24]}}";
    insta::assert_snapshot!(findings(&[("node/w", &link)]) + &findings(&[("all", subnets)]), @r"
    warning address-not-on-node fragments/node/w/a.yaml:2 w: LinkConfig/eth0: `addresses[0].address` differs from the node's `address` in the same subnet, so talforge will not find the node
    warning address-in-kubernetes-subnet fragments/all/a.yaml:1 w: `cluster.network.serviceSubnets[0]` holds the node's `address`, so Talos does not count that among the node's addresses
    ");
}
