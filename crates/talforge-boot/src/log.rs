//! What a log may show of an address.

use url::Url;

/// A URL without its user, password, query and fragment, where tokens and signatures go.
///
/// In text that is no URL there is no telling which part is secret, so none of it is shown.
pub(crate) fn public_url(url: &str) -> String {
    let Ok(url) = Url::parse(url) else { return "(no URL)".to_owned() };
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scheme_host_port_and_path_are_shown() {
        for (url, shown) in [
            ("https://me:secret@host:8443/token?signature=secret#secret", "https://host:8443/token"),
            ("qemu+ssh://secret@host/system?keyfile=secret", "qemu+ssh://host/system"),
            ("qemu:///system", "qemu:///system"),
            ("https://me:secret@host:port/", "(no URL)"),
        ] {
            assert_eq!(public_url(url), shown);
        }
    }
}
