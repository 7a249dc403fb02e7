//! Runs tables of rules over a config.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use super::changes::{Change, Release};
use super::findings::Findings;
use super::format::Format;
use super::network::Network;
use super::rule::{ANY, Book, Machines, NAME, Rule, Test, WHOLE};
use super::{Machine, cel};
use crate::{Config, Diagnostic, Mode, Role, Severity, View};

/// One run of a [`Book`] over one config.
pub(super) struct Check<'a> {
    config: &'a Config,
    release: Release,
    mode: Mode,
    machine: Machine<'a>,
    role: Option<Role>,
    network: OnceCell<Rc<Network<'a>>>,
    /// A row has found something in the document at hand, or has looked beyond it. Whatever reads `config`, `machine` or
    /// `network` must set this, or one node's verdict on a shared document would stand for another's.
    pub(super) is_for_this_config: Cell<bool>,
    /// The row that is being tested, which gives a finding its code, severity and help. Before the first it means
    /// nothing.
    pub(super) rule: &'static Rule,
    pub(super) found: Findings,
}

impl<'a> Check<'a> {
    pub fn new(config: &'a Config, mode: Mode, machine: Machine<'a>) -> Self {
        let (release, role) = (Release::of(config.release()), config.role());
        let (network, is_for_this_config, found) = Default::default();
        Self { config, release, mode, machine, role, network, is_for_this_config, rule: &NAME, found }
    }

    /// A broken rule stops nothing, so that a user sees every mistake at once.
    pub fn run(mut self, book: &Book) -> Vec<Diagnostic> {
        // A fleet shares most of its documents. Their pack fixes the release, which leaves the mode and the role.
        let number = (book.number * 3 + self.mode as u32) * 3 + self.role.map_or(2, |role| role as u32);
        for document in self.config.documents() {
            document.check_once(number, || {
                self.is_for_this_config.set(false);
                for table in book.about(document.kind()).iter().chain(book.about(ANY)) {
                    self.apply(table, document.view());
                }
                !self.is_for_this_config.get()
            });
        }
        for table in book.about(WHOLE) {
            self.apply(table, self.config.legacy());
        }
        self.found.list
    }

    fn apply(&mut self, table: &'static [Rule], section: View<'_>) {
        for rule in table {
            let applies = rule.since.is_none_or(|change| self.has(change))
                && rule.until.is_none_or(|change| !self.has(change))
                && rule.only.is_none_or(|machines| self.is(machines))
                && rule.when.is_none_or(|holds| holds(section));
            if applies {
                self.follow(rule, section, section, rule.field);
            }
        }
    }

    /// Tests each field that `path` leads to from `from`. Each level of recursion uses up one `*` of the path.
    fn follow(&mut self, rule: &'static Rule, section: View<'_>, from: View<'_>, path: &str) {
        let step = |path: &str| if path.is_empty() { from } else { from.get(path) };
        // By byte, as in `keys_of`: on paths this short, `split_once` is slow to set up.
        match path.bytes().position(|byte| byte == b'*') {
            None => self.test(rule, section, step(path)),
            Some(star) => {
                let rest = path[star + 1..].trim_start_matches('.');
                for item in step(path[..star].trim_end_matches('.')).items() {
                    self.follow(rule, section, item, rest);
                }
            }
        }
    }

    /// The first arms hold the tests that also speak of an unset field. All others pass it, unless the row requires it.
    fn test(&mut self, rule: &'static Rule, section: View<'_>, field: View<'_>) {
        self.rule = rule;
        // An item of a list is there even if it is empty or zero.
        let is_given = || rule.field.ends_with('*') || !field.is_zero();
        match rule.test {
            Test::Within(table) if rule.field.is_empty() || field.is_set() => self.apply(table, field),
            Test::Within(_) => {}
            Test::Custom(judge) => judge(self, field),
            Test::Replaces(paths, clashes) => {
                for path in paths {
                    let old = self.legacy(path);
                    if clashes(old) {
                        self.conflict(old, section);
                    }
                }
            }
            Test::Refused(complaint) => self.fail(field, complaint),
            Test::Either(other) if field.is_zero() && section.get(other).is_zero() => {
                self.fail(field, format_args!("or `{other}` is required"));
            }
            _ if is_given() => self.test_value(rule.test, section, field),
            _ if rule.required => self.fail(field, "is required"),
            _ => {}
        }
    }

