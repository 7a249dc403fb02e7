//! Holds our messages against the descriptors in Talos's Go module, so that the client and the simulator cannot
//! agree on a mistake.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, MethodDescriptorProto,
};

use super::{common, cosi, etcd, machine, methods, specs, storage};

const TALOS: &str = "github.com/siderolabs/talos/pkg/machinery@v1.14.1";
const COSI: &str = "github.com/cosi-project/runtime@v1.14.1";

/// Number, name, Rust type, prost attributes.
type Field = (i32, &'static str, &'static str, &'static str);
/// Our name, upstream's name if it differs, and the members.
type Item<Member> = (&'static str, &'static str, &'static [Member]);

pub(super) struct Package {
    pub name: &'static str,
    pub enums: &'static [Item<(&'static str, i32)>],
    pub messages: &'static [Item<Field>],
}

const MODULES: [(&str, Package); 6] = [
    ("common", common::DECLARED),
    ("cosi", cosi::DECLARED),
    ("etcd", etcd::DECLARED),
    ("machine", machine::DECLARED),
    ("specs", specs::DECLARED),
    ("storage", storage::DECLARED),
];

impl Package {
    fn full_name(&self, ours: &str, upstream: &str) -> String {
        match upstream {
            "" => format!(".{}.{ours}", self.name),
            absolute if absolute.starts_with('.') => absolute.to_owned(),
            relative => format!(".{}.{relative}", self.name),
        }
    }

    fn find(&self, name: &str) -> Option<String> {
        let names = self.enums.iter().map(|item| (item.0, item.1));
        let mut names = names.chain(self.messages.iter().map(|item| (item.0, item.1)));
        names.find(|(ours, _)| *ours == name).map(|(ours, upstream)| self.full_name(ours, upstream))
    }

    /// The upstream name of a Rust type as it is written in this package.
    fn resolve(&self, written: &str) -> String {
        let inner: String = written.rsplit('<').next().unwrap().chars().filter(|c| !"> \"".contains(*c)).collect();
        match inner.split_once("::") {
            Some((module, name)) => MODULES.iter().find(|(known, _)| *known == module).unwrap().1.find(name).unwrap(),
            None if inner == "()" => ".google.protobuf.Empty".to_owned(),
            None => self.find(&inner).or(common::DECLARED.find(&inner)).unwrap_or(format!(".google.protobuf.{inner}")),
        }
    }
}

#[derive(Default)]
struct Upstream {
    enums: BTreeMap<String, EnumDescriptorProto>,
    messages: BTreeMap<String, DescriptorProto>,
    methods: BTreeMap<String, MethodDescriptorProto>,
    resource_sources: String,
}

impl Upstream {
    fn load() -> Self {
        let mut upstream = Self::default();
        for (module, resources) in [(TALOS, "resources"), (COSI, "pkg/resource/meta")] {
            let root = download(module);
            go_sources(&root.join("api")).iter().filter_map(|text| descriptor(text)).for_each(|f| upstream.add(f));
            upstream.resource_sources.extend(go_sources(&root.join(resources)));
        }
        upstream
    }

    fn add(&mut self, file: FileDescriptorProto) {
        for service in &file.service {
            for method in &service.method {
                self.methods
                    .insert(format!("/{}.{}/{}", file.package(), service.name(), method.name()), method.clone());
            }
        }
        self.add_scope(&format!(".{}", file.package()), &file.enum_type, &file.message_type);
    }

    fn add_scope(&mut self, scope: &str, enums: &[EnumDescriptorProto], messages: &[DescriptorProto]) {
        self.enums.extend(enums.iter().map(|item| (format!("{scope}.{}", item.name()), item.clone())));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add_scope(&name, &message.enum_type, &message.nested_type);
            self.messages.insert(name, message.clone());
        }
    }

    /// A field as `name: [repeated |optional ]type`, the form in which both sides are compared.
    fn field(&self, field: &FieldDescriptorProto) -> String {
        let entry = self.messages.get(field.type_name()).filter(|m| m.options.as_ref().is_some_and(|o| o.map_entry()));
        let kind = match (entry, field.label()) {
            (Some(entry), _) => format!("map {}, {}", type_of(&entry.field[0]), type_of(&entry.field[1])),
            (None, Label::Repeated) => format!("repeated {}", type_of(field)),
            _ if field.oneof_index.is_some() || field.r#type() == Type::Message => {
                format!("optional {}", type_of(field))
            }
            _ => type_of(field),
        };
        format!("{}: {kind}", field.name())
    }

    fn differences(&self, package: &Package) -> Vec<String> {
        let mut found = Vec::new();
        for (ours, upstream, variants) in package.enums {
            let name = package.full_name(ours, upstream);
            let values = self.enums.get(&name).map_or(&[][..], |item| &item.value);
            for (variant, number) in *variants {
                let same = |name: &str| name.replace('_', "").ends_with(&variant.to_uppercase());
                if !values.iter().any(|value| value.number() == *number && same(value.name())) {
                    found.push(format!("{name} has no {variant} = {number}"));
                }
            }
        }
        for (ours, upstream, fields) in package.messages {
            let name = package.full_name(ours, upstream);
            let Some(message) = self.messages.get(&name) else {
                found.push(format!("{name} does not exist"));
                continue;
            };
            for field in *fields {
                let theirs = message.field.iter().find(|f| f.number() == field.0).map(|f| self.field(f));
                let (ours, theirs) = (our_field(package, field), theirs.unwrap_or("nothing".to_owned()));
                if ours != theirs {
                    found.push(format!("{name} {}: we have `{ours}`, upstream has `{theirs}`", field.0));
                }
            }
        }
        found
    }

    /// A method as its shape, its request, and its response or what the response's envelope holds.
    fn method(&self, path: &str, enveloped: bool) -> Option<[String; 3]> {
        let method = self.methods.get(path)?;
        let shape = match (method.client_streaming(), method.server_streaming()) {
            (false, false) => "Unary",
            (false, true) => "Download",
            (true, false) => "Upload",
            (true, true) => "both",
        };
        let response = match enveloped {
            true => self.field(self.messages[method.output_type()].field.iter().find(|field| field.number() == 1)?),
            false => method.output_type().to_owned(),
        };
        Some([shape.to_owned(), method.input_type().to_owned(), response])
    }
}

