//! The one form in which a call to a node, to Kubernetes or to a factory is logged.

/// Logs a call that has ended: whether it changes anything, whom it went to, what it was, its result and its time.
///
/// A change is logged at the level `info`, and a read, of which a wait makes hundreds, at `debug`. No body of a request
/// or of an answer may be passed: they hold configs and Secrets. It is a macro so that the event has the caller's
/// module as its target, which is what a log filter selects by.
#[macro_export]
macro_rules! log_call {
    ($changes:expr, $peer:expr, $call:expr, $result:expr, $elapsed:expr) => {
        if $changes {
            ::tracing::info!("{} {}: {} ({} ms)", $peer, $call, $result, $elapsed.as_millis());
        } else {
            ::tracing::debug!("{} {}: {} ({} ms)", $peer, $call, $result, $elapsed.as_millis());
        }
    };
}
