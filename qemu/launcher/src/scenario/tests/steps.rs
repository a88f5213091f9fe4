use super::*;

const NODES: &str = "node.a.os = 'linux'\nnode.b.os = 'bareib'\nnode.c.os = 'external'\n";

fn steps(list: &str) -> String {
    format!("{NODES}step = [{list}]")
}

#[test]
fn status_says_which_endings_pass() {
    for (keys, passing) in [
        ("", &[0][..]),
        (", status = 2", &[2]),
        (", status = ['0', 255]", &[0, 255]),
        (", status = 'NonZero'", &[1, 2, 255]),
        (", status = 1, expect = 'absent'", &[]),
    ] {
        let mut scenario = parse(steps(&format!("{{ on = 'a', run = 'x'{keys} }}"))).unwrap();
        let Action::Run(command) = scenario.steps.remove(0).action else { panic!("{keys}") };
        let passes = |status: &u32| command.judge(*status, b"output").is_none();
        assert_eq!(Vec::from_iter([0, 1, 2, 255].into_iter().filter(passes)), passing);
    }
}

#[test]
fn a_name_is_free_again_once_its_step_has_been_waited_for() {
    let round =
        "{ on = 'a', run = 'x', background = 'Job', wait-for = 80 }, { wait-for = 'job ' },";
    let plain =
        "{ on = 'b', run = 'y', background = 'True' }, { on = 'b', run = 'z', background = false }";
    let scenario = parse(steps(&(round.repeat(2) + plain))).unwrap();
    assert!(scenario.to_string().ends_with("a& x\na: waiting for job\nb& y\nb$ z\n"));
    assert_eq!([0, 1].map(|node| scenario.background_steps(node)), [2, 1]);
}

#[test]
fn a_mistake_in_a_step_is_named() {
    let job = "{ on = 'a', run = 'x', background = 'server' }";
    for (list, cause) in [
        ("{ on = 'a', run = 'x', status = 256 }", "neither a number from 0 to 255"),
        ("{ on = 'a', run = 'x', status = [] }", "`status` is empty"),
        ("{ on = 'a', expect = 'x', status = 1 }", "`status` needs `run`"),
        ("{ on = 'a', expect = 'x', background = true }", "`background` needs `run`"),
        ("{ on = 'a', run = 'x', background = 1 }", "true or false"),
        ("{ on = 'a', run = 'x', wait-for = 'up' }", "needs `background`"),
        (
            "{ on = 'a', run = 'x', background = true, wait-for = '(' }",
            "`wait-for` is not a regular",
        ),
        ("{ on = 'a', run = 'x', background = true, wait-for = 0 }", "neither a port nor"),
        ("{ on = 'b', run = 'x', background = true, wait-for = 80 }", "only a linux node's ports"),
        ("{ wait-for = 'server' }", "no earlier step has `background = \"server\"`"),
        (&format!("{job}, {{ wait-for = 'sever' }}"), "did you mean `server`?"),
        (&format!("{job}, {job}"), "an earlier step is called server"),
        ("{ fault = 'sm-stop', background = true }", "takes no `background`"),
        ("{ on = 'c', run = 'x' }", "node c is external"),
        ("{ on = 'c', expect = 'x' }", "node c is external"),
        ("{ fault = 'reboot c' }", "node c is external"),
    ] {
        assert_refused(&steps(list), 4, cause);
    }
}
