//! A `[node.NAME]` table.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use bareib_connectx::Profile;
use bareib_infiniband::{PKey, PortNumber};
use bareib_node::Settings;

use super::disks::{self, Drive};
use super::document::{Field, Parsed};
use super::exports;
use super::files::{self, GuestFile};
use super::iso::{Firmware, Iso};
use super::keys::{Keys, Kind};
use super::linux::Linux;
use super::passthrough;
use super::switches::Switches;
use super::transfers::Collected;
use crate::image::Application;
use crate::passthrough::PciAddress;
use crate::text::unknown;
use crate::{host_key, settings, units};

const MAX_NAME_BYTES: usize = 32;
const MAX_CPUS: u8 = 64;

/// The default memory of a node that is not an image.
pub(crate) const DEFAULT_MIB: u32 = 512;

/// The default memory of an image that has no exports.
const IMAGE_MIB: u32 = 128;

/// The default memory of an image that has exports, beside its RAM disks.
pub(crate) const APPLIANCE_MIB: u32 = 256;

/// What is added for the rings of a second interface.
const SECOND_PORT_MIB: u32 = 64;

/// What QEMU and Linux leave of an x86 kernel's 2048-byte command line, once ours is added.
pub(super) const MAX_COMMAND_LINE_BYTES: usize = 1500;

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) os: Os,
    /// What a bareib node runs in place of the stock image.
    pub(crate) app: Option<Application>,
    pub(crate) memory_mib: u32,
    pub(crate) cpus: u8,
    /// Its emulated card.
    pub(crate) card: Option<Profile>,
    /// For each InfiniBand port of that, the index of its switch.
    pub(crate) switches: Vec<usize>,
    /// Whether the run goes on when its card sees a rule broken.
    pub(crate) tolerates_violations: bool,
    /// Whether a PCIe root port stands between the root bus and the card.
    pub(crate) has_root_port: bool,
    pub(crate) firmware: Firmware,
    /// What its firmware boots, in place of a kernel that QEMU loads.
    pub(crate) iso: Option<Iso>,
    /// The host's card that it has in place of an emulated one.
    pub(crate) passthrough: Option<PciAddress>,
    pub(crate) files: Vec<GuestFile>,
    pub(crate) drives: Vec<Drive>,
    pub(crate) wait: bool,
}

#[derive(Debug)]
pub(crate) enum Os {
    Bareib {
        settings: String,
        /// Words for its command line, which override `settings`.
        overrides: String,
    },
    Linux(Linux),
    Custom {
        kernel: Option<PathBuf>,
        initrd: Option<PathBuf>,
        command_line: String,
    },
    /// Only a card, for a QEMU that the user starts.
    External {
        socket: Option<PathBuf>,
    },
}

impl Os {
    fn parse(
        keys: &Keys,
        kind: Kind,
        iso: Option<&Iso>,
        drives: &[Drive],
        folder: &Path,
        others: &[Node],
    ) -> Parsed<Self> {
        let name = &keys.table.key;
        let read = if kind == Kind::Bareib { Field::text_with_comments } else { Field::text };
        let args = keys.args.as_ref().map_or(Ok(""), read)?;
        let bad_settings = |cause| keys.bad_settings(cause);
        let file = |key: &Option<Field>| key.as_ref().map(|it| files::existing(it, folder));
        Ok(match kind {
            Kind::Bareib => match iso {
                Some(iso) => Self::Bareib {
                    settings: iso.settings(drives).map_err(bad_settings)?,
                    overrides: String::new(),
                },
                None => Self::Bareib {
                    settings: boot_module(name, args, keys.app.is_none()).map_err(bad_settings)?,
                    overrides: exports::overrides(args, drives)
                        .map_err(|cause| bad_settings(format!("`args`: {cause}")))?,
                },
            },
            Kind::Linux => {
                let mut linux = Linux::from_args(name, args).map_err(bad_settings)?;
                linux.read_keys(keys, folder, others)?;
                Self::Linux(linux)
            }
            Kind::Custom if keys.kernel.is_none() && iso.is_none() => {
                return Err(keys.table.mistake(format!("node {name} needs `kernel` or `iso`")));
            }
            Kind::Custom => Self::Custom {
                kernel: file(&keys.kernel).transpose()?,
                initrd: file(&keys.initrd).transpose()?,
                command_line: command_line(args).map_err(bad_settings)?,
            },
            Kind::External => {
                let path = keys.socket.as_ref().map(Field::text).transpose()?;
                Self::External { socket: path.map(|path| folder.join(path.trim())) }
            }
        })
    }

    fn default_memory_mib(&self) -> Result<u32, String> {
        let Self::Bareib { settings: text, .. } = self else { return Ok(DEFAULT_MIB) };
        let settings = settings::common(text).map_err(|cause| cause.to_string())?;
        let ports_mib = SECOND_PORT_MIB * (settings.interfaces() as u32 - 1);
        if !settings.storage().has_disks() {
            return Ok(IMAGE_MIB + ports_mib);
        }
        let mib =
            u64::from(APPLIANCE_MIB + ports_mib) + settings.storage().ram_bytes().div_ceil(1 << 20);
        units::memory_mib(&mib.to_string()).map_err(|_| "its RAM disks are too large".into())
    }
}

