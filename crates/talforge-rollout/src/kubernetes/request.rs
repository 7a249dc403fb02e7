//! Requests to the Kubernetes API, as values.

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::Full;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const JSON: &str = "application/json";
/// All but what a URL leaves unreserved, so that a name can neither end its segment nor add a parameter.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// One call. A `collection` is a path such as `/api/v1/nodes`.
#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub path: String,
    /// Its object has no name, so the path is that of the whole collection. A delete would take every object in it.
    pub lacks_name: bool,
    query: String,
    body: Option<(&'static str, Bytes)>,
}

impl Request {
    /// Reads whatever is at a path: a collection, an API group or a health check.
    pub(super) fn read(path: &str) -> Self {
        Self { method: Method::GET, path: path.to_owned(), lacks_name: false, query: String::new(), body: None }
    }

    pub(super) fn get(collection: &str, name: &str) -> Self {
        let path = format!("{collection}/{}", utf8_percent_encode(name, ESCAPED));
        Self { lacks_name: name.is_empty(), ..Self::read(&path) }
    }

    pub(super) fn create(collection: &str, object: &Value) -> Self {
        Self::read(collection).sending(Method::POST, JSON, object)
    }

    /// Fails with a conflict if the object's `resourceVersion` is no longer the server's.
    pub(super) fn replace(collection: &str, name: &str, object: &Value) -> Self {
        Self::get(collection, name).sending(Method::PUT, JSON, object)
    }

    pub(super) fn merge(collection: &str, name: &str, patch: &Value) -> Self {
        Self::get(collection, name).sending(Method::PATCH, "application/merge-patch+json", patch)
    }

    /// A server-side apply that takes the object's fields from whoever owns them.
    pub(super) fn apply(collection: &str, name: &str, object: &Value) -> Self {
        Self::get(collection, name).sending(Method::PATCH, "application/apply-patch+yaml", object).with("force", "true")
    }

    pub(super) fn delete(collection: &str, name: &str) -> Self {
        Self { method: Method::DELETE, ..Self::get(collection, name) }
    }

    /// Fails with a conflict unless the object is still exactly `seen`. What it owns, such as a Job's pods, goes too.
    pub(super) fn delete_as_seen(collection: &str, name: &str, seen: &Value) -> Self {
        let metadata = &seen["metadata"];
        let preconditions = json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        Self::get(collection, name).sending(Method::DELETE, JSON, &options)
    }

    pub(super) fn evict(pods: &str, name: &str) -> Self {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let mut request = Self::get(pods, name).sending(Method::POST, JSON, &eviction);
        request.path += "/eviction";
        request
    }

    /// Adds a parameter to the query.
    pub(super) fn with(mut self, parameter: &str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        self.query += &format!("{separator}{parameter}={}", utf8_percent_encode(value, ESCAPED));
        self
    }

    fn sending(self, method: Method, content_type: &'static str, body: &Value) -> Self {
        Self { method, body: Some((content_type, body.to_string().into())), ..self }
    }

    pub(super) fn to_http(&self, endpoint: &str) -> http::Result<http::Request<Full<Bytes>>> {
        let url = format!("{}{}{}", endpoint.trim_end_matches('/'), self.path, self.query);
        // Kubernetes records the user agent as the owner of the fields that a request writes.
        let request = http::Request::builder().method(&self.method).uri(url).header(USER_AGENT, "talforge");
        match &self.body {
            Some((content_type, body)) => request.header(CONTENT_TYPE, *content_type).body(body.clone().into()),
            None => request.body(Full::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_selectors_stay_text() {
        let request = Request::get("/api/v1/nodes", "a/../b?x#").with("labelSelector", "a=b&c").with("dryRun", "All");
        assert_eq!(
            request.to_http("https://[fd00::1]:6443/").unwrap().uri(),
            "https://[fd00::1]:6443/api/v1/nodes/a%2F..%2Fb%3Fx%23?labelSelector=a%3Db%26c&dryRun=All"
        );
    }
}
