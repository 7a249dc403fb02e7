//! The moves of machine settings that are more than a renaming.
//!
//! A move that returns early leaves its keys in the legacy document, which holds the section back.

use super::mover::{Mover, pem};
use super::output::Destination;
use super::{disk, links};
use talforge_config::Capability;
use talforge_config::yaml::edit::{self, Entry, beside, is_deletion};
use talforge_config::yaml::{Kind, Node};

const CRI_CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";

pub fn hostname(mover: &mut Mover) {
    const NAME: &str = "machine.network.hostname";
    const STABLE: &str = "machine.features.stableHostname";
    let destination = mover.destination();
    let is_stable = mover.after(STABLE).and_then(|flag| flag.as_bool());
    let was_stable = mover.before(STABLE).and_then(|flag| flag.as_bool());
    // A flag that a template computes cannot be turned into a value of `auto`, so it stays.
    let stable = if mover.peek(STABLE).is_some_and(|(_, flag)| flag.scalar().is_some() && is_stable.is_none()) {
        None
    } else {
        mover.take(STABLE)
    };
    match (mover.take(NAME), stable) {
        (Some((key, name)), _) if name.text().is_some_and(|name| !name.is_empty()) => {
            mover.put(destination, "auto", &beside(&key, ""), Node::string("off"));
            mover.put(destination, "hostname", &key, name);
        }
        (Some((key, name)), _) if is_deletion(&name) => automatic_hostname(mover, &key, is_stable),
        (_, Some((key, _))) if mover.before(NAME).is_none() && is_stable != was_stable => {
            automatic_hostname(mover, &key, is_stable);
        }
        _ => {}
    }
}

/// With no document, a node is named after its address.
fn automatic_hostname(mover: &mut Mover, key: &Node, is_stable: Option<bool>) {
    mover.delete(mover.destination(), key);
    if is_stable == Some(true) {
        mover.put(mover.destination(), "auto", key, Node::plain("stable"));
    }
}

pub fn interfaces(mover: &mut Mover) {
    const PATH: &str = "machine.network.interfaces";
    let Some((_, list)) = mover.peek(PATH).filter(|(_, list)| list.is_seq()) else { return };
    let converted = links::convert(list.items(), &links::Style::faithful());
    for key in &converted.lost {
        let name = key.text().unwrap_or_default();
        mover.obstruct(format!("`{name}` of an interface has no equivalent in the new layout"), &key.location);
    }
    if converted.lost.is_empty() && !list.items().iter().any(is_deletion) {
        mover.remove(PATH);
        for document in converted.documents {
            mover.push(document);
        }
    }
}

pub fn resolver(mover: &mut Mover) {
    const DOMAINS: &str = "machine.network.searchDomains";
    if let Some((key, list)) = mover.take("machine.network.nameservers") {
        let servers = Node::seq(list.items().iter().map(|address| edit::wrapped(address, "address")));
        mover.put(mover.destination(), "nameservers", &key, if is_deletion(&list) { list } else { servers });
    }
    if let Some((key, mut list)) = mover.take(DOMAINS) {
        // The legacy list was added to, and this one is replaced.
        if mover.context.contract.has(Capability::MultidocKubernetes)
            && let (Some(earlier), Kind::Seq(items)) = (mover.before(DOMAINS), &mut list.kind)
        {
            items.splice(..0, earlier.items().iter().cloned());
        }
        mover.put(mover.destination(), "searchDomains.domains", &key, list);
    }
}

/// Makes a document of a list item, named by its field `name_key`. Other fields are renamed as given, or dropped.
pub fn item_document(
    mover: &mut Mover,
    destination: Destination,
    item: &Node,
    name_key: &str,
    fields: &[(&str, &str)],
) {
    let Some(name) = item.get(name_key) else { return };
    let destination = destination.named(name);
    if is_deletion(item) {
        return mover.delete(destination, item);
    }
    mover.document(destination, Some(&item.location));
    for (from, to) in fields {
        if let Some((key, value)) = edit::entry(item, from).filter(|(_, value)| !edit::is_empty(value)) {
            mover.put(destination, to, key, value.clone());
        }
    }
}

pub fn hosts(mover: &mut Mover) {
    for item in mover.take_items("machine.network.extraHostEntries") {
        item_document(mover, mover.destination(), &item, "ip", &[("aliases", "hostnames")]);
    }
}

pub fn kernel_modules(mover: &mut Mover) {
    for item in mover.take_items("machine.kernel.modules") {
        item_document(mover, mover.destination(), &item, "name", &[("parameters", "parameters")]);
    }
}

