//! The initramfs and command line of one linux node.

use std::fmt::Write;

use super::machine::DRIVE_SLOTS;
use crate::cpio::Archive;
use crate::error::{Cannot, Result};
use crate::host::linux::{INFINIBAND_MODULES, System};
use crate::scenario::{Gateway, Linux, Node, Os, Scenario, Share};
use crate::text::shell_word;

const KERNEL_WORDS: &[&str] = &[
    // Errors and warnings reach the console, and a panic or an oops ends QEMU.
    "console=ttyS0 loglevel=5 panic=-1 oops=panic",
    // Hardening and preemption, which cost time on every system call, copy or allocation.
    "mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off audit=0",
    "lsm=capability rodata=off preempt=none",
    // Checks that a busy host fails, or that only slow the boot.
    "tsc=reliable no_timer_check nowatchdog cryptomgr.notests noreplace-smp",
];

/// Where a node's `rshd` listens: a port that is set aside for experiments (RFC 4727).
const RSH_PORT: u16 = 1021;

/// The tag under which the guest mounts the modules of a kernel of the user's.
pub(super) const MODULES_TAG: &str = "modules";

pub(super) fn command_line(linux: &Linux) -> String {
    let theirs = linux.kernel_words.iter().map(String::as_str);
    let iommu = linux.has_iommu.then_some("intel_iommu=on");
    KERNEL_WORDS.iter().copied().chain(iommu).chain(theirs).collect::<Vec<_>>().join(" ")
}

/// The tag under which the guest mounts a layer of its root.
pub(super) fn layer_tag(index: usize) -> String {
    format!("layer{index}")
}

pub(super) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// What the scenario asks of a node beyond its own table.
#[derive(Clone, Copy)]
pub(crate) struct Duties<'a> {
    /// The scenario, whose other nodes it is to know by name.
    pub(crate) scenario: &'a Scenario,
    /// How many scripts it must be able to run at once.
    pub(crate) channels: usize,
    pub(crate) runs_opensm: bool,
    pub(crate) link_is_awaited: bool,
}

pub(super) fn initramfs(
    system: &System,
    node: &Node,
    linux: &Linux,
    duties: Duties,
) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    archive.file("init", 0o755, include_bytes!("init.sh"));
    archive.file("agent", 0o644, include_bytes!("agent.sh"));
    archive.file("channel", 0o644, include_bytes!("channel.sh"));
    archive.file("rsh", 0o755, include_bytes!("rsh.sh"));
    archive.file("rshd", 0o644, include_bytes!("rshd.sh"));
    archive.file("hosts", 0o644, hosts(linux, duties.scenario).as_bytes());
    archive.file("shares", 0o644, shares(linux).as_bytes());
    archive.file("duties", 0o644, include_bytes!("duties.sh"));
    archive.file("settings", 0o644, settings(system, node, linux, duties).as_bytes());
    for file in &node.files {
        archive.copy(&format!("files/{}", file.target), &file.source)?;
    }
    let path = &system.initramfs;
    let mut bytes = std::fs::read(path).cannot(format_args!("read {}", path.display()))?;
    bytes.extend(&system.own_modules);
    bytes.extend(archive.finish());
    Ok(bytes)
}

/// A node's own name is that of its address on the fabric, if it has one, since it may tell others.
fn hosts(own: &Linux, scenario: &Scenario) -> String {
    let own_name = if own.ip.is_none() { own.host_name.as_str() } else { "" };
    let mut text = format!("127.0.0.1 localhost {own_name}\n");
    for (node, ip) in scenario.nodes.iter().filter_map(|node| Some((node, node.ip()?))) {
        let _ = match &node.os {
            Os::Linux(Linux { host_name, .. }) if *host_name != node.name => {
                writeln!(text, "{ip} {host_name} {}", node.name)
            }
            _ => writeln!(text, "{ip} {}", node.name),
        };
    }
    let gateway = scenario.gateway.iter().map(|gateway| gateway.address.address());
    text + &gateway.map(|ip| format!("{ip} {}\n", Gateway::NAME)).collect::<String>()
}

/// The commands that mount them. Only mapped files are cached, so each side sees the other's writes.
fn shares(linux: &Linux) -> String {
    let mount = |(index, share): (usize, &Share)| {
        let (place, access) =
            (format!("/new/{}", share.target), if share.is_writable { "rw" } else { "ro" });
        format!("mount_9p {} {} {access},cache=mmap\n", share_tag(index), shell_word(&place))
    };
    linux.shares.iter().enumerate().map(mount).collect()
}

/// Shell variables. The scenario's parser lets no quote into any of them.
fn settings(system: &System, node: &Node, linux: &Linux, duties: Duties) -> String {
    let layers: Vec<_> = (0..system.layers.len()).map(layer_tag).collect();
    let drives = DRIVE_SLOTS.iter().zip(&node.drives);
    let drives = drives.map(|(slot, drive)| format!("{slot:02x}/{}", drive.namespaces.len()));
    // It takes anyone's commands, so it is not for a real network.
    let has_rsh = |node: &Node| node.is_linux() && node.card.is_some();
    let has_peers = duties.scenario.nodes.iter().filter(|node| has_rsh(node)).count() > 1;
    let variables = [
        ("rsh_port", (has_rsh(node) && has_peers).then(|| RSH_PORT.to_string())),
        ("last_channel", Some((duties.channels - 1).to_string())),
        ("own_kernel", linux.kernel.as_ref().map(|_| "yes".to_owned())),
        ("own_modules", linux.modules.as_ref().map(|_| MODULES_TAG.to_owned())),
        ("name", Some(linux.host_name.clone())),
        ("layers", Some(layers.join(" "))),
        ("modules", node.has_card().then(|| INFINIBAND_MODULES.join(" "))),
        ("drives", Some(drives.collect::<Vec<_>>().join(" "))),
        ("port_number", Some(node.first_port().0.to_string())),
        ("ip", linux.ip.map(|(address, prefix)| format!("{address}/{prefix}"))),
        ("gateway", linux.gateway.map(|address| address.to_string())),
        ("mode", linux.mode.or(linux.ip.map(|_| "connected")).map(str::to_owned)),
        ("opensm", duties.runs_opensm.then(|| "yes".to_owned())),
        ("link_poll_seconds", Some(if duties.link_is_awaited { "0.1" } else { "1" }.to_owned())),
    ];
    variables.map(|(name, value)| format!("{name}='{}'\n", value.unwrap_or_default())).concat()
}

/// The line that has the agent run `script`, and end its reply with `mark`.
pub(super) fn request(mark: &str, script: &str) -> String {
    let mut line = format!("{mark} ");
    for byte in script.bytes() {
        if byte.is_ascii_graphic() && byte != b'\\' {
            line.push(byte.into());
        } else {
            let _ = write!(line, "\\0{byte:03o}");
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_one_line_without_spaces_to_lose() {
        assert_eq!(request("m", " a\\1\n'é'"), "m \\0040a\\01341\\0012'\\0303\\0251'\n");
    }
}
