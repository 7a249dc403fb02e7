//! One request to the simulated Kubernetes API, from its URL to its answer.

use serde_json::{Value, json};
use talforge_config::{Source, yaml};

use super::eviction::evict;
use super::kinds::Kind;
use super::patch::selects;
use super::store::{Store, Target};
use crate::image::tag_as;
use crate::world::World;

pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";

pub struct Request {
    method: String,
    path: String,
    query: Vec<(String, String)>,
    content_type: String,
    body: Value,
}

/// What Kubernetes sends as a `Status` object.
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub details: Value,
}

impl Refusal {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), details: json!({}) }
    }

    fn unknown_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn into_response(self) -> (u16, Value) {
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "details": self.details, "code": self.code,
        });
        (self.code, status)
    }
}

impl Request {
    pub fn new(method: &str, target: &str, content_type: &str, body: Value) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        // A `+` in a path is itself, and names hold no `&` or `=`.
        let path = url::form_urlencoded::parse(path.replace('+', "%2B").as_bytes()).map(|(part, _)| part).collect();
        let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Self { method: method.to_owned(), path, query, content_type: content_type.to_owned(), body }
    }

    pub fn from_http(method: &str, target: &str, content_type: &str, body: &[u8]) -> Result<Self, Refusal> {
        let content_type = content_type.split(';').next().unwrap_or_default();
        let as_yaml = || Some(yaml::parse(&Source::from_bytes("body", body).ok()?).ok()?.first()?.to_json());
        let body = match serde_json::from_slice(body) {
            _ if body.is_empty() => Some(Value::Null),
            Err(_) if content_type == APPLY_PATCH => as_yaml(),
            parsed => parsed.ok(),
        };
        let body = body.ok_or_else(|| Refusal::new(400, "BadRequest", "the simulated API only reads JSON"))?;
        Ok(Self::new(method, target, content_type, body))
    }

    pub fn changes(&self) -> bool {
        self.method != "GET" && !self.is_dry_run()
    }

    /// A deletion asks for it in its body, and an eviction in its `deleteOptions`.
    fn is_dry_run(&self) -> bool {
        self.query.iter().any(|(name, _)| name == "dryRun")
            || [&self.body, &self.body["deleteOptions"]].iter().any(|o| o["dryRun"][0] == "All")
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.iter().rfind(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn answer(self, world: &mut World) -> (u16, Value) {
        let segments: Vec<_> = self.path.split('/').filter(|segment| !segment.is_empty()).collect();
        let answer = match segments.as_slice() {
            ["healthz" | "livez" | "readyz"] => Ok((200, "ok".into())),
            // No simulated API is deprecated, and nothing else is measured.
            ["metrics"] => Ok((200, "".into())),
            ["version"] => Ok((200, version(world))),
            ["api"] => Ok((200, json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}))),
            ["apis"] => Ok((200, groups(&world.store.kinds))),
            ["api", "v1", rest @ ..] => self.within(&mut world.store, "v1", rest),
            ["apis", group, version, rest @ ..] => self.within(&mut world.store, &format!("{group}/{version}"), rest),
            _ => Err(Refusal::unknown_path()),
        };
        answer.unwrap_or_else(Refusal::into_response)
    }

    /// Answers for what follows the API version in the path.
    fn within(&self, store: &mut Store, api_version: &str, segments: &[&str]) -> Result<(u16, Value), Refusal> {
        let mut kinds = store.kinds.iter().filter(|kind| kind.api_version == api_version).peekable();
        let (namespace, plural, rest) = match segments {
            [] if kinds.peek().is_none() => return Err(Refusal::unknown_path()),
            [] => {
                let resources: Vec<_> = kinds.map(Kind::discovery).collect();
                return Ok((
                    200,
                    json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
                ));
            }
            // `namespaces/NAME/status` is about the namespace itself.
            ["namespaces", namespace, plural, rest @ ..] if *plural != "status" => (*namespace, plural, rest),
            [plural, rest @ ..] => ("", plural, rest),
        };
        let kind = kinds.find(|kind| kind.plural == *plural && (kind.namespaced || namespace.is_empty()));
        let kind = &kind.ok_or_else(Refusal::unknown_path)?.clone();
        let name = rest.first().copied().or(self.body["metadata"]["name"].as_str()).unwrap_or_default();
        let target = Target { kind, namespace, name, dry_run: self.is_dry_run() };
        let (body, status) = (self.body.clone(), rest.get(1) == Some(&"status"));
        let unsupported =
            |what: &str| Refusal::new(405, "MethodNotAllowed", format!("the simulated API has no {what}"));
        match (self.method.as_str(), rest) {
            ("GET", []) if matches!(self.parameter("watch"), "true" | "1") => Err(unsupported("watches")),
            ("GET", []) => Ok((200, self.list(store, target))),
            ("POST", []) => Ok((201, store.create(target, body)?)),
            ("POST", [_, "eviction"]) if kind.name == "Pod" => Ok((201, evict(store, target, &body)?)),
            ("GET", [_] | [_, "status"]) => Ok((200, store.get(target)?.clone())),
            ("PUT", [_] | [_, "status"]) => Ok((200, store.update(target, body, status)?)),
            ("PATCH", [_]) if self.content_type == APPLY_PATCH => match self.parameter("fieldManager") {
                "" => Err(Refusal::new(422, "Invalid", "fieldManager: Required value: is required for apply patch")),
                manager => store.apply(target, manager, body),
            },
            ("PATCH", [_] | [_, "status"]) if self.content_type.ends_with("merge-patch+json") => {
                Ok((200, store.patch(target, &body, status)?))
            }
            ("PATCH", _) => Err(Refusal::new(415, "UnsupportedMediaType", "the simulated API has no such patch")),
            ("DELETE", [_]) => Ok((200, store.delete(target, &body)?)),
            _ => Err(unsupported("such call")),
        }
    }

    fn list(&self, store: &Store, target: Target) -> Value {
        let selected = |object: &&Value| {
            let field =
                |path: &str| Some(path.split('.').fold(*object, |value, key| &value[key]).as_str().unwrap_or_default());
            selects(self.parameter("labelSelector"), |label| object["metadata"]["labels"][label].as_str())
                && selects(self.parameter("fieldSelector"), field)
        };
        let items = store.list(&target.kind.resource(), target.namespace).filter(selected).cloned().collect();
        let mut list = json!({
            "apiVersion": target.kind.api_version,
            "kind": format!("{}List", target.kind.name),
            "metadata": {"resourceVersion": store.revision.to_string()},
        });
        list["items"] = items;
        list
    }
}

fn groups(kinds: &[Kind]) -> Value {
    let sorted = |mut names: Vec<_>| {
        names.sort_unstable();
        names.dedup();
        names
    };
    let served: Vec<_> = kinds.iter().filter_map(|kind| kind.api_version.split_once('/')).collect();
    let mut groups = Vec::new();
    for name in sorted(served.iter().map(|(group, _)| *group).collect()) {
        let versions = sorted(served.iter().filter(|(group, _)| *group == name).map(|(_, version)| *version).collect());
        let versions: Vec<_> =
            versions.iter().map(|v| json!({"groupVersion": format!("{name}/{v}"), "version": v})).collect();
        groups.push(json!({"name": name, "preferredVersion": versions.first(), "versions": versions}));
    }
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
}

/// That of the first API server that answers, by the tag of its image.
fn version(world: &World) -> Value {
    let pod = world.api_servers().find_map(|node| node.boot.pods.api_server());
    let version = pod.and_then(|pod| tag_as(&pod.spec.image));
    let version = version.unwrap_or(talforge_config::KubernetesVersion::new(1, 0, 0));
    json!({
        "major": version.major.to_string(), "minor": version.minor.to_string(), "gitVersion": version.to_string(),
        "gitCommit": "simulated", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
    })
}
