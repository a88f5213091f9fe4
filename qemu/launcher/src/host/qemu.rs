//! Finds or fetches a QEMU that will do, and chooses its accelerator.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::apt::Order;
use super::cache::Cache;
use super::facts::Facts;
use super::process::{Process, find_program, text_output};
use super::tree::Tree;
use super::{text_variable, variable};
use crate::error::{Error, Result};
use crate::text::unknown;

const PROGRAM: &str = "qemu-system-x86_64";
const CACHE_ENTRY: &str = "qemu";

/// The firmware needs a fraction of a second where KVM works.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a QEMU is wanted for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// Any scenario. Emulated cards need vfio-user.
    Any,
    /// Nodes with real cards alone.
    Passthrough,
}

impl Purpose {
    fn oldest_version(self) -> (u32, u32) {
        match self {
            Self::Any => (10, 1),
            Self::Passthrough => (7, 2),
        }
    }

    fn devices(self) -> [&'static str; 2] {
        match self {
            Self::Any => ["vfio-user-pci", "virtio-9p-pci"],
            Self::Passthrough => ["vfio-pci", "virtio-9p-pci"],
        }
    }
}

pub(crate) enum Qemu {
    Installed(PathBuf),
    Fetched(Tree),
}

impl Qemu {
    /// The QEMU to use, which is fetched if there is none.
    pub(crate) fn obtain(cache: &Cache, purpose: Purpose) -> Result<Self> {
        if let Some(qemu) = Self::at_hand(cache, purpose)? {
            return Ok(qemu);
        }
        let order = Order {
            title: "QEMU",
            suites: &["trixie", "trixie-backports"],
            packages: &["qemu-system-x86"],
            present: "",
        };
        let entry = cache.get_or_fill(CACHE_ENTRY, |root, scratch| {
            Self::Fetched(Tree::fetch(&order, root, scratch)?)
                .check(Purpose::Any)
                .map_err(Error::Setup)
        });
        let (major, minor) = purpose.oldest_version();
        let advice = format!(
            "or install QEMU {major}.{minor} or later (BAREIB_QEMU names one that is not on the PATH)"
        );
        let entry = entry.map_err(|cause| Error::Setup(format!("{cause}\n{advice}")))?;
        Ok(Self::Fetched(Tree(entry)))
    }

    /// The QEMU to use, if none has to be fetched.
    pub(crate) fn at_hand(cache: &Cache, purpose: Purpose) -> Result<Option<Self>> {
        let fetched = || cache.get(CACHE_ENTRY).map(|entry| Self::Fetched(Tree(entry)));
        match variable("BAREIB_QEMU") {
            Some(word) if word == "fetch" => Ok(fetched()),
            Some(path) => {
                let qemu = Self::Installed(path.into());
                qemu.check(purpose)
                    .map_err(|cause| Error::Setup(format!("BAREIB_QEMU: {cause}")))?;
                Ok(Some(qemu))
            }
            None => Ok(Self::on_path().filter(|qemu| qemu.check(purpose).is_ok()).or_else(fetched)),
        }
    }

    pub(crate) fn on_path() -> Option<Self> {
        find_program(PROGRAM).map(Self::Installed)
    }

    /// Says why this QEMU will not do.
    pub(crate) fn check(&self, purpose: Purpose) -> std::result::Result<(), String> {
        let version = self.version().map_err(|cause| cause.to_string())?;
        let (major, minor) = purpose.oldest_version();
        if major_and_minor(&version).is_none_or(|found| found < (major, minor)) {
            return Err(format!(
                "{self} is version {version}, and {major}.{minor} or later is needed"
            ));
        }
        let devices = self.ask(&["-device", "help"]).map_err(|cause| cause.to_string())?;
        match purpose.devices().iter().find(|name| !devices.contains(**name)) {
            Some(device) => Err(format!("{self} was built without {device}")),
            None => Ok(()),
        }
    }

