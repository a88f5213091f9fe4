//! What only a linux node has: its kernel and software, its IOMMU, and the `args` that set up `ib0`.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::document::{Field, Parsed};
use super::files;
use super::keys::Keys;
use super::node::{MAX_COMMAND_LINE_BYTES, Node, check_name, refuse_secrets};
use super::transfers::{Collected, Share};
use crate::host::modules;
use crate::host::tree::{DEFAULT_SUITE, is_package_name};
use crate::text::unknown;

const SETTINGS: [&str; 4] = ["ip", "mode", "gateway", "name"];
const MODES: [&str; 2] = ["connected", "datagram"];

#[derive(Debug, Default)]
pub(crate) struct Linux {
    pub(crate) suite: String,
    pub(crate) packages: Vec<String>,
    pub(crate) host_name: String,
    /// The address of `ib0`, and the length of its prefix.
    pub(crate) ip: Option<(Ipv4Addr, u8)>,
    pub(crate) gateway: Option<Ipv4Addr>,
    pub(crate) mode: Option<&'static str>,
    /// What followed `--`, for the kernel's command line.
    pub(crate) kernel_words: Vec<String>,
    pub(crate) has_iommu: bool,
    /// In place of Debian's.
    pub(crate) kernel: Option<PathBuf>,
    /// The folder of that kernel's modules, which is named after its release.
    pub(crate) modules: Option<PathBuf>,
    pub(crate) shares: Vec<Share>,
    pub(crate) collected: Vec<Collected>,
}

impl Linux {
    pub(super) fn from_args(name: &str, args: &str) -> Result<Self, String> {
        if args.len() > MAX_COMMAND_LINE_BYTES {
            return Err(format!("`args` is {MAX_COMMAND_LINE_BYTES} bytes at most"));
        }
        let mut linux =
            Self { suite: DEFAULT_SUITE.into(), host_name: name.into(), ..Self::default() };
        let mut words = args.split_whitespace();
        let ours: Vec<_> = words.by_ref().take_while(|word| *word != "--").collect();
        linux.kernel_words = words.map(str::to_owned).collect();
        refuse_secrets(&linux.kernel_words.join(" "))?;

        let mut seen = Vec::new();
        for word in ours.join(" ").replace(" =", "=").replace("= ", "=").split_whitespace() {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let key = key.to_lowercase();
            if seen.contains(&key) {
                return Err(format!("`{key}=` is given twice"));
            }
            linux.set(&key, value.trim_matches(['"', '\'']))?;
            seen.push(key);
        }
        if linux.gateway.is_some() && linux.ip.is_none() {
            return Err("`gateway=` needs `ip=`".into());
        }
        Ok(linux)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let not = |wanted| format!("`{key}={}` is not {wanted}", value.escape_debug());
        match key {
            "ip" => {
                let wanted = "an address with a prefix length, such as 192.168.77.2/24";
                self.ip = Some(address_and_prefix(value).ok_or_else(|| not(wanted))?);
            }
            "gateway" => self.gateway = Some(value.parse().map_err(|_| not("an IPv4 address"))?),
            "mode" => {
                let mode = MODES.into_iter().find(|mode| mode.eq_ignore_ascii_case(value));
                self.mode = Some(mode.ok_or_else(|| unknown("mode", value, &MODES))?);
            }
            "name" => {
                check_name(value)?;
                self.host_name = value.to_owned();
            }
            _ => {
                let unknown = unknown("setting", key, &SETTINGS);
                return Err(format!("{unknown}; words for the kernel go after `--`"));
            }
        }
        Ok(())
    }

    pub(super) fn read_keys(&mut self, keys: &Keys, folder: &Path, others: &[Node]) -> Parsed<()> {
        // A suite's name is spelt like a package's.
        let name = |word: &str| match is_package_name(word) {
            true => Ok(word.to_owned()),
            false => Err(format!("{word:?} is not a name that Debian uses")),
        };
        if let Some(suite) = &keys.suite {
            self.suite = suite.read(name)?;
        }
        for package in keys.packages.iter().flat_map(Field::items) {
            self.packages.push(package.read(name)?);
        }
        self.has_iommu = keys.iommu.as_ref().map_or(Ok(false), Field::flag)?;
        self.kernel = keys.kernel.as_ref().map(|it| files::existing(it, folder)).transpose()?;
        if let Some(field) = &keys.modules {
            if self.kernel.is_none() {
                return Err(field.mistake("`modules` needs `kernel`, for which they were built"));
            }
            let found = modules::locate(&folder.join(field.text()?.trim()));
            self.modules = Some(found.map_err(|cause| field.mistake(cause))?);
        }
        if let Some(list) = &keys.share {
            self.shares = Share::parse_list(list, folder)?;
        }
        if let Some(list) = &keys.collect {
            let earlier: Vec<_> = others.iter().flat_map(Node::collected).collect();
            self.collected = Collected::parse_list(list, folder, &earlier)?;
        }
        Ok(())
    }
}

pub(super) fn address_and_prefix(text: &str) -> Option<(Ipv4Addr, u8)> {
    let (address, prefix) = text.split_once('/')?;
    Some((address.parse().ok()?, prefix.parse().ok().filter(|bits| *bits <= 32)?))
}
