//! A node of `talconfig.yaml`, seen together with the section of its role.

use talforge_config::Role;
use talforge_config::yaml::Node;

use super::Importer;
use crate::draft::Scope;
use crate::remarks;

pub struct Entry<'a> {
    pub role: Role,
    pub node: &'a Node,
    /// `controlPlane` or `worker`.
    pub shared: Option<&'a Node>,
}

/// A key that has a value, and for whom it was written.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a Node,
    pub value: &'a Node,
    pub scope: Scope,
}

impl<'a> Field<'a> {
    pub fn of(map: &'a Node, key: &str, scope: Scope) -> Option<Self> {
        remarks::entry(map, key).filter(|(_, value)| !value.is_null()).map(|(key, value)| Self { key, value, scope })
    }

    pub fn items(self) -> impl Iterator<Item = &'a Node> {
        self.value.items().iter().filter(|item| !item.is_null())
    }

    pub fn is_empty(self) -> bool {
        self.value.scalar().is_none() && self.value.entries().is_empty() && self.items().next().is_none()
    }
}

impl<'a> Entry<'a> {
    pub fn new(root: &'a Node, node: &'a Node, role: Role) -> Self {
        Self { role, node, shared: root.get(if role == Role::Worker { "worker" } else { "controlPlane" }) }
    }

    pub fn own(&self, key: &str) -> Option<Field<'a>> {
        Field::of(self.node, key, Scope::Node)
    }

    pub fn of_role(&self, key: &str) -> Option<Field<'a>> {
        Field::of(self.shared?, key, Scope::Role)
    }
}

impl Importer<'_, '_> {
    /// The node's value replaces the role's whole, unless it is Go's zero. An empty list or map is not.
    pub(super) fn field<'n>(&self, entry: &Entry<'n>, key: &str) -> Option<Field<'n>> {
        let is_zero = |node: &Node| {
            node.scalar().is_some() && !self.flag(Some(node)) && {
                let text = self.read(Some(node));
                text.is_empty() || Node::plain(text).as_bool().is_some()
            }
        };
        let is_set = |field: &Field| match key {
            "machineSpec" => !field.value.merged_entries().iter().all(|(_, value)| is_zero(value)),
            _ => !is_zero(field.value),
        };
        entry.own(key).filter(is_set).or(entry.of_role(key).filter(is_set))
    }

    /// The role's list, which a node's adds to unless `switch` is on and it has one.
    pub(super) fn inherited<'n>(&self, entry: &Entry<'n>, key: &str, switch: &str) -> Option<Field<'n>> {
        let is_overridden = self.flag(entry.node.get(switch)) && entry.own(key).is_some();
        if is_overridden { None } else { entry.of_role(key) }
    }
}
