//! `bareib new`, `bareib build` and `app`, outside the workspace, as `docs/tutorial.md` uses them.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Ended, Sandbox, bareib, run, trials};

trials! {
    a_new_application_echoes_and_has_no_other_service,
    a_new_application_passes_its_own_test,
    the_tutorial_leads_to_an_iso,
    a_panic_is_shown_with_the_applications_functions_and_lines,
    mistakes_are_named_and_overwrite_nothing,
}

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// What `bareib new hello` has made.
struct Hello(Sandbox);

impl Hello {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.start(bareib().args(["new", "hello"])).finish().passed();
        Self(sandbox)
    }

    /// Runs `program` in the crate's folder. All tests share a target folder, to build bareib once.
    fn run(&self, program: &Command, words: &str) -> Ended {
        let mut command = Command::new("env");
        command.args(["-C", "hello"]).arg(program.get_program()).args(words.split(' '));
        command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("application"));
        // A user does not have the workspace's larger stacks.
        command.env_remove("RUST_MIN_STACK").env("CARGO_PROFILE_DEV_DEBUG", "false");
        self.0.start(&mut command).finish()
    }

    fn bareib(&self, words: &str) -> Ended {
        self.run(&bareib(), words)
    }

    /// Writes each file that the tutorial gives, and returns the `bareib` commands that follow them.
    fn follow_tutorial(&self) -> Vec<&'static str> {
        let (_, rest) = TUTORIAL.split_once("## A setting").unwrap();
        for piece in rest.split("\n\n```").collect::<Vec<_>>().windows(2) {
            let name = piece[0].rsplit('`').nth(1).unwrap();
            let (_, text) = piece[1].split_once("```").unwrap().0.split_once('\n').unwrap();
            self.0.write(&format!("hello/{name}"), text);
        }
        rest.lines().filter_map(|line| line.strip_prefix("    bareib ")).collect()
    }
}

fn a_new_application_echoes_and_has_no_other_service() {
    let hello = Hello::new();
    assert!(fs::read_to_string(hello.0.path("hello/src/main.rs")).unwrap().lines().count() <= 30);
    hello.bareib("run scenario.toml").passed().prints("ready\nhello\n");

    let path = hello.bareib("build").passed().stdout;
    let mut nm = Command::new("nm");
    let symbols = hello.0.start(nm.args(["--demangle", path.trim_end()])).finish().passed();
    let symbols = symbols.prints("bareib_mlx4::").stdout;
    for name in ["storage", "nvme", "nbd", "scsi", "iscsi", "perf", "perftest", "monitor"] {
        // A generic function of another crate may have one of its types as an argument.
        let is_own = |line: &&str| {
            let function = line.splitn(3, ' ').nth(2).unwrap_or_default();
            function.trim_start_matches('<').starts_with(&format!("bareib_{name}::"))
        };
        assert_eq!(symbols.lines().filter(is_own).collect::<Vec<_>>(), [""; 0]);
    }
}

fn a_new_application_passes_its_own_test() {
    let (hello, cargo) = (Hello::new(), Command::new(env!("CARGO")));
    hello.run(&cargo, "test").passed().prints("1 passed");
    assert!(hello.run(&cargo, "run").exited(2).stderr.contains("`bareib build`"));
    let source = fs::read_to_string(hello.0.path("hello/src/main.rs")).unwrap();
    hello.0.write("hello/src/main.rs", source.replace("&chunk[..bytes]", "&[0; 4096][..bytes]"));
    hello.run(&cargo, "test").exited(101).prints("seed 0 failed").prints("a wrong reply");
}

fn the_tutorial_leads_to_an_iso() {
    let hello = Hello::new();
    let commands = hello.follow_tutorial();
    assert_eq!(commands.len(), 3, "{commands:?}");
    commands.iter().for_each(|words| _ = hello.bareib(words).passed());
}

fn a_panic_is_shown_with_the_applications_functions_and_lines() {
    let hello = Hello::new();
    let source = fs::read_to_string(hello.0.path("hello/src/main.rs")).unwrap();
    let bug = "#[inline(never)] fn last(now: u64) -> u8 { [1, 2][now as usize] }";
    let call = "-> Next { core::hint::black_box(last(context.now.as_nanos()));";
    hello.0.write("hello/src/main.rs", source.replace("-> Next {", call) + bug);
    hello.0.write("hello/one.toml", "node.a = { os = 'bareib', app = '.' }\nstep.run = 'help'");
    hello
        .bareib("run one.toml")
        .exited(1)
        .blames("node a stopped: panic: index out of bounds")
        .blames("\n  in hello::last at ")
        .blames("Service>::poll at ")
        .blames("src/main.rs:15\n");
    hello.0.write("hello/one.toml", "node.a = { os = 'bareib', app = '.', args = 'colour=red' }");
    hello.bareib("run one.toml").exited(1).blames("unknown setting `colour`");
}

fn mistakes_are_named_and_overwrite_nothing() {
    run(&["build"]).exited(2).blames(". has no Cargo.toml");
    run(&["image", "--app", "absent"]).exited(2).blames("absent has no Cargo.toml");
    run(&["new", "a", "--source", "."]).exited(2).blames(". is not a clone of bareib");
    let hello = Hello::new();
    hello.0.write("hello/src/main.rs", "mine");
    hello.bareib("new .").exited(2).blames("it has a src/main.rs already");
    assert_eq!(fs::read_to_string(hello.0.path("hello/src/main.rs")).unwrap(), "mine");
    for (keys, cause) in [
        ("os = 'linux', app = 'hello'", r#"`app` is for nodes with os = "bareib""#),
        ("os = 'bareib', app = 'hello', iso = 'a.iso'", "`app` cannot go with `iso`"),
        ("os = 'bareib', app = 'hello', args = 'ip=1'", "`ip` cannot be"),
    ] {
        hello.0.run(&format!("node.a = {{ {keys} }}")).exited(2).blames(cause);
    }
}
