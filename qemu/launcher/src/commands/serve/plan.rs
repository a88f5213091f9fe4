//! The scenario that the arguments of `serve` stand for.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::Path;

use bareib_connectx::Profile;
use bareib_iscsi::target_name;
use bareib_sockets::InterfaceAddress;
use bareib_ssh::HostKey;
use bareib_storage::{Credentials, MAX_EXPORTS};

use super::{Arguments, ssh};
use crate::error::{Cannot, Error, Result};
use crate::scenario::{
    APPLIANCE_MIB, Drive, Firmware, Forward, Gateway, ISCSI_PORT, MAX_DRIVES, Manager, NVME_PORT,
    Namespace, Node, Os, Scenario, Switches, check_name, overrides, quoted,
};
use crate::text::decode;

pub(super) const NBD_PORT: u16 = 10809;
pub(super) const HTTP_PORT: u16 = 80;

const NODE_IP: Ipv4Addr = Ipv4Addr::new(192, 168, 77, 1);
const GATEWAY_IP: Ipv4Addr = Ipv4Addr::new(192, 168, 77, 254);
const PREFIX_BITS: u8 = 24;

const MAX_EXPORT_NAME_BYTES: usize = 32;

/// More than the longest credentials, so that a longer file is refused and not cut short.
const MAX_CREDENTIALS_BYTES: u64 = 1024;

const _: () = assert!(MAX_EXPORTS <= MAX_DRIVES);

pub(super) struct Plan {
    pub(super) scenario: Scenario,
    /// The name of each disk's export.
    pub(super) exports: Vec<String>,
    /// The pool's name, and the key with which its appliance proves itself.
    pub(super) pool: Option<(String, HostKey)>,
    /// In the order of the scenario's forwards.
    pub(super) services: Vec<Service>,
}

pub(super) struct Service {
    pub(super) option: &'static str,
    pub(super) host_port: u16,
    pub(super) node_port: u16,
}

impl Plan {
    pub(super) fn new(arguments: &Arguments) -> Result<Self> {
        if arguments.files().count() > MAX_EXPORTS {
            return Err(Error::Setup(format!("an appliance serves {MAX_EXPORTS} disks at most")));
        }
        check_name(&arguments.name).map_err(Error::Setup)?;
        // A card's GUID follows from its node's name.
        if arguments.name.eq_ignore_ascii_case(Gateway::NAME) {
            return Err(Error::Setup("`host` is the gateway's name: give another --name".into()));
        }
        let exports = export_names(arguments.disks.iter().map(AsRef::as_ref));
        let drives = drives(arguments).map_err(Error::Setup)?;
        let (mut settings, mut pool) = (settings(arguments, &exports)?, None);
        if let (Some(file), Some(drive)) = (&arguments.pool, drives.last()) {
            let name = export_names([file.as_path()].into_iter()).remove(0);
            let (keys, host_key) = ssh::settings(arguments.ssh_key.as_deref(), file)?;
            let _ = write!(settings, " pool.{name}=serial:{}{keys}", drive.serial);
            pool = Some((name, host_key));
        }
        let common = crate::settings::common(&settings).cannot("set up the appliance")?;
        let overrides = overrides(&settings, &drives).cannot("set up the appliance")?;
        let node = Node {
            name: arguments.name.clone(),
            drives,
            os: Os::Bareib { settings, overrides },
            app: None,
            memory_mib: APPLIANCE_MIB + common.storage().ram_bytes().div_ceil(1 << 20) as u32,
            cpus: 1,
            card: Some(Profile::default()),
            switches: vec![0],
            tolerates_violations: false,
            has_root_port: false,
            firmware: Firmware::Bios,
            iso: None,
            passthrough: None,
            files: Vec::new(),
            wait: true,
        };
        let services = [
            ("--nbd-port", arguments.nbd_port, NBD_PORT),
            ("--iscsi-port", arguments.iscsi_port, ISCSI_PORT),
            (
                "--nvme-port",
                arguments.nvme_port.unwrap_or_else(|| usual_nvme_port(arguments)),
                NVME_PORT,
            ),
            ("--http-port", arguments.http_port, HTTP_PORT),
            ("--ssh-port", arguments.ssh_port, bareib_ssh::PORT),
        ];
        let services: Vec<_> = services
            .into_iter()
            .filter(|(_, _, port)| {
                ![NBD_PORT, NVME_PORT].contains(port) || arguments.chap_file.is_none()
            })
            .filter(|(_, _, port)| *port != bareib_ssh::PORT || pool.is_some())
            .map(|(option, host_port, node_port)| Service { option, host_port, node_port })
            .collect();
        let forward = |service: &Service| Forward {
            listen: (Ipv4Addr::LOCALHOST, service.host_port).into(),
            target: SocketAddrV4::new(NODE_IP, service.node_port),
            label: format!("{}:{}", node.name, service.node_port),
        };
        let gateway = Gateway {
            address: InterfaceAddress::new(GATEWAY_IP, PREFIX_BITS).expect("it is a host's"),
            forwards: services.iter().map(forward).collect(),
        };
        let (gateway, nodes) = (Some(gateway), vec![node]);
        let (manager, switches) = (Manager::Builtin, Switches::default());
        let scenario = Scenario { file: None, manager, gateway, switches, nodes, steps: vec![] };
        Ok(Self { scenario, exports, pool, services })
    }
}

