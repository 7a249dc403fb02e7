//! Asking for the removed APIs that clients still use.

use talforge_sim::RealKubernetes;

use super::client;
use crate::tests::lab::Command::Apply;
use crate::tests::lab::{Draft, Lab, kubernetes_ca};

const CLOSED: &str = "127.0.0.1:1";

#[tokio::test]
async fn one_server_that_answers_is_enough() {
    let lab = Lab::running(Draft::new("cp-1", "v1.13.9", "v1.34.1")).await;
    let silent = client(CLOSED.parse().unwrap());
    assert!(silent.deprecated_apis(Vec::new()).await.is_err());
    assert!(silent.deprecated_apis(vec![lab.sim.endpoint()]).await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn real_kube_apiserver_tells_a_plan_of_removed_apis() {
    let server = RealKubernetes::start(&kubernetes_ca()).await.unwrap();
    let kubernetes = talforge_sim::Kubernetes::External(server.address());
    let options = talforge_sim::Options { kubernetes, ..Default::default() };
    let mut lab = Lab::with(Draft::new("cp-1", "v1.14.1", "v1.35.2"), options, |_| {}).await;
    lab.provision(|_| true).await;
    lab.edit().set("kubernetes", "v1.37.0");
    let before = lab.operator.plan(Apply).await;

    // The second is deprecated too, but is never to be removed.
    for path in ["/apis/storage.k8s.io/v1beta1/volumeattributesclasses", "/api/v1/componentstatuses/none"] {
        lab.sim.request("GET", path, serde_json::Value::Null).await;
    }
    let after = lab.operator.plan(Apply).await;
    let new: Vec<_> = after.notices.iter().filter(|notice| !before.notices.contains(notice)).collect();
    assert_eq!(
        Vec::from_iter(new.iter().map(|notice| notice.message.as_str())),
        ["Kubernetes v1.37 removes volumeattributesclasses of storage.k8s.io/v1beta1, which a client has requested"]
    );
    assert_eq!(after.digest, before.digest);
}
