//! The commands with which to connect to a running appliance.

use std::net::SocketAddr;

use bareib_iscsi::target_name;
use bareib_nvmf::subsystem_name;

use super::Arguments;
use super::plan::{HTTP_PORT, NBD_PORT, Plan};
use crate::scenario::{ISCSI_PORT, NVME_PORT};

/// `addresses` are where the plan's services listen on the host. `pool_state` is what the node says
/// of its pool.
pub(super) fn text(
    arguments: &Arguments,
    plan: &Plan,
    addresses: &[SocketAddr],
    pool_state: Option<String>,
) -> String {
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
    if let (Some((pool, key)), Some(server)) = (&plan.pool, address(bareib_ssh::PORT)) {
        // Under an alias, so that another pool on the same port is not taken for an attack.
        let alias = drives.last().map_or("", |it| &it.serial).to_lowercase();
        let (ip, port, user) = (server.ip(), server.port(), bareib_ssh::USER);
        let ssh = format!("  ssh -o HostKeyAlias={alias} -p {port} {user}@{ip}");
        lines.extend(pool_state.map(|state| format!("\npool {state}")));
        let commands =
            [&format!("pool init {pool}"), &format!("volume create {pool}/NAME SIZE"), "help"];
        lines.extend(commands.map(|command| format!("{ssh} {command}")));
        lines.push(format!("Its host key is {}. Clients reach a volume with", key.fingerprint()));
        lines.extend(address(NBD_PORT).map(|server| format!("  nbdinfo nbd://{server}/NAME")));
        let discover = |portal| format!("  sudo iscsiadm -m discovery -t sendtargets -p {portal}");
        lines.extend(address(ISCSI_PORT).map(discover));
        let name = subsystem_name(&arguments.name, "");
        let connect = |it: SocketAddr| {
            format!("  sudo nvme connect -t tcp -a {} -s {} -n {name}NAME", it.ip(), it.port())
        };
        lines.extend(address(NVME_PORT).map(connect));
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
