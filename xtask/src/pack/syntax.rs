//! The declarations of a Go package, read by syntax alone.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tree_sitter::{Node, Parser};

#[derive(Clone, Debug)]
pub enum Type {
    /// An import path, empty for Go's own types, and a name.
    Named(String, String),
    Pointer(Box<Type>),
    Slice(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Struct(Vec<Field>),
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub is_embedded: bool,
    pub kind: Type,
    tags: String,
}

impl Field {
    /// The comma-separated parts of one key of the struct tag.
    pub fn tag(&self, key: &str) -> Vec<&str> {
        let value = self.tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
        value.map(|value| value.split(',').collect()).unwrap_or_default()
    }

    pub fn yaml_name(&self) -> String {
        self.tag("yaml").first().filter(|name| !name.is_empty()).map_or(self.name.to_lowercase(), |name| (*name).into())
    }
}

#[derive(Default)]
pub struct Package {
    pub types: BTreeMap<String, Type>,
    pub aliases: BTreeMap<String, Type>,
    /// By receiver type and name: the method's tokens, without comments, joined by spaces.
    pub methods: BTreeMap<String, BTreeMap<String, String>>,
    /// Functions other than methods, in the same form; several may be called `init`.
    pub functions: Vec<(String, String)>,
    /// Constants and variables that have a value, in the same form.
    pub values: BTreeMap<String, String>,
}

impl Package {
    pub fn read(folder: &Path, import_path: &str) -> Result<Self> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_go::LANGUAGE.into())?;
        let mut package = Self::default();
        for entry in fs_err::read_dir(folder)? {
            let path = entry?.path();
            let name = path.to_string_lossy();
            if name.ends_with(".go")
                && !["_test.go", "_doc.go", "_windows.go"].iter().any(|suffix| name.ends_with(suffix))
            {
                let text = fs_err::read_to_string(&path)?;
                let tree = parser.parse(&text, None).with_context(|| format!("cannot parse {name}"))?;
                let mut file = File { text: &text, import_path, imports: BTreeMap::new() };
                children(tree.root_node())
                    .try_for_each(|node| file.declare(node, &mut package))
                    .context(name.to_string())?;
            }
        }
        Ok(package)
    }
}

struct File<'a> {
    text: &'a str,
    import_path: &'a str,
    imports: BTreeMap<String, String>,
}

fn children(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    (0..node.child_count()).filter_map(move |index| node.child(index)).filter(|child| child.kind() != "comment")
}

impl File<'_> {
    fn text(&self, node: Node<'_>) -> &str {
        &self.text[node.byte_range()]
    }

    fn part(&self, node: Node<'_>, name: &str) -> String {
        node.child_by_field_name(name).map(|part| self.text(part).to_owned()).unwrap_or_default()
    }

    fn tokens(&self, node: Node<'_>) -> String {
        if node.child_count() == 0 || node.kind().ends_with("string_literal") {
            return self.text(node).trim().to_owned();
        }
        children(node).map(|child| self.tokens(child)).filter(|token| !token.is_empty()).collect::<Vec<_>>().join(" ")
    }

    fn declare(&mut self, node: Node<'_>, package: &mut Package) -> Result<()> {
        let name = self.part(node, "name");
        match node.kind() {
            "import_spec" => {
                let path = self.part(node, "path").trim_matches('"').to_owned();
                let last_segment = path.rsplit('/').next().unwrap_or_default().trim_end_matches("-go").to_owned();
                self.imports.insert(if name.is_empty() { last_segment } else { name }, path);
            }
            "type_spec" | "type_alias" => {
                ensure!(!node.has_error(), "the grammar cannot read type {name}");
                let table = if node.kind() == "type_spec" { &mut package.types } else { &mut package.aliases };
                table.insert(name, self.type_in(node, "type"));
            }
            "const_spec" | "var_spec" => {
                package.values.extend(node.child_by_field_name("value").map(|value| (name, self.tokens(value))));
            }
            "function_declaration" => package.functions.push((name, self.tokens(node))),
            "method_declaration" => {
                let receiver = self.part(node, "receiver");
                let receiver = receiver.trim_end_matches(')').rsplit(['(', ' ', '*']).next().unwrap_or_default();
                package.methods.entry(receiver.to_owned()).or_default().insert(name, self.tokens(node));
            }
            _ => children(node).try_for_each(|child| self.declare(child, package))?,
        }
        Ok(())
    }

    fn type_in(&self, parent: Node<'_>, part: &str) -> Type {
        parent.child_by_field_name(part).map_or(Type::Other(String::new()), |node| self.type_of(node))
    }

    fn type_of(&self, node: Node<'_>) -> Type {
        let text = self.text(node).to_owned();
        match (node.kind(), children(node).last()) {
            ("type_identifier", _) if text.starts_with(char::is_uppercase) => {
                Type::Named(self.import_path.into(), text)
            }
            ("type_identifier", _) => Type::Named(String::new(), text),
            ("interface_type", _) if text == "interface{}" => Type::Named(String::new(), "any".into()),
            ("qualified_type", _) => match self.imports.get(&self.part(node, "package")) {
                Some(path) => Type::Named(path.clone(), self.part(node, "name")),
                None => Type::Other(text),
            },
            ("pointer_type", Some(target)) => Type::Pointer(self.type_of(target).into()),
            ("slice_type", _) => Type::Slice(self.type_in(node, "element").into()),
            ("map_type", _) => Type::Map(self.type_in(node, "key").into(), self.type_in(node, "value").into()),
            ("struct_type", Some(list)) => {
                let fields = children(list).filter(|child| child.kind() == "field_declaration");
                Type::Struct(fields.flat_map(|field| self.fields(field)).collect())
            }
            _ => Type::Other(text),
        }
    }

    fn fields(&self, node: Node<'_>) -> Vec<Field> {
        let (kind, tags) = (self.type_in(node, "type"), self.part(node, "tag"));
        let field =
            |name: &str, is_embedded| Field { name: name.into(), is_embedded, kind: kind.clone(), tags: tags.clone() };
        let names = children(node).filter(|child| child.kind() == "field_identifier");
        let named: Vec<Field> = names.map(|name| field(self.text(name), false)).collect();
        match &kind {
            Type::Named(_, name) if named.is_empty() => vec![field(name, true)],
            _ => named,
        }
    }
}
