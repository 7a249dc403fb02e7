//! Reading a kubeconfig that anybody may have written.

use std::path::Path;

use talforge_config::go::base64;
use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic, Location};

use crate::pki::Identity;

const GIVE_CREDENTIALS: &str = "give it a token or a client certificate; `talforge kubeconfig --user NAME` issues one";
const GIVE_CA: &str = "give it the cluster's CA in `certificate-authority-data`";
/// Keys that change who calls or whom a call reaches, so that passing over them would not do what the file says.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("exec", GIVE_CREDENTIALS),
    ("auth-provider", GIVE_CREDENTIALS),
    ("username", GIVE_CREDENTIALS),
    ("as", "give it the credentials of that user"),
    ("as-groups", "give it the credentials of a user in those groups"),
    ("insecure-skip-tls-verify", GIVE_CA),
    ("proxy-url", "remove it, and name a place that answers directly in `server`"),
];

/// The current context of a kubeconfig, with the files that it names read. It has a certificate, a token or both.
#[derive(Clone)]
pub struct KubeLogin {
    /// The URL of the Kubernetes API.
    pub server: String,
    /// The name that the server's certificate has, if it lacks the URL's.
    pub server_name: Option<String>,
    /// The certificates to trust, as PEM.
    pub ca: String,
    /// A client certificate.
    pub identity: Option<Identity>,
    /// A bearer token.
    pub token: Option<String>,
}

impl KubeLogin {
    /// Paths in the file are from its own folder, as they are for kubectl.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let source = talforge_fs::read(path)?.to_secret();
        let documents = yaml::parse(&source)?;
        let file = documents.iter().find(|document| document.get("clusters").is_some());
        let file =
            file.ok_or_else(|| fault("this is no kubeconfig: it has no `clusters`", &Location::whole(&source)))?;
        let context = entry(file, "context", text(file, "current-context"))?;
        let cluster = entry(file, "cluster", text(context, "cluster"))?;
        let user = entry(file, "user", text(context, "user"))?;
        for (key, help) in UNSUPPORTED {
            let mut values = [cluster, user].into_iter().filter_map(|part| part.get(key));
            if let Some(value) = values.find(|value| is_set(value)) {
                let message = format!("the current context has `{key}`, which talforge does not support");
                return Err(fault(message, &value.location).help(help));
            }
        }

        let folder = path.parent().unwrap_or(path);
        let lacks = |what: &str, part: &Node| fault(format!("the current context has no {what}"), &part.location);
        let server = text(cluster, "server").filter(|server| server.starts_with("https://"));
        let server = server.ok_or_else(|| lacks("`server` with an https URL", cluster))?;
        let ca = pem(cluster, "certificate-authority", folder)?.ok_or_else(|| lacks("CA", cluster).help(GIVE_CA))?;
        let identity = match (pem(user, "client-certificate", folder)?, pem(user, "client-key", folder)?) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (Some(_), None) => return Err(lacks("key for its client certificate", user)),
            (None, _) => None,
        };
        let token = named_file(user, "tokenFile", folder)?.or_else(|| text(user, "token").map(str::to_owned));
        if identity.is_none() && token.is_none() {
            return Err(lacks("credentials", user).help(GIVE_CREDENTIALS));
        }
        Ok(Self {
            server: server.trim_end_matches('/').to_owned(),
            server_name: text(cluster, "tls-server-name").map(str::to_owned),
            ca,
            identity,
            token: token.map(|token| token.trim().to_owned()),
        })
    }
}

fn fault(message: impl Into<String>, at: &Location) -> Diagnostic {
    Diagnostic::error(Code::KUBECONFIG, message.into()).at(at)
}

fn is_set(value: &Node) -> bool {
    !value.is_null() && value.as_bool() != Some(false) && value.text() != Some("")
}

fn text<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    map.get(key).filter(|value| is_set(value))?.text()
}

