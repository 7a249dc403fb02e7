//! The codes of the lints on a node's network.

codes! {
    Lint {
    }
}