/// The legacy list mixes NTP servers with PTP devices. It moves only if all are of one sort.
pub fn time_servers(mover: &mut Mover) {
    const PATH: &str = "machine.time.servers";
    let Some((key, list)) = mover.peek(PATH) else { return };
    let is_device = |server: &&Node| server.text().is_some_and(|name| name.starts_with("/dev/"));
    let path = match list.items().iter().filter(is_device).count() {
        0 => "ntp.servers",
        devices if devices == list.items().len() => "ptp.devices",
        _ => return,
    };
    mover.remove(PATH);
    mover.put(mover.destination(), path, &key, list);
}

pub fn mirrors(mover: &mut Mover) {
    for (host, mirror) in mover.take_entries("machine.registries.mirrors") {
        let destination = mover.destination().named(&host);
        if is_deletion(&mirror) {
            mover.delete(destination, &host);
            continue;
        }
        mover.document(destination, Some(&host.location));
        // The legacy flag is the mirror's, and the new one is each endpoint's.
        let override_path = edit::entry(&mirror, "overridePath").filter(|(_, flag)| flag.as_bool() != Some(false));
        let endpoint = |url: &Node| {
            let mut item = edit::wrapped(url, "url");
            if let Some(entries) = edit::entries_mut(&mut item) {
                entries.extend(override_path.cloned());
            }
            item
        };
        if let Some((key, list)) = edit::entry(&mirror, "endpoints") {
            let endpoints = if list.is_seq() { Node::seq(list.items().iter().map(endpoint)) } else { list.clone() };
            mover.put(destination, "endpoints", key, endpoints);
        }
        if let Some((key, flag)) = edit::entry(&mirror, "skipFallback") {
            mover.put(destination, "skipFallback", key, flag.clone());
        }
    }
}

pub fn registries(mover: &mut Mover) {
    const PATH: &str = "machine.registries.config";
    const TLS: [(&str, &str); 3] = [
        ("tls.ca", "ca"),
        ("tls.clientIdentity.crt", "clientIdentity.cert"),
        ("tls.clientIdentity.key", "clientIdentity.key"),
    ];
    // The documents hold PEM where the legacy fields hold base64, and a template's expression cannot be decoded.
    let is_readable = |(_, registry): &Entry| {
        let mut values = TLS.iter().filter_map(|(from, _)| edit::get(registry, from));
        values.all(|value| value.is_null() || pem(value).is_some())
    };
    if !mover.peek(PATH).is_some_and(|(_, all)| all.entries().iter().all(is_readable)) {
        return;
    }
    for (host, registry) in mover.take_entries(PATH) {
        let auth = mover.destination().named(&host);
        let tls = auth.kind("RegistryTLSConfig");
        for (destination, part) in [(auth, "auth"), (tls, "tls")] {
            match registry.get(part) {
                _ if is_deletion(&registry) => mover.delete(destination, &host),
                Some(value) if is_deletion(value) => mover.delete(destination, &host),
                Some(value) if !edit::is_empty(value) => drop(mover.document(destination, Some(&host.location))),
                _ => {}
            }
        }
        let credentials = registry.get("auth").filter(|auth| !is_deletion(auth)).map(Node::entries);
        for entry in credentials.unwrap_or_default() {
            mover.put_entry(auth, "", entry.clone());
        }
        for (from, to) in TLS {
            if let Some((key, text)) = edit::entry(&registry, from).and_then(|(key, value)| Some((key, pem(value)?))) {
                mover.put(tls, to, key, text);
            }
        }
        if let Some((key, flag)) = edit::entry(&registry, "tls.insecureSkipVerify") {
            mover.put(tls, "insecureSkipVerify", key, flag.clone());
        }
    }
}

