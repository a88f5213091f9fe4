//! Code that runs in kernel mode and is not Debian's stock kernel: a module, another kernel, iPXE.

use crate::support::{Sandbox, trials};

trials! {
    a_module_is_built_and_loaded,
    a_node_boots_another_kernel_with_its_modules,
    ipxe_boots_a_disk_from_the_image,
}

fn a_module_is_built_and_loaded() {
    let sandbox = Sandbox::new();
    sandbox.copy_example("kernel-module", &["scenario.toml", "source/Kbuild", "source/ib_hello.c"]);
    sandbox.bareib(&["run", "scenario.toml"]).passed();
    assert!(sandbox.read("out/dmesg.log").contains("ib_hello: mlx4_0 has 1 port"));
}

/// Debian's real-time kernel stands in for one's own. Its package has no `modules.dep`.
fn a_node_boots_another_kernel_with_its_modules() {
    let fetch = r#"
        [node.a]
        os = "linux"
        card = "none"
        wait = false
        packages = "linux-image-rt-amd64"
        collect = "/tmp/own"
        [[step]]
        run = '''
        set -e
        mkdir -p /tmp/own/lib/modules
        ln -s /boot/vmlinuz-*-rt-* /tmp/own/vmlinuz
        cd /lib/modules
        for part in *-rt-*/modules.* *-rt-*/kernel/net/9p *-rt-*/kernel/fs/9p *-rt-*/kernel/fs/netfs \
            *-rt-*/kernel/fs/overlayfs *-rt-*/kernel/drivers/virtio *-rt-*/kernel/drivers/char \
            *-rt-*/kernel/drivers/infiniband *-rt-*/kernel/drivers/net/ethernet/mellanox/mlx4 \
            *-rt-*/kernel/fs/configfs; do
            mkdir -p /tmp/own/lib/modules/${part%/*}
            [ ! -e $part ] || ln -s $PWD/$part /tmp/own/lib/modules/$part
        done
        '''"#;
    let sandbox = Sandbox::new();
    sandbox.run(fetch).passed();
    let boot = |keys: &str| {
        sandbox.run(&format!(
            "node.a = {{ os = 'linux', args = 'ip=10.0.0.1/24', kernel = 'own/vmlinuz'{keys} }}
            node.b = {{ os = 'bareib', args = 'ip=10.0.0.2/24' }}
            step = {{ on = 'a', run = 'uname -r && ping -c 1 -w 30 b' }}"
        ))
    };
    boot(", modules = 'own'").passed().prints("-rt-amd64\n");
    boot("").exited(1).blames("the kernel lacks CONFIG_9P_FS");
}

fn ipxe_boots_a_disk_from_the_image() {
    let sandbox = Sandbox::new();
    sandbox.copy_example("netboot", &["ipxe.toml", "booted.conf", "scenario.toml"]);
    sandbox.bareib(&["run", "ipxe.toml"]).passed();
    sandbox.bareib(&["image", "--settings", "booted.conf"]).passed();
    sandbox.bareib(&["run", "scenario.toml"]).passed();
    let under_uefi = "node.a = { os = 'custom', kernel = 'ipxe.efi', firmware = 'uefi' }
        step.expect = '^iPXE .* Network Boot Firmware'";
    sandbox.run(under_uefi).passed();
}
