//! The codes of the lints on what Kubernetes and etcd refuse.

codes! {
    Lint {
    }
}