pub fn install(mover: &mut Mover) {
    const DISK: &str = "machine.install.disk";
    const SELECTOR: &str = "machine.install.diskSelector";
    const IMAGE: &str = "machine.install.image";
    const WIPE: &str = "machine.install.wipe";
    const MATCH: &str = "provisioning.diskSelector.match";
    // Other empty maps say nothing, but this one decides which disk is erased.
    let is_empty_map = |(_, value): &&Entry| value.is_map() && edit::is_empty(value);
    if mover.is_finished()
        && let Some((key, _)) = edit::entry(&mover.legacy, SELECTOR).filter(is_empty_map).cloned()
    {
        return mover.obstruct("an empty `diskSelector` takes any disk, whatever `disk` says", &key.location);
    }
    let (disk, selector) = (mover.peek(DISK), mover.peek(SELECTOR));
    let has_selector = match &selector {
        Some((_, selector)) => !is_deletion(selector),
        None => mover.before(SELECTOR).is_some(),
    };
    // Beside a selector, the disk is ignored.
    let expression = if has_selector {
        let Some(expression) = disk::selector_match(|key| mover.after(&format!("{SELECTOR}.{key}"))) else { return };
        Some(expression)
    } else {
        mover.after(DISK).and_then(|disk| disk.text().map(talforge_config::install_disk_match))
    };
    let other = [IMAGE, WIPE].iter().find_map(|path| mover.peek(path));
    // Any patch to the install document erases a selector that it does not repeat.
    let repeated = match other {
        Some((key, _)) if mover.context.repeats_disk => Some(beside(&key, "")),
        _ => None,
    };
    // A template that picks a path or a selector gets an expression in each branch.
    let by_path = disk.clone().zip(selector.as_ref()).filter(|((path, _), (selector, _))| {
        mover.before(SELECTOR).is_none() && (mover.context.are_alternatives)(&path.location, &selector.location)
    });
    let by_path = by_path.and_then(|((key, path), _)| Some((key, talforge_config::install_disk_match(path.text()?))));
    let cause = selector.or(disk).map(|(key, _)| key).or(repeated);
    mover.remove(DISK);
    mover.remove(SELECTOR);
    match (cause, expression) {
        (Some(key), Some(expression)) => {
            // The document wipes the disk unless it says otherwise, and the legacy section did not.
            let wipe = mover.before(WIPE).and_then(|flag| flag.as_bool()).unwrap_or(false);
            let has_branches = by_path.is_some();
            let wipe_key = if has_branches { Node::null() } else { beside(&key, "") };
            let wipe = mover.peek(WIPE).is_none().then(|| ("provisioning.wipe", wipe_key, Node::bool(wipe)));
            let matches = by_path.into_iter().chain([(key, expression)]);
            let mut values: Vec<_> = matches.map(|(key, expression)| (MATCH, key, Node::string(expression))).collect();
            values.sort_by_key(|(_, key, _)| key.location.line());
            // It belongs to no branch. After them, it would count as a line of the last.
            let place = if has_branches { 0 } else { values.len() };
            values.splice(place..place, wipe);
            for (path, key, value) in values {
                mover.put(mover.destination(), path, &key, value);
            }
        }
        (_, None) if mover.is_finished() => match mover.peek(IMAGE) {
            Some((key, _)) => {
                mover.obstruct("the new layout has no place for an installer without a disk", &key.location)
            }
            None => drop(mover.remove(WIPE)),
        },
        _ => {}
    }
}

pub fn disk_encryption(mover: &mut Mover) {
    for (field, volume) in [("state", "STATE"), ("ephemeral", "EPHEMERAL")] {
        let name = Node::plain(volume);
        let destination = mover.destination().named(&name);
        if let Some((key, encryption)) = mover.take(&format!("machine.systemDiskEncryption.{field}")) {
            mover.put(destination, "encryption", &key, encryption);
        }
        // With no document, EPHEMERAL is mounted without nosuid and nodev.
        if volume == "EPHEMERAL" && mover.is_finished() && !mover.was_written(destination) {
            mover.put(destination, "mount.secure", &Node::null(), Node::bool(false));
        }
    }
}

/// Moves the files that have a document. The others stay.
pub fn files(mover: &mut Mover) {
    const PATH: &str = "machine.files";
    let Some((key, mut list)) = mover.peek(PATH) else { return };
    let Kind::Seq(items) = &mut list.kind else { return };
    let moved: Vec<_> = items.extract_if(.., |file| file_document(file).is_some()).collect();
    for (file, (kind, name, fields)) in moved.iter().filter_map(|file| Some((file, file_document(file)?))) {
        let mut named = file.clone();
        if let Some(entries) = edit::entries_mut(&mut named) {
            entries.push((Node::string("name"), name.clone()));
        }
        item_document(mover, mover.destination().kind(kind), &named, "name", fields);
    }
    if moved.is_empty() {
        return;
    }
    let machine = edit::map_at(&mut mover.legacy, ["machine"]);
    if let Some(entry) = machine.and_then(|entries| entries.iter_mut().find(|(name, _)| name.text() == key.text())) {
        entry.1 = list;
    }
    if mover.peek(PATH).is_none() {
        mover.remove(PATH);
    }
}

type Fields = &'static [(&'static str, &'static str)];

/// The kind and name of the document for an item of `machine.files`, and its fields' old and new names.
fn file_document(file: &Node) -> Option<(&'static str, Node, Fields)> {
    let path = file.get("path")?.text()?;
    if path == CRI_CUSTOMIZATION {
        // Parts are merged in the order of their names, and the legacy one's, `customization`, is reserved.
        return Some(("CRICustomizationConfig", Node::string("customization-part"), &[("content", "content")]));
    }
    if file.get("op").and_then(Node::text) != Some("overwrite") {
        return None;
    }
    let name = path.strip_prefix("/etc/")?;
    Some(("EtcFileConfig", Node::string(name), &[("permissions", "mode"), ("content", "contents")]))
}
