//! Random patches, drawn from a pack. Most values fit their field; some are awkward, wrong, null or deletes.

use fastrand::Rng;
use talforge_config::pack::{Codec, Field, Kind, Shape};
use talforge_config::yaml::{self, Node};
use talforge_config::{LEGACY, Pack};

const NAMES: &[&str] = &["eth0", "a", "EPHEMERAL", "10.0.0.1", "PodSecurity"];
const KEYS: &[&str] = &["a", "b", "k9", "k10", "a.b/c", "yes", "1", "exemptions"];
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "", "a", "eth0", "/var/a", "10.0.0.1", "10.0.0.0/24", "fd00::", "https://example.com/a", "example.com", "off", "1.10",
    "0x10", "null", "12:30", "2024-01-02", "<<", "*a", "a: b", "a #b", " a", "it's", "a\tb", "é🚀", "a\nb\n", "a\nb",
    "a\n\n", " a\nb", "\na", "a \nb", "\n", "a\u{2028}b",
];
const UNQUOTED: &[&str] =
    &["0", "1", "-1", "0644", "1_000", "1.5", "1.0", "1e7", "70000", "true", "false", "2024-01-02"];
const SIZES: &[&str] = &["", "1GiB", "2 gb", "1500MB", "1234567", "50%", "-1GiB"];

/// One to three patches that tend to meet in the same places.
pub fn draw(pack: &'static Pack, takes_json_patches: bool, rng: &mut Rng) -> Vec<String> {
    let kinds = pack.kinds();
    let legacy = pack.kind(LEGACY).filter(|_| rng.u8(..5) < 2);
    let kind = legacy.unwrap_or_else(|| &kinds[rng.usize(..kinds.len())]);
    let places = rng.u64(..);
    let patch = |_| {
        let mut drawer = Drawer { rng: rng.fork(), places };
        let documents = match drawer.rng.u8(..10) {
            0..=2 if takes_json_patches && kind.name == LEGACY => vec![Node::seq([drawer.operation(kind.shape)])],
            3 => vec![drawer.document(kind), drawer.document(&kinds[rng.usize(..kinds.len())])],
            _ => vec![drawer.document(kind)],
        };
        yaml::print(&documents, 2)
    };
    (0..=places % 3).map(patch).collect()
}

struct Drawer {
    rng: Rng,
    /// Decides which fields all patches of a case favour.
    places: u64,
}

