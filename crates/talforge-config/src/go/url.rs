//! Go's `net/url`, which keeps more of a URL's spelling than browsers do.

use std::fmt;

use super::netip::Addr;

/// Every part is held as it prints, escapes included.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Url {
    /// In lower case. Empty for a relative URL.
    pub scheme: String,
    /// What follows the scheme when no slash does: the `6443` of `host:6443`.
    pub opaque: String,
    /// What stands before the `@`, which may hold a password.
    pub userinfo: Option<String>,
    /// With its port.
    pub host: String,
    /// Empty for `https://host`.
    pub path: String,
    /// Without its `?`, and never checked.
    pub query: String,
    /// Without its `#`.
    pub fragment: String,
    /// As in `file:/path`.
    omits_host: bool,
    /// As in `https://host/?`.
    has_empty_query: bool,
}

// What each part may hold unescaped, besides letters, digits and `-_.~`.
const HOST: &[u8] = b"!$&'()*+,;=:[]<>\"";
const USER: &[u8] = b"$&+,;=";
const PATH: &[u8] = b"$&+,/:;=@";
const FRAGMENT: &[u8] = b"$&+,/:;=?@!()*";
/// A path or fragment that holds only these besides its own keeps its spelling.
const TOLERATED: &[u8] = b"!'()*[]%";

