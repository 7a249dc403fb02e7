//! The deprecated APIs that clients have requested, which each API server records among its metrics until it restarts.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::request::Request;
use super::server::Failure;
use super::{Kubernetes, Result};

const METRIC: &str = "apiserver_requested_deprecated_apis{";
/// The answer gives only a notice, so a control plane that is out of reach must not hold up a plan for long.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeprecatedApi {
    /// The minor of Kubernetes 1 that no longer serves it.
    pub removed_in: u32,
    /// Such as `cronjobs of batch/v1beta1`.
    pub name: String,
}

impl Kubernetes {
    /// Those that have a date for their removal, from the server in use and `others`. Fails only if none answers.
    pub(crate) async fn deprecated_apis(&self, mut others: Vec<String>) -> Result<BTreeSet<DeprecatedApi>> {
        let ask = async |endpoint: &str| {
            let server = self.servers.access().server(endpoint);
            let answer = timeout(PATIENCE, server.call(&Request::read("/metrics"))).await;
            let answer = answer.unwrap_or_else(|_| Err(Failure::Unanswered("timed out".to_owned())));
            let metrics = answer.map_err(|failure| server.error(failure))?;
            Ok(String::from_utf8_lossy(&metrics).lines().filter_map(parse).collect::<BTreeSet<_>>())
        };
        let in_use = self.endpoint();
        others.retain(|other| *other != in_use);
        let (first, rest) = tokio::join!(ask(&in_use), join_all(others.iter().map(|other| ask(other))));
        rest.into_iter().flatten().fold(first, |all, more| Ok(&all.unwrap_or_default() | &more))
    }
}

/// One line of Prometheus's text format. No label of this metric has a comma or a quote in it.
fn parse(line: &str) -> Option<DeprecatedApi> {
    let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
    let label = |name: &str| {
        let value = labels.split(',').find_map(|label| label.strip_prefix(name)?.strip_prefix("=\""))?;
        value.strip_suffix('"').filter(|value| value.bytes().all(|byte| byte.is_ascii_graphic()))
    };
    let removed_in = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
    let api = format!("{}/{}", label("group")?, label("version")?);
    Some(DeprecatedApi { removed_in, name: format!("{} of {}", label("resource")?, api.trim_start_matches('/')) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_of_the_metric_with_a_release_count() {
        let line = |group: &str, release: &str| {
            format!(
                r#"{METRIC}group="{group}",removed_release="{release}",resource="a",subresource="b",version="v1"}} 1"#
            )
        };
        let api = |name: &str| Some(DeprecatedApi { removed_in: 25, name: name.to_owned() });
        assert_eq!(parse(&line("batch", "1.25")), api("a of batch/v1"));
        assert_eq!(parse(&line("", "1.25")), api("a of v1"));
        for other in [line("batch", ""), line("\x1b[2J", "1.25"), format!("# {}", line("", "1.25")), METRIC.to_owned()]
        {
            assert_eq!(parse(&other), None, "{other}");
        }
    }
}