    fn test_value(&mut self, test: Test, section: View<'_>, field: View<'_>) {
        match test {
            Test::Range(least, i64::MAX) if field.int() < least => {
                self.fail(field, format_args!("must be {least} or more"))
            }
            Test::Range(least, most) if !(least..=most).contains(&field.int()) => {
                self.fail(field, format_args!("must be from {least} to {most}"));
            }
            Test::OneOf([only]) if field.str() != *only => self.fail(field, format_args!("must be `{only}`")),
            Test::OneOf(values) if !values.contains(&field.str()) => {
                self.fail(field, format_args!("must be one of `{}`", values.join("`, `")));
            }
            Test::Format(format) => self.conform(field, field.str(), format, ""),
            Test::Keys(format) => {
                for (key, value) in field.entries() {
                    self.conform(value, key, format, "is not allowed: the key ");
                }
            }
            Test::Values(format) => {
                for (_, value) in field.entries() {
                    self.conform(value, value.str(), format, "");
                }
            }
            Test::Unique("") => self.repeats(field.items()),
            Test::Unique(key) => self.repeats(field.items().map(|item| item.get(key))),
            Test::Forbidden(complaint) => self.fail(field, complaint),
            Test::Excludes(other) if !section.get(other).is_zero() => self.clash(field, section.get(other)),
            Test::Cel(environment) => self.compile(field, environment),
            _ => {}
        }
    }

    /// `lead` goes between the name of the field and the complaint.
    fn conform(&mut self, field: View<'_>, text: &str, format: &Format, lead: &str) {
        if !(format.accepts)(text) {
            let verb = if self.rule.severity == Severity::Error { "must" } else { "should" };
            self.fail(field, format_args!("{lead}{verb} be {}", format.wanted));
        }
    }

    fn compile(&mut self, field: View<'_>, environment: cel::Environment) {
        match cel::fault(field.str(), environment, self.release) {
            // The fault names words of the expression.
            Some(_) if field.location().source.is_secret() => self.fail(field, "is not a valid CEL expression"),
            Some(fault) => self.fail(field, format_args!("is not a valid CEL expression: {fault}")),
            None => {}
        }
    }
}

/// What the functions in a table can ask.
impl<'a> Check<'a> {
    pub fn has(&self, change: Change) -> bool {
        self.release.has(change)
    }

    pub fn is(&self, machines: Machines) -> bool {
        let is_control_plane = self.role == Some(Role::ControlPlane);
        match machines {
            Machines::ControlPlanes => is_control_plane,
            Machines::Workers => {
                // Talos takes a legacy document without a type for a worker's.
                self.role == Some(Role::Worker)
                    || (self.role.is_none() && self.config().legacy().is_set() && self.legacy("machine.type").is_zero())
            }
            Machines::AllButControlPlanes => !is_control_plane,
            Machines::Installed => self.mode.requires_install(),
            Machines::Containers => self.mode == Mode::Container,
        }
    }

    pub fn config(&self) -> &'a Config {
        self.is_for_this_config.set(true);
        self.config
    }

    pub fn machine(&self) -> Machine<'a> {
        self.is_for_this_config.set(true);
        self.machine
    }

    /// Shared, so that a lint can report while it reads.
    pub fn network(&self) -> Rc<Network<'a>> {
        let (config, machine) = (self.config(), self.machine());
        Rc::clone(self.network.get_or_init(|| Rc::new(Network::of(config, self.mode, machine))))
    }

    pub fn legacy(&self, path: &str) -> View<'a> {
        self.config().legacy().get(path)
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = View<'a>> + use<'a> {
        self.config().of_kind(kind).map(|document| document.view())
    }

    pub fn first(&self, kind: &'static str) -> Option<View<'a>> {
        self.all(kind).next()
    }
}
