//! Strings that tell a machine where to fetch its config.

use talforge_config::{Capability, Diagnostic, Platform, Version};
use url::Url;

use super::problem;
use crate::Error;
use crate::seed::Identity;

/// What metal fills in, in the values of a query.
const VARIABLES: [&str; 5] = ["uuid", "serial", "mac", "hostname", "code"];

/// Where a machine on metal or nocloud finds its config: a kernel argument, or an SMBIOS serial number.
pub fn pointer(platform: Platform, talos: Option<&Version>, machine: &Identity, url: &str) -> Result<String, Error> {
    match platform {
        Platform::Metal => Ok(kernel_argument(url, talos)?),
        Platform::Nocloud => Ok(smbios_serial(machine, url)?),
        _ => Err(problem(format!("Talos takes no config URL on {platform}")).help("metal and nocloud do").into()),
    }
}

fn kernel_argument(url: &str, talos: Option<&Version>) -> Result<String, Diagnostic> {
    parse(url, &["http", "https", "tftp", "file"])?;
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    if path.contains("${") {
        return Err(problem("Talos fills in variables only in the URL's query").help("write it as `config?mac=${mac}`"));
    }
    let mut names = query.split("${").skip(1).map(|rest| rest.split('}').next().unwrap_or(rest).to_ascii_lowercase());
    let has_code = talos.is_none_or(|talos| talos.has(Capability::UrlCode));
    let known: Vec<_> = VARIABLES.into_iter().filter(|name| *name != "code" || has_code).collect();
    match names.find(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            Err(problem(format!("Talos has no URL variable `{name}`")).help(format!("it has {}", known.join(", "))))
        }
        None => Ok(format!("talos.config={url}")),
    }
}

fn smbios_serial(machine: &Identity, url: &str) -> Result<String, Diagnostic> {
    parse(url, &["http", "https"])?;
    if url.contains([';', '?', '#', '$']) {
        return Err(problem("the URL of a nocloud folder cannot hold `;`, a query or a variable"));
    }
    let mut serial = format!("ds=nocloud-net;s={}/", url.trim_end_matches('/'));
    for (key, value) in [("h", &machine.hostname), ("i", &machine.instance_id)] {
        // A `;` would end the field, and the rest would be read as another.
        if let Some(value) = value
            && !value.contains(';')
        {
            serial += &format!(";{key}={value}");
        }
    }
    Ok(serial)
}

/// A URL that can stand on a kernel command line as it is. Errors leave it out, since it may hold a token.
pub(super) fn parse(text: &str, schemes: &[&str]) -> Result<Url, Diagnostic> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return Err(problem("the URL holds a space, a quote or another character that must be percent-encoded"));
    }
    let url = Url::parse(text).ok().filter(|url| {
        schemes.iter().any(|scheme| text.starts_with(&format!("{scheme}://")) && (url.has_host() || *scheme == "file"))
    });
    url.ok_or_else(|| problem(format!("expected a valid URL that starts with {}://", schemes.join(":// or "))))
}
