//! A card for a QEMU that the user starts.

use std::process::Command;

use crate::support::{Sandbox, bareib, trials};

trials!(one_qemu_after_another_gets_the_card, a_socket_replaces_no_file);

fn one_qemu_after_another_gets_the_card() {
    let scenario = "node.own = { os = 'external', memory = '128M', socket = 'card.sock' }
        node.a = { os = 'bareib', args = 'ip=10.0.0.1/24' }
        step = [
            { on = 'own', link = 'up', timeout = '5m' }, { on = 'a', run = 'ping -c 1 -W 30 10.0.0.2' },
            { on = 'own', link = 'down', timeout = '5m' },
            { on = 'own', link = 'up', timeout = '5m' }, { on = 'a', run = 'ping -c 1 -W 30 10.0.0.3' },
        ]";
    let sandbox = Sandbox::new();
    sandbox.bareib(&["image", "--no-iso"]).passed();
    let mut running = sandbox.start(&mut sandbox.scenario(scenario));
    running.wait_for("own: waiting for link up");
    let said = running.read("stderr");
    let arguments = said.split_once("a QEMU with: ").unwrap().1.lines().next().unwrap();
    let start_qemu = |ip: &str| {
        let own =
            format!("-machine q35 -display none -nic none -kernel bareib.elf -append ip={ip}/24");
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("exec \"$0\" qemu {own} {arguments}"))
            .arg(bareib().get_program());
        sandbox.start(&mut shell)
    };
    let first = start_qemu("10.0.0.2");
    running.wait_for("own: waiting for link down");
    drop(first);
    running.wait_for("link down\nown: waiting for link up");
    let _second = start_qemu("10.0.0.3");
    running.finish().passed();
    assert!(!sandbox.path("card.sock").exists());
}

fn a_socket_replaces_no_file() {
    let sandbox = Sandbox::new();
    let ended = sandbox.write("data", "mine").run("node.a = { os = 'external', socket = 'data' }");
    ended.exited(2).blames("something else has that name");
    assert_eq!(sandbox.read("data"), "mine");
    let scenario = "node.a.os = 'external'\nstep.link = 'down'";
    assert!(sandbox.run(scenario).passed().stderr.contains(r#""path":"/proc/"#));
}
