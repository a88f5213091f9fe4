//! The commands with which to connect to a running appliance.

use std::net::SocketAddr;

use bareib_iscsi::target_name;
use bareib_nvmf::subsystem_name;

use super::Arguments;
use super::plan::{HTTP_PORT, NBD_PORT, Plan};
use crate::scenario::{ISCSI_PORT, NVME_PORT};

/// `addresses` are where the plan's services listen on the host.
pub(super) fn text(arguments: &Arguments, plan: &Plan, addresses: &[SocketAddr]) -> String {
    let address = |node_port| {
        let index = plan.services.iter().position(|service| service.node_port == node_port);
        index.map(|index| addresses[index])
    };
    let mut lines = Vec::new();
    let drives = &plan.scenario.nodes[0].drives;
    for (index, (export, drive)) in plan.exports.iter().zip(drives).enumerate() {
        lines.push(format!("\n{export}: {}", drive.namespaces[0]));
        if let Some(server) = address(NBD_PORT) {
            let (ip, port, block_bytes) = (server.ip(), server.port(), arguments.block_size);
            lines.extend([
                format!("  nbdinfo nbd://{server}/{export}"),
                format!("  qemu-img info nbd://{server}/{export}"),
                format!(
                    "  sudo nbd-client {ip} {port} /dev/nbd{index} -N {export} -b {block_bytes}"
                ),
            ]);
        }
        if let Some(portal) = address(ISCSI_PORT) {
            lines.extend(iscsiadm(arguments, portal, &target_name(&arguments.name, export)));
        }
        if let Some(server) = address(NVME_PORT) {
            let (ip, port, name) =
                (server.ip(), server.port(), subsystem_name(&arguments.name, export));
            lines.push(format!("  sudo nvme connect -t tcp -a {ip} -s {port} -n {name}"));
        }
    }
    if arguments.chap_file.is_some() {
        lines.push("\nNBD is off, and so is NVMe, because neither can check that secret.".into());
    }
    lines.extend(address(HTTP_PORT).map(|page| format!("\nstatus: http://{page}/")));
    lines.join("\n") + "\n"
}

fn iscsiadm(arguments: &Arguments, portal: SocketAddr, target: &str) -> Vec<String> {
    let node = format!("  sudo iscsiadm -m node -p {portal} -T {target}");
    if arguments.chap_file.is_none() {
        let discover = format!("  sudo iscsiadm -m discovery -t sendtargets -p {portal}");
        return vec![discover, format!("{node} --login")];
    }
    let set = |key, value| format!("{node} -o update -n node.session.auth.{key} -v {value}");
    let mut lines = vec![
        format!("{node} -o new"),
        set("authmethod", "CHAP"),
        set("username", "USER"),
        set("password", "SECRET"),
    ];
    if arguments.chap_mutual_file.is_some() {
        lines.extend([set("username_in", "MUTUAL-USER"), set("password_in", "MUTUAL-SECRET")]);
    }
    lines.push(format!("{node} --login"));
    lines
}