/// The context, cluster or user of this name. Without a name, the only one that there is.
fn entry<'a>(file: &'a Node, kind: &str, name: Option<&str>) -> Result<&'a Node, Diagnostic> {
    let list = file.get(&format!("{kind}s"));
    let entries = list.map(Node::items).unwrap_or_default();
    let found = match (name, entries) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(_), _) => entries.iter().find(|entry| text(entry, "name") == name),
    };
    found.and_then(|entry| entry.get(kind)).ok_or_else(|| {
        let message =
            name.map_or_else(|| format!("no {kind} is the current one"), |name| format!("there is no {kind} `{name}`"));
        let names: Vec<_> = entries.iter().filter_map(|entry| text(entry, "name")).collect();
        let error = fault(message, &list.unwrap_or(file).location);
        if names.is_empty() { error } else { error.help(format!("it has: {}", names.join(", "))) }
    })
}

/// From `KEY-data`, or else from the file that `KEY` names.
fn pem(map: &Node, key: &str, folder: &Path) -> Result<Option<String>, Diagnostic> {
    let Some(data) = text(map, &format!("{key}-data")) else { return named_file(map, key, folder) };
    let pem = base64::decode(data.trim()).and_then(|bytes| String::from_utf8(bytes).ok());
    pem.map(Some).ok_or_else(|| fault(format!("`{key}-data` must be PEM in base64"), &map.location))
}

fn named_file(map: &Node, key: &str, folder: &Path) -> Result<Option<String>, Diagnostic> {
    let Some(name) = text(map, key) else { return Ok(None) };
    // The error of reading would quote the value, which by a slip may be the secret itself.
    let unreadable = |_| fault(format!("the file that `{key}` names cannot be read"), &map.location);
    Ok(Some(talforge_fs::read(&folder.join(name)).map_err(unreadable)?.text().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(current: &str, cluster: &str, user: &str) -> Result<KubeLogin, String> {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "current-context: {current}
contexts: [{{name: a, context: {{cluster: a, user: a}}}}, {{name: b, context: {{cluster: b, user: b}}}}]
clusters: [{{name: a, cluster: {{server: 'https://a'}}}}, {{name: b, cluster: {{server: 'https://b/', {cluster}}}}}]
users: [{{name: a, user: {{exec: {{command: login}}}}}}, {{name: b, user: {{{user}}}}}]"
        );
        for (name, content) in [("config", &*text), ("ca.pem", "CA"), ("token", "abc\n")] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let prefix = format!("{}{}", folder.path().display(), std::path::MAIN_SEPARATOR);
        KubeLogin::read(&folder.path().join("config")).map_err(|error| error.to_string().replace(&prefix, ""))
    }

    #[test]
    fn takes_the_current_context_and_the_files_beside_it() {
        let cluster = "certificate-authority: ca.pem, insecure-skip-tls-verify: false";
        let login = read("b", cluster, "tokenFile: token, exec: null").unwrap();
        assert_eq!((&*login.server, &*login.ca, login.token.as_deref()), ("https://b", "CA", Some("abc")));
    }

    #[test]
    fn says_what_is_wrong_with_a_file() {
        let ca = "certificate-authority: ca.pem";
        let cases = [
            ("", ca, ""),
            ("c", ca, ""),
            ("a", ca, ""),
            ("b", "insecure-skip-tls-verify: true", "token: x"),
            ("b", "certificate-authority-data: '?'", "token: x"),
            ("b", ca, "client-certificate: ca.pem"),
            ("b", ca, "tokenFile: the-token-itself"),
            ("b", ca, ""),
        ];
        let errors = cases.map(|(current, cluster, user)| read(current, cluster, user).err().unwrap());
        insta::assert_snapshot!(errors.join("\n"), @r"
        config:2: no context is the current one
          help: it has: a, b
        config:2: there is no context `c`
          help: it has: a, b
        config:4: the current context has `exec`, which talforge does not support
          help: give it a token or a client certificate; `talforge kubeconfig --user NAME` issues one
        config:3: the current context has `insecure-skip-tls-verify`, which talforge does not support
          help: give it the cluster's CA in `certificate-authority-data`
        config:3: `certificate-authority-data` must be PEM in base64
        config:4: the current context has no key for its client certificate
        config:4: the file that `tokenFile` names cannot be read
        config:4: the current context has no credentials
          help: give it a token or a client certificate; `talforge kubeconfig --user NAME` issues one
        ");
    }
}
