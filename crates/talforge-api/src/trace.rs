//! The one form in which a call to a node, to Kubernetes or to a factory is logged.

/// Logs a call that has ended, at the level `info`: whom it went to, what it was, its result and its time.
///
/// No body of a request or of an answer may be passed: they hold configs and Secrets. It is a macro so that the
/// arguments cost nothing while nobody listens, and so that a log filter can select by the caller's crate.
#[macro_export]
macro_rules! log_call {
    ($peer:expr, $call:expr, $result:expr, $elapsed:expr) => {
        ::tracing::info!("{} {}: {} ({} ms)", $peer, $call, $result, $elapsed.as_millis())
    };
}