impl Node {
    pub(super) fn parse(
        table: &Field,
        folder: &Path,
        switches: &Switches,
        earlier: &[Self],
    ) -> Parsed<Self> {
        let name = &table.key;
        check_name(name).map_err(|cause| table.mistake(cause))?;
        let keys = Keys::of(table)?;
        let kind = keys.kind()?;
        let (iso, firmware) = (Iso::parse(&keys, folder)?, Firmware::parse(&keys)?);
        let others: Vec<_> = earlier.iter().flat_map(|node| &node.drives).collect();
        let drives = match &keys.disks {
            Some(list) => disks::parse(list, name, folder, &others)?,
            None => Vec::new(),
        };
        let os = Os::parse(&keys, kind, iso.as_ref(), &drives, folder, earlier)?;
        let memory_mib = match &keys.memory {
            Some(size) => size.read(units::memory_mib)?,
            None => {
                os.default_memory_mib().map_err(|cause| keys.bad_settings(cause))?
                    + firmware.memory_mib()
            }
        };
        let files = match &keys.files {
            Some(list) if kind == Kind::Linux => files::for_file_system(list, folder, memory_mib)?,
            Some(list) => files::for_firmware(list, folder)?,
            None => Vec::new(),
        };
        let app = |field: &Field| {
            Application::at(&folder.join(field.text()?.trim()))
                .map_err(|cause| field.mistake(cause))
        };
        let default_card = keys.passthrough.is_none().then(Profile::default);
        let card = keys.card.as_ref().map_or(Ok(default_card), profile)?;
        if kind == Kind::External && card.is_none() {
            return Err(table.mistake(format!("node {name} is external, and needs a card")));
        }
        let tolerates = |field: &Field| field.choice(&[("fail", false), ("warn", true)]);
        let node = Self {
            name: name.clone(),
            os,
            app: keys.app.as_ref().map(app).transpose()?,
            memory_mib,
            cpus: keys.cpus.as_ref().map_or(Ok(1), |field| field.read(cpus))?,
            switches: switches_of(&keys, card.as_ref(), switches)?,
            card,
            tolerates_violations: keys.violations.as_ref().map_or(Ok(false), tolerates)?,
            passthrough: passthrough::parse(&keys, earlier)?,
            has_root_port: keys.root_port.as_ref().map_or(Ok(false), Field::flag)?,
            firmware,
            iso,
            files,
            drives,
            wait: keys.wait.as_ref().map_or(Ok(true), Field::flag)?,
        };
        node.check_addresses(earlier).map_err(|cause| keys.bad_settings(cause))?;
        match keys.root_port.filter(|_| node.has_root_port && !node.has_card()) {
            Some(field) => Err(field.mistake("`root-port` needs a card")),
            None => Ok(node),
        }
    }

    /// The host's files that its table names, each with what it is. A folder in `files` may well
    /// hold the reports of earlier runs, so what is in it does not count.
    pub(super) fn inputs(&self) -> Vec<(&Path, &'static str)> {
        let disks = self.drives.iter().flat_map(Drive::files);
        let mut inputs: Vec<_> = disks.map(|file| (file.path.as_path(), "a disk")).collect();
        inputs.extend(self.iso.iter().map(|iso| (iso.path.as_path(), "an ISO")));
        if let Os::Custom { kernel, .. } | Os::Linux(Linux { kernel, .. }) = &self.os {
            inputs.extend(kernel.as_deref().map(|path| (path, "a kernel")));
        }
        if let Os::Custom { initrd, .. } = &self.os {
            inputs.extend(initrd.as_deref().map(|path| (path, "an initrd")));
        }
        let files = self.files.iter().filter(|file| file.is_named);
        inputs.extend(files.map(|file| (file.source.as_path(), "in a node's `files`")));
        inputs
    }

    pub(crate) fn collected(&self) -> &[Collected] {
        if let Os::Linux(linux) = &self.os { &linux.collected } else { &[] }
    }

    pub(crate) fn is_linux(&self) -> bool {
        matches!(self.os, Os::Linux(_))
    }

    pub(crate) fn is_external(&self) -> bool {
        matches!(self.os, Os::External { .. })
    }

    /// Fails for a node whose QEMU is the user's. `what` needs ours.
    pub(crate) fn require_guest(&self, what: &str) -> Result<(), String> {
        match self.is_external() {
            true => Err(format!("node {} is external, and {what} cannot reach it", self.name)),
            false => Ok(()),
        }
    }

    /// Whether it has a drive, or exports a RAM disk.
    pub(super) fn has_storage(&self) -> bool {
        let exports = |text: &str| settings::common(text).is_ok_and(|it| it.storage().has_disks());
        !self.drives.is_empty()
            || matches!(&self.os, Os::Bareib { settings, .. } if exports(settings))
    }

    /// Whether it has a card, emulated or real.
    pub(crate) fn has_card(&self) -> bool {
        self.card.is_some() || self.passthrough.is_some()
    }