/// `url.Parse`. Much passes that is no web address, such as `host:6443`, so callers check the parts that they need.
pub fn parse(text: &str) -> Option<Url> {
    let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
    if text.starts_with(':') || text.contains(|c: char| c.is_ascii_control()) {
        return None;
    }
    let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
    let (mut rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
    let mut url = Url {
        scheme: scheme.to_lowercase(),
        query: query.unwrap_or_default().to_owned(),
        has_empty_query: query == Some(""),
        fragment: respell(fragment, FRAGMENT)?,
        ..Url::default()
    };
    if !rest.starts_with('/') && !scheme.is_empty() {
        return Some(Url { opaque: rest.to_owned(), ..url });
    }
    if let Some(after) = rest.strip_prefix("//").filter(|after| !scheme.is_empty() || !after.starts_with('/')) {
        let authority;
        (authority, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
        url.set_authority(authority)?;
    } else if rest.split('/').next().is_some_and(|segment| segment.contains(':')) {
        return None;
    } else {
        url.omits_host = !scheme.is_empty();
    }
    url.path = respell(rest, PATH)?;
    Some(url)
}

impl Url {
    /// The host without its port and brackets.
    pub fn hostname(&self) -> &str {
        let host = self.split_port().0;
        host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
    }

    /// Empty if there is none.
    pub fn port(&self) -> &str {
        self.split_port().1
    }

    /// Whether Talos takes this as a cluster's endpoint, whatever its scheme.
    pub fn is_endpoint(&self) -> bool {
        let port_fits = self.port().is_empty() || self.port().parse::<u16>().is_ok_and(|port| port > 0);
        let is_bare_ipv6 = self.host.matches(':').count() > 2 && !self.host.contains('[');
        port_fits && !is_bare_ipv6 && !self.hostname().is_empty()
    }

    /// Talos merges URLs part by part. None if both have a user, which it cannot merge.
    pub(crate) fn merged(self, right: Self) -> Option<Self> {
        let pick = |left: String, right: String| if right.is_empty() { left } else { right };
        (self.userinfo.is_none() || right.userinfo.is_none()).then(|| Self {
            scheme: pick(self.scheme, right.scheme),
            opaque: pick(self.opaque, right.opaque),
            userinfo: right.userinfo.or(self.userinfo),
            host: pick(self.host, right.host),
            path: pick(self.path, right.path),
            query: pick(self.query, right.query),
            fragment: pick(self.fragment, right.fragment),
            ..right
        })
    }

    fn split_port(&self) -> (&str, &str) {
        self.host.rsplit_once(':').filter(|(_, port)| is_digits(port)).unwrap_or((&self.host, ""))
    }

    /// Reads `user:password@host:port`. None if Go refuses it.
    fn set_authority(&mut self, authority: &str) -> Option<()> {
        let (userinfo, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        if let Some(userinfo) = userinfo {
            if !holds_only(userinfo, b":!$&'()*+,;=%@") {
                return None;
            }
            let parts = userinfo.splitn(2, ':').map(|part| Some(escape(&unescape(part)?, USER)));
            self.userinfo = Some(parts.collect::<Option<Vec<_>>>()?.join(":"));
        }
        let port = match host.rfind('[') {
            Some(0) => {
                let (literal, port) = host[1..].rsplit_once(']')?;
                Addr::parse(str::from_utf8(&unescape(literal)?).ok()?).filter(|addr| addr.ip.is_ipv6())?;
                if port.is_empty() { port } else { port.strip_prefix(':')? }
            }
            Some(_) => return None,
            None if matches!(self.scheme.as_str(), "http" | "https") => host.split_once(':').unwrap_or_default().1,
            None => host.rsplit_once(':').unwrap_or_default().1,
        };
        // A host may escape only what is not ASCII, and the `%` before a zone.
        let escapes_ascii = |escape: &str| escape.starts_with(|c| matches!(c, '0'..='7')) && !escape.starts_with("25");
        let is_sound = is_digits(port)
            && host.bytes().all(|byte| !byte.is_ascii() || byte == b'%' || is_kept(byte, HOST))
            && !host.split('%').skip(1).any(escapes_ascii);
        if !is_sound {
            return None;
        }
        self.host = escape(&unescape(host)?, HOST);
        Some(())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.scheme.is_empty() {
            write!(f, "{}:", self.scheme)?;
        }
        if self.opaque.is_empty() {
            let has_authority = !self.host.is_empty() || self.userinfo.is_some();
            if has_authority || !(self.scheme.is_empty() || self.omits_host || self.path.is_empty()) {
                f.write_str("//")?;
            }
            if let Some(userinfo) = &self.userinfo {
                write!(f, "{userinfo}@")?;
            }
            let lacks_slash = !(self.host.is_empty() || self.path.is_empty() || self.path.starts_with('/'));
            write!(f, "{}{}{}", self.host, if lacks_slash { "/" } else { "" }, self.path)?;
        }
        f.write_str(&self.opaque)?;
        if self.has_empty_query || !self.query.is_empty() {
            write!(f, "?{}", self.query)?;
        }
        if self.fragment.is_empty() { Ok(()) } else { write!(f, "#{}", self.fragment) }
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_kept(byte: u8, kept: &[u8]) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'~') || kept.contains(&byte)
}

fn holds_only(text: &str, kept: &[u8]) -> bool {
    text.bytes().all(|byte| is_kept(byte, kept))
}

/// A path or fragment as Go prints it. None if one of its escapes is malformed.
fn respell(text: &str, kept: &[u8]) -> Option<String> {
    if holds_only(text, kept) {
        return Some(text.to_owned());
    }
    let bytes = unescape(text)?;
    Some(if holds_only(text, &[kept, TOLERATED].concat()) { text.to_owned() } else { escape(&bytes, kept) })
}

/// Undoes percent escapes. None if one is malformed.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

/// Percent-escapes all but letters, digits, `-_.~` and `kept`.
pub fn escape(bytes: &[u8], kept: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if is_kept(byte, kept) {
            text.push(char::from(byte));
        } else {
            text += &format!("%{byte:02X}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_print_as_go_prints_them() {
        for (text, printed) in [
            ("HTTPS://Host:6443/a b?q=a b#é", "https://Host:6443/a%20b?q=a b#%C3%A9"),
            ("tcp://fd00::1:514", "tcp://fd00::1:514"),
            ("host:6443", "host:6443"),
            ("file:///x", "file:///x"),
            ("https://u:p@w@[fe80::1%25eth0]/%41?", "https://u:p%40w@[fe80::1%25eth0]/%41?"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), printed);
        }
        for text in ["https://fd00::1:514", "10.0.0.1:6443", "https://a b", "50%", "https://[1.2.3.4]"] {
            assert!(parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_merge_keeps_the_parts_that_the_right_lacks() {
        let merged = parse("https://a:6443/p?q=1").unwrap().merged(parse("https://b").unwrap());
        assert_eq!(merged.unwrap().to_string(), "https://b/p?q=1");
    }
}
