//! `--help`, `--version` and shell completions.

use std::process::Command;

use crate::support::{Sandbox, run, trials};

trials! {
    the_version_is_the_packages,
    help_lists_commands_examples_and_variables,
    bash_completes_commands_options_and_values,
    each_shell_gets_its_own_script,
}

fn the_version_is_the_packages() {
    run(&["--version"]).passed().prints(concat!("bareib ", env!("CARGO_PKG_VERSION")));
}

fn help_lists_commands_examples_and_variables() {
    run(&["--help"]).passed().prints("completions").prints("BAREIB_CACHE").prints("Exit status");
    for command in
        ["demo", "run", "new", "build", "serve", "bench", "image", "qemu", "tool", "completions"]
    {
        run(&["help", command]).passed().prints(&format!("Examples:\n  bareib {command}"));
    }
}

fn bash_completes_commands_options_and_values() {
    let sandbox = Sandbox::new();
    sandbox.write("script", run(&["completions", "bash"]).passed().stdout);
    // What bash does at a tab after the last word.
    let tab = r#". ./script; COMP_WORDS=("$0" "$@") COMP_CWORD=$#
        _bareib "$0" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("ser", "serve"), ("run --cap", "--capture"), ("bench --mode ", "connected datagram")]
    {
        let mut bash = Command::new("bash");
        bash.args(["-c", tab, "bareib"]).args(typed.split(' '));
        assert_eq!(sandbox.start(&mut bash).finish().passed().stdout.trim_end(), offered);
    }
}

fn each_shell_gets_its_own_script() {
    run(&["completions", "zsh"]).passed().prints("#compdef bareib").prints("--capture");
    run(&["completions", "Fish"]).passed().prints("complete -c bareib").prints("-l capture");
    let ended = run(&["completions", "csh"]).exited(2);
    assert!(ended.stderr.contains("possible values: bash"), "{}", ended.stderr);
}