impl Drawer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    fn favours(&mut self, field: &Field, among: usize) -> bool {
        let seed = field.name.bytes().fold(self.places, |seed, byte| seed.rotate_left(7) ^ u64::from(byte));
        Rng::with_seed(seed).usize(..among) < 3 && self.rng.u8(..4) > 0
    }

    fn document(&mut self, kind: &Kind) -> Node {
        let name = NAMES[(self.places % NAMES.len() as u64) as usize];
        let header = [("apiVersion", "v1alpha1"), ("kind", kind.name), ("name", name)];
        let length = if kind.name == LEGACY { 0 } else { 2 + usize::from(kind.is_named) };
        let mut entries: Vec<_> = header[..length].iter().map(|&(key, text)| (key, Node::string(text))).collect();
        if self.rng.u8(..25) == 0 {
            entries.push(("$patch", Node::string("delete")));
        }
        entries.extend(self.fields(&kind.shape.fields()[length..]));
        Node::map(entries)
    }

    fn fields(&mut self, fields: &[Field]) -> Vec<(&'static str, Node)> {
        let chosen: Vec<_> = fields.iter().filter(|field| self.favours(field, fields.len())).collect();
        chosen.into_iter().map(|field| (field.name, self.value(field.shape))).collect()
    }

    fn operation(&mut self, mut shape: &Shape) -> Node {
        let mut path = String::new();
        while !shape.fields().is_empty() && (path.is_empty() || self.rng.u8(..4) > 0) {
            let fields = shape.fields();
            let favoured = fields.iter().filter(|field| self.favours(field, fields.len())).last();
            let field = favoured.unwrap_or(&fields[0]);
            (path, shape) = (format!("{path}/{}", field.name), field.shape);
        }
        if let Some(element) = shape.element().filter(|_| self.rng.bool()) {
            (path, shape) = (format!("{path}/{}", self.pick(&["-", "0", "-1", "a~1b"])), element);
        }
        let operation = Node::string(self.pick(&["add", "add", "add", "replace", "remove", "copy", "move", "test"]));
        let from = Node::string(self.pick(&["/machine/type", "/machine/certSANs", "/machine/nothing"]));
        Node::map([("op", operation), ("path", Node::string(path)), ("from", from), ("value", self.value(shape))])
    }

    fn value(&mut self, shape: &Shape) -> Node {
        match self.rng.u8(..100) {
            0..=1 => Node::null(),
            2 => self.fitting(&Shape::Any),
            3..=4 => Node::map([("$patch", Node::string("delete"))]),
            _ => self.fitting(shape.target()),
        }
    }

    fn list(&mut self, item: &Shape) -> Node {
        let length = [0, 1, 1, 1, 2, 2, 3][self.rng.usize(..7)];
        let item = |_| match item.fields().first().filter(|_| self.rng.u8(..20) == 0) {
            Some(key) => Node::map([(key.name, self.fitting(key.shape.target())), ("$patch", Node::string("delete"))]),
            None => self.value(item),
        };
        Node::seq((0..length).map(item))
    }

    fn map(&mut self, value: &Shape) -> Node {
        let keys: Vec<_> = KEYS.iter().filter(|_| self.rng.u8(..5) == 0).collect();
        Node::map(keys.into_iter().map(|&key| (key, self.value(value))))
    }

    fn fitting(&mut self, shape: &Shape) -> Node {
        match (shape, self.rng.u8(..10)) {
            (Shape::Text | Shape::Argument, 0) | (Shape::Any, 0..=2) => Node::plain(self.pick(UNQUOTED)),
            (Shape::Argument, 1) => self.list(&Shape::Text),
            (Shape::Any, 3) => self.list(shape),
            (Shape::Any, 4) => self.map(shape),
            (Shape::Text, 1..=4) => Node::string(self.pick(NAMES)),
            (Shape::Text | Shape::Argument | Shape::Any | Shape::Unknown, _) => Node::string(self.pick(TEXTS)),
            (Shape::Bool, _) => Node::plain(self.pick(&["true", "false", "True", "no"])),
            (Shape::Int { .. }, 0) => Node::plain(self.pick(UNQUOTED)),
            (Shape::Int { .. }, _) => Node::plain(self.pick(&["0", "1", "2", "100"])),
            (Shape::Enum(names), 0) => Node::string(self.pick(&names.names).to_uppercase()),
            (Shape::Enum(names), _) => Node::plain(self.pick(&names.names)),
            (Shape::Codec(codec), _) => {
                let text = self.pick(samples(*codec));
                if text.is_empty() { Node::string(text) } else { Node::plain(text) }
            }
            (Shape::Pointer(target), _) => self.fitting(target),
            (Shape::List(item, _), _) => self.list(item),
            (Shape::Struct(definition), _) => Node::map(self.fields(&definition.fields)),
            (Shape::Map(_) | Shape::Arguments | Shape::FreeForm, _) => self.map(shape.element().unwrap_or(&Shape::Any)),
        }
    }
}

fn samples(codec: Codec) -> &'static [&'static str] {
    match codec {
        Codec::Duration => &["0s", "90m", "1.5h", "500ms", "-1s", "0"],
        Codec::FileMode => &["0644", "0o600", "644", "0"],
        Codec::Base64 | Codec::Base64Key => &["", "YQ==", "YWI=\n", "YR==", "******"],
        Codec::Url | Codec::Endpoint => {
            &["", "https://a:6443/p?q=1", "HTTPS://B", "tcp://10.0.0.1:514", "https://u:p@a/a b#c", "a:80", "/a"]
        }
        Codec::DiskSize | Codec::ByteSize | Codec::Size => SIZES,
        Codec::SizeCondition => &[">= 1TB", " 4GB ", "<100"],
        Codec::Cel => &["", "true", "disk.size > 10u * GiB", "link.type == 1", "volume.name == 'xfs'", "1 +"],
        Codec::PortRange => &["80", "443-443", "8000-8080", "0", "9-1"],
        Codec::Mac => &["", "52:54:00:AB:cd:ef", "001122334455"],
        Codec::Address => &["", "10.0.0.1", "FD00:0::1", "fe80::1%eth0", "::ffff:1.2.3.4"],
        Codec::Prefix => &["", "10.0.0.0/24", "10.0.0.1/24", "fd00::/64", "0.0.0.0/0"],
        Codec::AddressPort => &["", "10.0.0.1:51820", "[fd00::1]:080"],
    }
}
