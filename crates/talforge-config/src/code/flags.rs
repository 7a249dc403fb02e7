//! The codes of the lints on the flags and feature gates of Kubernetes and etcd.

codes! {
    Lint {
    }
}
