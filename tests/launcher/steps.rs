//! How steps pass and fail, and how a node that is not ready is reported.

use crate::support::{Ended, Sandbox, trials};

trials! {
    a_failing_console_command_ends_the_run,
    an_unmet_expect_ends_the_run,
    a_slow_step_times_out,
    an_image_without_a_card_says_so,
    a_missing_subnet_manager_is_named,
    a_link_that_never_comes_up_is_named,
    linux_steps_are_shell_scripts,
    a_linux_panic_fails_the_run,
    linux_without_a_card_says_so,
}

const IMAGE: &str = "[node.a]\nos = 'bareib'\nargs = 'ip=192.168.77.1/24'\n";

fn on_image(steps: &str) -> Ended {
    Sandbox::new().run(&format!("{IMAGE}{steps}"))
}

fn a_failing_console_command_ends_the_run() {
    let ended = on_image("[[step]]\nrun = 'frobnicate'\n[[step]]\nrun = 'help'").exited(1);
    let ended = ended.prints("ready\n").blames("the step at line 4 failed on a: exit status");
    assert!(!ended.stderr.contains("a$ help"), "{}", ended.stderr);
}

fn an_unmet_expect_ends_the_run() {
    // The echo of the command is not part of its output.
    let ended = on_image("[[step]]\nrun = 'help'\nexpect = '> help'").exited(1);
    ended.prints("iperf").blames("its output does not match `> help`");
}

fn a_slow_step_times_out() {
    let ended = on_image("[[step]]\nrun = 'ping -c 100 192.168.77.9'\ntimeout = '1s'");
    ended.exited(1).blames("timed out after 1s");
}

fn an_image_without_a_card_says_so() {
    on_image("card = 'none'").exited(1).blames("node a stopped: fatal: ").blames("ConnectX");
}

fn a_missing_subnet_manager_is_named() {
    let steps =
        "[[step]]\nexpect = 'no subnet manager'\n[[step]]\nrun = 'ping -c 1 -W 1 192.168.77.2'";
    let ended = Sandbox::new().run(&format!("sm = 'none'\n{IMAGE}{steps}"));
    ended.exited(1).blames("the link of a is down: no subnet manager");
}

fn a_link_that_never_comes_up_is_named() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario(&format!("{IMAGE}card = 'ethernet-only'"));
    let ended = sandbox.start(command.env("BAREIB_READY_TIMEOUT", "6s")).finish().exited(1);
    assert_eq!(ended.blames("within 6s").blames("the link of a is down: ").stdout, "");
}

/// One boot for all of it, because a boot takes seconds.
fn linux_steps_are_shell_scripts() {
    let scenario = r#"
        sm = "none"
        [node.penguin]
        os = "linux"
        args = "ip=192.168.77.2/24 -- answer=42"
        packages = ["hello"]
        files = ["data/it's here.txt", "data=/lib/sample"]

        [[step]]
        run = '''
printf '%s|' "a  b" '$HOME \n \0101' `hostname` é
cat <<'END'
"%s"
END
printf 'no line feed'
'''
        [[step]]
        run = '''cat "/it's here.txt" /usr/lib/sample/*; hello; modprobe dummy && lsmod | grep -o dummy'''
        [[step]]
        run = "grep -o answer=42 /proc/cmdline; cat /sys/class/infiniband/mlx4_0/node_guid; cat"
        [[step]]
        run = "{ until [ -e /tmp/go ]; do sleep 0.1; done; echo late; touch /tmp/done; } &"
        [[step]]
        run = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.1; done; echo early"
        expect = '\Aearly\n\z'
        [[step]]
        expect = "^late$"
        [[step]]
        run = "seq 20000 | tr -cd 0-9"
        expect = '\A12345\d+20000\z'
        [[step]]
        run = "no-such-program; echo goes on"
        expect = 'not found\ngoes on'
        [[step]]
        run = "echo failing >&2; exit 7"
    "#;
    let ended = Sandbox::new().write("data/it's here.txt", "sample\n").run(scenario).exited(1);
    ended
        .prints("ready\na  b|$HOME \\n \\0101|penguin|é|\"%s\"\nno line feed\n")
        .prints("\nsample\nsample\nHello, world!\ndummy\nanswer=42\n0002:c9")
        .prints("\nearly\nlate\n12345")
        .blames("failed on penguin: exit status 7\nlast lines of its output:\n  | failing")
        .blames("the link of penguin is down: no subnet manager");
}

fn a_linux_panic_fails_the_run() {
    let node = "node.a = { os = 'linux', card = 'none', wait = false }";
    let step = "step.run = 'echo streamed; sleep 0.5; echo c >/proc/sysrq-trigger'";
    let ended = Sandbox::new().run(&format!("{node}\n{step}")).exited(1).prints("streamed\n");
    ended.blames("Kernel panic - not syncing: sysrq triggered crash");
}

fn linux_without_a_card_says_so() {
    let ended = Sandbox::new().run("node.a = { os = 'linux', card = 'none' }").exited(1);
    ended.blames("node a has no link").blames("no ConnectX card");
}
