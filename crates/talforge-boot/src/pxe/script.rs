//! iPXE scripts, and kernel arguments that pass through iPXE unchanged.

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs.xz";
pub const UKI: &str = "uki.efi";

const CONFIG_ARGUMENT: &str = "talos.config=";
/// The kernel's 2,047 characters, less room for `initrd=` and a config URL.
const LONGEST_ARGUMENTS: usize = 1850;

/// For a site's own DHCP server to name: it asks again with what identifies the machine.
pub const ENTRY: &str =
    "#!ipxe\nchain --replace ipxe?mac=${mac:hexhyp}&uuid=${uuid}&arch=${buildarch}&platform=${platform}\n";

/// UEFI goes on to the next boot device only after a failure.
pub const BOOT_FROM_DISK: &str = "#!ipxe\necho talforge: already installed, booting from disk\nexit 1\n";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    #[error("iPXE would replace the ${{…}} in the kernel argument `{0}`: write its value in the schematic instead")]
    Variable(String),
    #[error("the kernel argument `{0}` holds a control character")]
    Control(String),
    #[error("the kernel arguments take {0} characters, and the limit is {LONGEST_ARGUMENTS}: shorten extraKernelArgs")]
    TooLong(usize),
}

/// A kernel command line as the words of an iPXE command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arguments(Vec<String>);

impl Arguments {
    pub fn parse(command_line: &str) -> Result<Self, ArgumentError> {
        let words: Vec<String> = command_line.split_ascii_whitespace().map(escape).collect::<Result<_, _>>()?;
        match words.join(" ").len() {
            length if length > LONGEST_ARGUMENTS => Err(ArgumentError::TooLong(length)),
            _ => Ok(Self(words)),
        }
    }
}

/// iPXE has no quotes. It looks for operators first and expands `${…}` after, so an unset variable hides them.
fn escape(word: &str) -> Result<String, ArgumentError> {
    // Only the name is quoted in errors: a value may be a join token.
    let name = || word.split('=').next().unwrap_or_default().escape_debug().to_string();
    if word.contains(char::is_control) {
        return Err(ArgumentError::Control(name()));
    }
    // Talos decodes the query before it fills in its own variables.
    let word = match word.split_once('?') {
        Some((url, query)) if url.starts_with(CONFIG_ARGUMENT) => {
            format!("{url}?{}", query.replace("${", "%24%7B").replace('}', "%7D"))
        }
        _ => word.to_owned(),
    };
    if word.contains("${") {
        return Err(ArgumentError::Variable(name()));
    }
    let is_syntax = matches!(word.as_str(), "||" | "&&" | ";") || word.starts_with('#') || word.ends_with('\\');
    Ok(if is_syntax { format!("${{unset}}{word}${{unset}}") } else { word })
}

/// Boots the kernel and initramfs under the URL `folder`. A `config_url` replaces the schematic's own.
pub fn boot_kernel(folder: &str, arguments: &Arguments, config_url: Option<&str>) -> String {
    let kept = arguments.0.iter().filter(|word| config_url.is_none() || !word.starts_with(CONFIG_ARGUMENT));
    let words: Vec<String> = kept.cloned().chain(config_url.map(|url| format!("{CONFIG_ARGUMENT}{url}"))).collect();
    // Without `initrd=`, the kernel finds no initramfs under UEFI with an iPXE from before 2023.
    let kernel = format!("kernel {folder}/{KERNEL} initrd={INITRAMFS} {}", words.join(" "));
    format!("#!ipxe\nimgfree\n{kernel}\ninitrd {folder}/{INITRAMFS}\nboot\n")
}

/// Boots a signed image, which carries its own initramfs and arguments.
pub fn boot_uki(folder: &str) -> String {
    format!("#!ipxe\nimgfree\nkernel {folder}/{UKI}\nboot\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(command_line: &str, config_url: Option<&str>) -> String {
        boot_kernel("http://h/assets/0", &Arguments::parse(command_line).unwrap(), config_url)
    }

    #[test]
    fn words_that_ipxe_would_interpret_are_hidden_from_it() {
        let line = "talos.platform=metal\nshell || a&&b ; #c talos.config=http://x/?m=${mac} d\\\n";
        insta::assert_snapshot!(script(line, None), @r"
        #!ipxe
        imgfree
        kernel http://h/assets/0/kernel initrd=initramfs.xz talos.platform=metal shell ${unset}||${unset} a&&b ${unset};${unset} ${unset}#c${unset} talos.config=http://x/?m=%24%7Bmac%7D ${unset}d\${unset}
        initrd http://h/assets/0/initramfs.xz
        boot
        ");
    }

    #[test]
    fn our_config_url_replaces_the_schematics() {
        let script = script("talos.config=none pti=on", Some("http://h/config/1"));
        assert!(script.contains("initrd=initramfs.xz pti=on talos.config=http://h/config/1\n"), "{script}");
    }

    #[test]
    fn what_cannot_be_passed_on_is_an_error() {
        let error = |line: &str| Arguments::parse(line).unwrap_err().to_string();
        insta::assert_snapshot!(error("ip=::::${hostname}"), @"iPXE would replace the ${…} in the kernel argument `ip`: write its value in the schematic instead");
        insta::assert_snapshot!(error("a\0=secret"), @r"the kernel argument `a\0` holds a control character");
        insta::assert_snapshot!(error(&"a ".repeat(1000)), @"the kernel arguments take 1999 characters, and the limit is 1850: shorten extraKernelArgs");
    }
}