    /// The first InfiniBand port, which Linux calls `ib0`; port 1 if there is none.
    pub(crate) fn first_port(&self) -> PortNumber {
        self.card.as_ref().and_then(|card| card.infiniband_ports().next()).unwrap_or(PortNumber(1))
    }

    /// The IPv4 address that the node's `args` give it.
    pub(crate) fn ip(&self) -> Option<Ipv4Addr> {
        self.addresses().into_iter().find_map(|(address, _)| match address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        })
    }

    /// Every address that its `args` give it, with the partition that it is used in.
    fn addresses(&self) -> Vec<(IpAddr, PKey)> {
        match &self.os {
            Os::Bareib { settings: text, .. } => {
                settings::common(text).map(|it| it.fixed_addresses().collect()).unwrap_or_default()
            }
            Os::Custom { command_line: text, .. } => {
                let mut settings = Settings::default();
                let is_valid = settings.apply(text.as_bytes()).is_ok();
                settings.fixed_addresses().filter(|_| is_valid).collect()
            }
            Os::Linux(linux) => linux.ip.iter().map(|it| (it.0.into(), PKey::DEFAULT)).collect(),
            Os::External { .. } => Vec::new(),
        }
    }

    /// Fails if one of `others` is on the same network, with an address of this node's.
    fn check_addresses(&self, others: &[Self]) -> Result<(), String> {
        let own = self.addresses();
        let shares_fabric = |other: &&Self| {
            (self.card.is_some() && other.card.is_some())
                || (self.passthrough.is_some() && other.passthrough.is_some())
        };
        others.iter().filter(shares_fabric).try_for_each(|other| {
            match other.addresses().iter().find(|address| own.contains(address)) {
                Some((ip, _)) => Err(format!("node {} has the same address, {ip}", other.name)),
                None => Ok(()),
            }
        })
    }
}

/// The index of the node called `name`, in any case.
pub(crate) fn find(nodes: &[Node], name: &str) -> Result<usize, String> {
    let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    let found = names.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| unknown("node", name, &names))
}

fn profile(field: &Field) -> Parsed<Option<Profile>> {
    let profiles = Profile::names().map(|name| (name, Profile::named(name).ok()));
    field.choice(&profiles.chain([("none", None)]).collect::<Vec<_>>())
}

fn cpus(text: &str) -> Result<u8, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_CPUS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a number from 1 to {MAX_CPUS}"))
}

/// Reads `switch`, which names one for all ports, or one for each.
fn switches_of(keys: &Keys, card: Option<&Profile>, switches: &Switches) -> Parsed<Vec<usize>> {
    let ports = card.map_or(0, |card| card.infiniband_ports().count());
    let Some(field) = &keys.switch else { return Ok(vec![0; ports]) };
    let named = field.items().into_iter().map(|item| item.read(|name| switches.find(name)));
    match &named.collect::<Parsed<Vec<_>>>()?[..] {
        _ if ports == 0 => Err(field.mistake("`switch` needs an emulated InfiniBand port")),
        &[only] => Ok(vec![only; ports]),
        each if each.len() == ports => Ok(each.to_vec()),
        _ => Err(field.mistake(format!(
            "`switch` takes one name, or one for each InfiniBand port, of which the card has {ports}"
        ))),
    }
}

/// Names go into command lines and host names, so they are kept plain.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if plain && name.starts_with(char::is_alphanumeric) && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!(
        "{name:?} will not do as a name: use up to {MAX_NAME_BYTES} ASCII letters, digits, `-` \
         and `_`, with a letter or digit first"
    ))
}

/// The boot module of a bareib node, checked by the code that will read it.
fn boot_module(name: &str, args: &str, is_stock: bool) -> Result<String, String> {
    let check =
        |text: &str| settings::check(text, is_stock).map_err(|cause| format!("`args`: {cause}"));
    let (settings, mut text) = (check(args)?, args.to_owned());
    if settings.name().is_none() {
        // On a line of its own, because `args` may end in a comment.
        text = format!("{text}\nname={name}\n");
    }
    if host_key::is_lacking(&settings) {
        text = host_key::added(&text, &host_key::random());
    }
    check(&text).map(|_| text)
}

fn command_line(args: &str) -> Result<String, String> {
    if args.len() > MAX_COMMAND_LINE_BYTES {
        return Err(format!("`args` is {MAX_COMMAND_LINE_BYTES} bytes at most"));
    }
    refuse_secrets(args)?;
    Ok(args.trim().replace('\n', " "))
}

/// A kernel's command line is part of QEMU's, which every user of the host can read.
pub(super) fn refuse_secrets(words: &str) -> Result<(), String> {
    let words = words.to_lowercase();
    let mut keys = words.rsplit('=').skip(1).filter_map(|before| before.split_whitespace().last());
    match keys.any(|key| {
        matches!(
            key.rsplit('.').next(),
            Some("chap" | "chap-mutual" | "dhchap" | "dhchap-mutual" | "ssh-host-key")
        )
    }) {
        true => Err("a CHAP secret or a host key on a kernel's command line would show in the \
                     host's process list: put it in a file"
            .into()),
        false => Ok(()),
    }
}
