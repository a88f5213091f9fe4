//! What a run leaves for people to read, and the interactive console.

use std::fs;
use std::io::Write;

use crate::support::{Sandbox, bareib, trials, wait_until};

trials! {
    a_failure_is_in_the_message_the_report_and_the_logs,
    a_bad_scenario_is_in_the_report,
    bad_options_are_refused_before_any_boot,
    the_console_of_the_image_takes_piped_commands,
    the_console_of_linux_is_a_shell,
    a_failure_opens_a_shell_where_it_happened,
}

const IMAGE: &str = "node.a = { os = 'bareib', args = 'ip=10.0.0.1/24' }\n";

/// The name of each test case, and of the elements in it.
fn cases(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let describe = |case: roxmltree::Node| {
        let parts: Vec<_> = case.children().map(|part| part.tag_name().name()).collect();
        format!("{} {parts:?}", case.attribute("name").unwrap())
    };
    cases.map(describe).collect()
}

fn a_failure_is_in_the_message_the_report_and_the_logs() {
    let rest = "node.b.os = 'bareib'\nhost.ip = '10.0.0.9/24'\nstep = [
        { on = 'a', run = 'help' }, { fault = 'power-cut a' },
        { on = 'a', run = '<b>&' }, { on = 'b', link = 'up' }]";
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario(&format!("{IMAGE}{rest}"));
    let running = sandbox.start(command.args(["--junit", "r.xml", "--logs", "new/logs"]));
    let ended = running.finish().exited(1).blames("the step at line 6 failed on a: exit status");
    let ended = ended.blames("last lines of its output:").blames("the step:\n  | a$ <b>&");
    ended.blames("last lines of a:").blames("last lines of b:").blames("last lines of host:");

    let read = |name: &str| fs::read_to_string(sandbox.path(name)).unwrap();
    let expected = [
        "start []",
        r#"step 1: a$ help ["system-out"]"#,
        "step 2: fault: power-cut a []",
        r#"step 3: a$ <b>& ["failure", "system-out"]"#,
        r#"step 4: b: waiting for link up ["skipped"]"#,
        r#"end ["skipped"]"#,
    ];
    assert_eq!(cases(&read("r.xml")), expected);
    let log = read("new/logs/a.log");
    assert!(log.contains("> help\n") && log.contains("> <b>&\n"), "both boots are in:\n{log}");
    assert!(["b", "host"].iter().all(|it| read(&format!("new/logs/{it}.log")).contains("link up")));
}

fn a_bad_scenario_is_in_the_report() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario(&format!("{IMAGE}step.fault = 'rebot a'"));
    let ended = sandbox.start(command.args(["--junit", "r.xml"])).finish();
    ended.exited(2).blames("did you mean `reboot`?");
    assert_eq!(cases(&fs::read_to_string(sandbox.path("r.xml")).unwrap()), [r#"start ["error"]"#]);
}

fn bad_options_are_refused_before_any_boot() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", IMAGE);
    for (option, value, cause) in [
        ("--junit", "absent/r.xml", "cannot write the report absent/r.xml"),
        ("--junit", "./s.toml", "that is the scenario"),
        ("--capture", "./s.toml", "that is the scenario"),
        ("--logs", "s.toml", "cannot write the log s.toml/a.log"),
        ("--console", "aa", "unknown node `aa`; did you mean `a`?"),
    ] {
        let ended = sandbox.start(bareib().args(["run", "s.toml", option, value])).finish();
        assert_eq!(ended.exited(2).blames(cause).stdout, "");
    }
}

fn the_console_of_the_image_takes_piped_commands() {
    let sandbox = Sandbox::new();
    let (running, mut keys) =
        sandbox.start_typing(sandbox.scenario(IMAGE).args(["--console", "A"]));
    keys.write_all(b"help\n").unwrap();
    wait_until("the image answers", || running.read("stdout").contains("iperf"));
    drop(keys);
    running.finish().passed().prints("bareib> help");
}

fn the_console_of_linux_is_a_shell() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario("node.a = { os = 'linux', card = 'none', wait = false }");
    let (running, mut keys) = sandbox.start_typing(command.args(["--console", "a"]));
    keys.write_all(b"sh -c 'echo $((6 * 7)); exec sleep 9999'\n").unwrap();
    wait_until("the shell answers", || running.read("stdout").contains("\n42"));
    keys.write_all(b"\x03").unwrap();
    let has_prompt = |shown: String| shown.split_once("\n42").unwrap().1.contains("# ");
    wait_until("Ctrl-C ends the command", || has_prompt(running.read("stdout")));
    keys.write_all(b"\x1d").unwrap();
    running.finish().passed();
}

fn a_failure_opens_a_shell_where_it_happened() {
    let rest = "node.b = { os = 'linux', card = 'none', wait = false, collect = '/tmp/notes' }
        step = { on = 'b', run = 'sleep 9999', timeout = '1s' }";
    let sandbox = Sandbox::new();
    let mut command = sandbox.scenario(&format!("{IMAGE}{rest}"));
    let (mut running, mut keys) = sandbox.start_typing(command.arg("--console-on-failure"));
    running.wait_for("on the console of b");
    assert!(running.read("stderr").contains("timed out after 1s"));
    keys.write_all(b"echo typed >/tmp/notes; echo $((6 * 7))\n").unwrap();
    wait_until("the shell answers", || running.read("stdout").contains("\n42"));
    keys.write_all(b"\x1d").unwrap();
    running.finish().exited(1).blames("timed out after 1s");
    assert_eq!(sandbox.read("notes"), "typed\n");
}
