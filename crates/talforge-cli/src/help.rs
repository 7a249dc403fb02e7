//! The list of commands in `--help`, grouped by task.

use clap::Command;

/// A test sees that each command is in one.
const GROUPS: [(&str, &[&str]); 7] = [
    ("Start", &["demo", "init", "import"]),
    ("Check a project, with no cluster", &["validate", "diff", "render", "explain", "migrate"]),
    ("Boot machines", &["image", "discover", "serve", "userdata", "vm"]),
    ("Change a cluster", &["up", "plan", "apply", "reboot", "reset", "etcd"]),
    ("Look at a cluster", &["status", "doctor", "logs"]),
    ("Secrets and access", &["secrets", "talosconfig", "kubeconfig"]),
    ("Tools", &["sim", "versions", "schema", "gen", "machineconfig", "completions", "man"]),
];

/// clap has one heading for all commands, so the list is written into its template.
pub fn grouped(command: Command) -> Command {
    let styles = command.get_styles();
    let (heading, literal, mut list) = (*styles.get_header(), *styles.get_literal(), String::new());
    for (title, names) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default();
            list += &format!("  {literal}{name:14}{literal:#} {about}\n");
        }
        list += "\n";
    }
    let options = format!("{heading}Global options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{options}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let command = crate::cli::Cli::command();
        let mut all: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
        let mut listed = GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(all, listed);
    }
}
