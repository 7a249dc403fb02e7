//! What a rotation does to Secrets. None of their data is kept, logged or quoted.

use serde_json::Value;

use super::request::Request;
use super::{KubeError, Kubernetes, Result, items, text};

const SYSTEM_SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
/// A Secret may have a MiB, and a page has to arrive within the time of one call.
const PAGE: &str = "50";

/// How far the rewriting has come.
#[derive(Default)]
pub(crate) struct Rewriting {
    /// Names the next page. Empty for the first.
    next_page: String,
    pub count: usize,
}

impl Kubernetes {
    /// Writes the next page of Secrets again as they are, which stores each under the first key. True after the last.
    pub(crate) async fn rewrite_secrets(&self, state: &mut Rewriting) -> Result<bool> {
        let request = Request::read("/api/v1/secrets").with("limit", PAGE).with("continue", &state.next_page);
        let page = match self.send(request).await {
            // etcd no longer has the revision at which the list began.
            Err(error) if error.has_code(410) => {
                *state = Rewriting::default();
                return Ok(false);
            }
            page => page?,
        };
        for secret in items(&page, "/items") {
            self.rewrite(secret).await?;
        }
        state.count += items(&page, "/items").len();
        state.next_page = text(&page, "/metadata/continue").to_owned();
        Ok(state.next_page.is_empty())
    }

    async fn rewrite(&self, secret: &Value) -> Result<()> {
        let (namespace, name) = (text(secret, "/metadata/namespace"), text(secret, "/metadata/name"));
        let mut secret = secret.clone();
        // The items of a list have neither.
        (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
        let collection = format!("{}/secrets", Request::get("/api/v1/namespaces", namespace).path);
        match self.send_if_present(Request::replace(&collection, name, &secret)).await {
            // Somebody has written it since the list, when every server used the new key already.
            Err(error) if error.has_code(409) => Ok(()),
            // The server's own words may quote the Secret.
            Err(KubeError::Refused { code, .. }) => Err(KubeError::Refused {
                code,
                message: format!("the Secret {namespace}/{name} cannot be written again"),
            }),
            answer => answer.map(drop),
        }
    }

    /// `id` is the part of a token before its dot, which is no secret.
    pub(crate) async fn has_bootstrap_token(&self, id: &str) -> Result<bool> {
        Ok(self.get(SYSTEM_SECRETS, &format!("bootstrap-token-{id}")).await?.is_some())
    }

    pub(crate) async fn delete_bootstrap_token(&self, id: &str) -> Result<()> {
        self.send_if_present(Request::delete(SYSTEM_SECRETS, &format!("bootstrap-token-{id}"))).await.map(drop)
    }
}