/// Whoever runs a second appliance, and has no use for NVMe, should not have to choose its port.
fn usual_nvme_port(arguments: &Arguments) -> u16 {
    let others = [arguments.nbd_port, arguments.iscsi_port, arguments.http_port];
    let is_free = TcpListener::bind((Ipv4Addr::LOCALHOST, NVME_PORT)).is_ok();
    if is_free && !others.iter().any(|&port| port == 0 || port == NVME_PORT) {
        NVME_PORT
    } else {
        0
    }
}

fn drives(arguments: &Arguments) -> std::result::Result<Vec<Drive>, String> {
    let (mut drives, raw_option) = (Vec::new(), (!arguments.raw).then_some("--raw"));
    for path in arguments.files() {
        let namespace = Namespace::on_file(
            path.clone(),
            arguments.block_size,
            arguments.read_only,
            raw_option,
        )?;
        // An initiator takes two disks with one identity for two paths to one disk. So it follows
        // the whole path, which tells apart the `disk.img` of two folders.
        let place = path.canonicalize().map_err(|cause| format!("{}: {cause}", path.display()))?;
        let serial = Drive::serial_for(&format!("{place:?}"));
        let drive = Drive { serial, namespaces: vec![namespace] };
        drive.check_unshared(drives.iter())?;
        drives.push(drive);
    }
    Ok(drives)
}

fn settings(arguments: &Arguments, exports: &[String]) -> Result<String> {
    let Arguments { name, cache, .. } = arguments;
    let mut text =
        format!("name={name} ip={NODE_IP}/{PREFIX_BITS} allow={GATEWAY_IP} cache={cache}");
    let access = if arguments.read_only { ",ro" } else { "" };
    for (index, export) in exports.iter().enumerate() {
        let _ = write!(text, " export.{export}=nvme{index}{access}");
    }
    let files = [("chap", &arguments.chap_file), ("chap-mutual", &arguments.chap_mutual_file)];
    for (key, path) in files {
        // The path is left out of messages, in case the secret itself was typed in its place.
        let value = path.as_deref().map(credentials).transpose();
        if let Some(value) = value.cannot(format_args!("use --{key}-file"))? {
            let _ = write!(text, " {key}={value}");
        }
    }
    Ok(text)
}

/// The `USER:SECRET` in a file, quoted as a setting's value.
fn credentials(path: &Path) -> std::result::Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_CREDENTIALS_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| cause.to_string())?;
    let text = decode(&bytes);
    let text = text.trim();
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not UTF-8 text".into());
    }
    Credentials::parse(text).ok_or("it must hold one line, USER:SECRET, each of 1 to 128 bytes")?;
    Ok(quoted(text).ok_or("the line cannot have both kinds of quotation mark")?)
}

/// Each file's name without its extension, made fit for an export and unlike the others.
fn export_names<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for path in paths {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let words = stem.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let stem = if stem.is_empty() { "disk" } else { &stem };
        let mut candidates = (1..).map(|number| {
            let ending = if number == 1 { String::new() } else { format!("-{number}") };
            format!("{stem:.0$}{ending}", MAX_EXPORT_NAME_BYTES - ending.len())
        });
        let is_free =
            |name: &String| names.iter().all(|old| target_name("", old) != target_name("", name));
        let name = candidates.find(is_free).expect("there are more numbers than names");
        names.push(name);
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_gets_a_name_of_its_own() {
        let long = "x".repeat(40);
        let cases = [
            ("/a/data.img", "data"),
            ("b/Data.raw", "Data-2"),
            ("my disk (old).v2.img", "my-disk-old-v2"),
            ("vm_1", "vm_1"),
            ("vm-1", "vm-1-2"),
            ("диск.img", "disk"),
            ("--help", "help"),
            (&long, &long[..32]),
            (&long, &format!("{}-2", &long[..30])),
        ];
        assert_eq!(export_names(cases.iter().map(|it| Path::new(it.0))), cases.map(|it| it.1));
    }
}
