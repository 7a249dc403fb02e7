//! A simulated container registry, whose tokens run out after a few requests.

use std::collections::BTreeMap;

use serde_json::json;

use super::Request;
use super::server::Reply;

/// Enough to look for a blob, open its upload and send it.
const USES_OF_A_TOKEN: usize = 3;

#[derive(Default)]
pub(super) struct Registry {
    token: usize,
    uses_left: usize,
    /// What was put, by path.
    manifests: BTreeMap<String, Vec<u8>>,
}

impl Registry {
    pub fn answer(&mut self, request: &Request) -> Reply {
        let Request { method, path, headers, body, .. } = request;
        if path == "/token" {
            (self.token, self.uses_left) = (self.token + 1, USES_OF_A_TOKEN);
            return Reply::new(200, json!({"token": self.token.to_string()}).to_string());
        }
        if self.uses_left == 0 || headers.get("authorization") != Some(&format!("Bearer {}", self.token)) {
            let host = headers.get("host").map_or("", String::as_str);
            return Reply::new(401, "").header("WWW-Authenticate", &format!("Bearer realm=\"http://{host}/token\""));
        }
        self.uses_left -= 1;
        match (method.as_str(), self.manifests.get(path)) {
            ("POST", _) => Reply::new(202, "").header("Location", "/v2/upload"),
            ("PUT", _) => {
                self.manifests.insert(path.clone(), body.clone());
                Reply::new(201, "")
            }
            ("GET", Some(manifest)) => Reply::new(200, manifest.clone()),
            _ => Reply::new(404, ""),
        }
    }
}