    pub(crate) fn version(&self) -> Result<String> {
        let banner = self.ask(&["--version"])?;
        let mut words = banner.split_whitespace().skip_while(|word| *word != "version");
        Ok(words.nth(1).unwrap_or("unknown").to_owned())
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.program();
        command.args(arguments);
        text_output("QEMU", command)
    }

    /// A command that finds QEMU's libraries and firmware.
    pub(crate) fn program(&self) -> Command {
        match self {
            Self::Installed(path) => Command::new(path),
            Self::Fetched(tree) => {
                let mut command = tree.command(PROGRAM);
                for data in ["usr/share/qemu", "usr/share/seabios"] {
                    command.arg("-L").arg(tree.0.join(data));
                }
                command.env("QEMU_MODULE_DIR", tree.0.join("usr/lib/x86_64-linux-gnu/qemu"));
                command
            }
        }
    }

    /// A command for a machine with one CPU and no optional device, which ends at a reset.
    pub(crate) fn machine(&self, accelerator: Accelerator) -> Command {
        let mut command = self.program();
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]);
        command.args(["-machine", "q35,sata=off,smbus=off,usb=off,vmport=off,smm=off"]);
        command.args(match accelerator {
            Accelerator::Kvm => ["-accel", "kvm", "-cpu", "host"],
            // TCG runs `rep movsb` a byte at a time, so guests must not be told that it is fast.
            Accelerator::Tcg => ["-accel", "tcg", "-cpu", "max,-erms,-fsrm"],
        });
        command
    }

    /// The accelerator to use, and the reason for it.
    pub(crate) fn accelerator(&self) -> Result<(Accelerator, &'static str)> {
        let choice = text_variable("BAREIB_ACCEL").unwrap_or("auto".into());
        match choice.to_lowercase().as_str() {
            "kvm" => return Ok((Accelerator::Kvm, "set by BAREIB_ACCEL")),
            "tcg" => return Ok((Accelerator::Tcg, "set by BAREIB_ACCEL")),
            "auto" => {}
            _ => {
                return Err(Error::Setup(unknown(
                    "BAREIB_ACCEL",
                    &choice,
                    &["auto", "kvm", "tcg"],
                )));
            }
        }
        Ok(match kvm_obstacle() {
            Some(reason) => (Accelerator::Tcg, reason),
            None if self.runs_firmware(Accelerator::Kvm) => (Accelerator::Kvm, "a trial guest ran"),
            None => (Accelerator::Tcg, "a trial guest did not run under KVM"),
        })
    }

    /// Whether the firmware gets as far as finding nothing to boot, upon which it resets.
    pub(crate) fn runs_firmware(&self, accelerator: Accelerator) -> bool {
        let mut command = self.machine(accelerator);
        command.args(["-boot", "reboot-timeout=0"]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Process::spawn(command, Vec::new())
            .is_ok_and(|mut qemu| qemu.status_within(PROBE_TIMEOUT).is_some_and(|s| s.success()))
    }
}

impl fmt::Display for Qemu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Installed(path) | Self::Fetched(Tree(path)) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accelerator {
    Kvm,
    Tcg,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kvm => "KVM",
            Self::Tcg => "TCG",
        })
    }
}

/// Some sandboxes offer a `/dev/kvm` whose guests hang. Their CPUs show no virtualisation flag.
fn kvm_obstacle() -> Option<&'static str> {
    let host = Facts::of_this_host();
    if host.kvm_module().is_none() {
        return Some("the CPU shows neither vmx nor svm");
    }
    host.obstacle_to("/dev/kvm").map(|_| "/dev/kvm cannot be opened")
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let oldest = Purpose::Any.oldest_version();
        assert!(major_and_minor("9.2.4").unwrap() < oldest);
        assert!(major_and_minor("10.0.11").unwrap() < oldest);
        assert!(major_and_minor("10.1.0").unwrap() >= oldest);
        assert_eq!(major_and_minor("unknown"), None);
    }
}