fn type_of(field: &FieldDescriptorProto) -> String {
    match field.r#type() {
        Type::Message | Type::Enum => field.type_name().to_owned(),
        scalar => scalar.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    }
}

fn our_field(package: &Package, (_, name, rust_type, attributes): &Field) -> String {
    let (first, argument) = attributes.split_once('=').unwrap_or((attributes, ""));
    let (kind, label) = first.split_once(',').unwrap_or((first, ""));
    let kind = match kind.trim() {
        "message" => package.resolve(rust_type),
        "enumeration" => package.resolve(argument),
        "btree_map" => format!("map {}", argument.trim().trim_matches('"')),
        scalar => scalar.to_owned(),
    };
    format!("{}: {}", name.trim_start_matches("r#"), format!("{label} {kind}").trim())
}

fn download(module: &str) -> PathBuf {
    let output = Command::new("go").args(["mod", "download", "-json", module]).output().expect("go is not installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let answer: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    answer["Dir"].as_str().unwrap().into()
}

fn go_sources(path: &Path) -> Vec<String> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| go_sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension() == Some("go".as_ref()) => vec![std::fs::read_to_string(path).unwrap()],
        Err(_) => Vec::new(),
    }
}

/// protoc-gen-go embeds each file's descriptor as a sum of string literals, one a line.
fn descriptor(source: &str) -> Option<FileDescriptorProto> {
    let lines = source.split_once("_rawDesc = \"\" +\n")?.1.lines().take_while(|line| !line.is_empty());
    let bytes: Vec<u8> = lines.flat_map(|line| go_string(line.trim_end_matches(" +").trim())).collect();
    Some(FileDescriptorProto::decode(bytes.as_slice()).unwrap())
}

fn go_string(literal: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = &literal[1..literal.len() - 1];
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let digits =
            [("x", 2), ("u", 4), ("U", 8)].iter().find(|(mark, _)| escape.starts_with(mark)).map_or(0, |m| m.1);
        let number = || u32::from_str_radix(&escape[1..=digits], 16).unwrap();
        match digits {
            0 => bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\\""["abfnrtv\\\"".find(&escape[..1]).unwrap()]),
            2 => bytes.push(number() as u8),
            _ => bytes.extend(char::from_u32(number()).unwrap().to_string().bytes()),
        }
        rest = &escape[1 + digits..];
    }
    bytes.extend(rest.bytes());
    bytes
}

#[test]
#[ignore = "needs Go"]
fn real_messages_and_methods_are_those_of_talos() {
    let upstream = Upstream::load();
    let differences: Vec<_> = MODULES.iter().flat_map(|(_, package)| upstream.differences(package)).collect();
    assert_eq!(differences, Vec::<String>::new());

    for [path, shape, request, response] in methods::DECLARED {
        let enveloped = response.starts_with("Replies");
        let envelope = if enveloped { "messages: repeated " } else { "" };
        let [request, response] = [request, response].map(|written| common::DECLARED.resolve(written));
        let ours = [(*shape).to_owned(), request, format!("{envelope}{response}")];
        assert_eq!(Some(ours), upstream.method(path, enveloped), "{path}");
    }
    for name in specs::TYPES {
        assert!(upstream.resource_sources.contains(&format!("\"{name}\"")), "no resource type {name}");
    }
}

#[test]
#[ignore = "needs Go"]
fn real_comparison_notices_each_kind_of_mistake() {
    let wrong = Package {
        name: "machine",
        enums: &[("Mode", "ApplyConfigurationRequest.Mode", &[("Auto", 0)])],
        messages: &[
            ("Missing", "", &[]),
            ("ImageServicePullRequest", "", &[(2, "image_ref", "String", "string")]),
            ("BootstrapRequest", "", &[(1, "recover", "bool", "bool")]),
            ("EtcdMember", "", &[(2, "id", "i64", "int64"), (4, "peer_urls", "String", "string")]),
        ],
    };
    insta::assert_snapshot!(Upstream::load().differences(&wrong).join("\n"), @r"
    .machine.ApplyConfigurationRequest.Mode has no Auto = 0
    .machine.Missing does not exist
    .machine.ImageServicePullRequest 2: we have `image_ref: string`, upstream has `nothing`
    .machine.BootstrapRequest 1: we have `recover: bool`, upstream has `recover_etcd: bool`
    .machine.EtcdMember 2: we have `id: int64`, upstream has `id: uint64`
    .machine.EtcdMember 4: we have `peer_urls: string`, upstream has `peer_urls: repeated string`
    ");
}
