//! Steps in the background, and what else a step on several nodes needs: names and `rsh`.

use crate::support::{Ended, Sandbox, trials};

trials! {
    linux_runs_steps_side_by_side,
    an_image_runs_one_step_in_the_background,
    a_step_that_says_how_it_ends_is_waited_for,
    a_restart_ends_a_background_step,
    a_step_that_ends_early_is_not_waited_for,
}

/// One boot for all of it, because a boot takes seconds.
fn linux_runs_steps_side_by_side() {
    let scenario = r#"
        node.a = { os = "linux", memory = "256M", args = "ip=10.0.0.1/24" }
        node.b = { os = "linux", memory = "256M", args = "ip=10.0.0.2/24 name=other" }
        [[step]]
        on = "a"
        run = "echo first; until [ -e /tmp/go ]; do sleep 0.1; done; echo last; exit 3"
        background = "waiter"
        wait-for = "^first$"
        status = 3
        expect = '\Afirst\nlast\n\z'
        [[step]]
        on = "a"
        run = "echo $$ >/tmp/pid; echo sleeping; exec sleep 9999"
        background = "sleeper"
        wait-for = "sleeping"
        status = 130
        [[step]]
        on = "a"
        run = "echo meanwhile; touch /tmp/go; kill -INT $(cat /tmp/pid)"
        [[step]]
        wait-for = "waiter"
        [[step]]
        wait-for = "sleeper"
        [[step]]
        on = "a"
        expect = "^last$"
        [[step]]
        on = "b"
        run = "sleep 1; rping -s -C 1 -p 7000"
        background = true
        wait-for = 7000
        [[step]]
        on = "a"
        run = "rping -c -C 1 -p 7000 -a b"
        [[step]]
        on = "a"
        run = """
        head -c 100000 /dev/urandom >/tmp/data
        rsh b cat </tmp/data | cmp - /tmp/data && rsh other "hostname; echo 'a  b'; exit 7"
        """
        status = 7
        expect = '\Aother\na  b\n\z'
        [[step]]
        on = "b"
        run = "sleep 1; echo gave up; exit 9"
        background = true
        [[step]]
        on = "a"
        run = "sleep 9999"
    "#;
    let ended = Sandbox::new().run(scenario).exited(1);
    ended.prints("first\nsleeping\nmeanwhile\nlast\nlast\n").blames(
        "was cut short: the background step at line 43 failed on b: exit status 9\n\
         last lines of its output:\n  | gave up",
    );
}

fn on_images(steps: &str) -> Ended {
    Sandbox::new().run(&format!(
        "node.a = {{ os = 'bareib', args = 'ip=10.0.0.1/24' }}
        node.b = {{ os = 'bareib', args = 'ip=10.0.0.2/24' }}
        step = [{steps}]"
    ))
}

fn an_image_runs_one_step_in_the_background() {
    let ended = on_images(
        "{ on = 'a', run = 'ping -c 3 -W 1 10.0.0.2', background = true, wait-for = 'seq=1', \
           status = [0, 1], expect = ' [1-9][0-9]% packet loss' },
        { fault = 'link-down b' },
        { on = 'a', run = 'frobnicate', status = 'nonzero' },
        { on = 'a', run = 'help', status = 1 }",
    );
    ended.exited(1).blames("line 6 failed on a: exit status 0, which `status` does not allow");
}

fn a_step_that_says_how_it_ends_is_waited_for() {
    let ended = on_images(
        "{ on = 'b', run = 'ping -c 9999 10.0.0.1', background = true },
        { on = 'a', run = 'ping -c 2 10.0.0.2', background = true, expect = 'never' }",
    );
    let ended = ended.exited(1).prints("2 packets transmitted");
    ended.blames("the background step at line 4 failed on a: its output does not match `never`");
}

fn a_restart_ends_a_background_step() {
    let ended = on_images(
        "{ on = 'a', run = 'ping -c 9999 10.0.0.2', background = 'pings' }, { fault = 'reboot a' },
        { on = 'a', run = 'help' }, { wait-for = 'pings' }",
    );
    ended.exited(1).prints("iperf").blames("its node was restarted before it had ended");
}

fn a_step_that_ends_early_is_not_waited_for() {
    let step = "{ on = 'a', run = 'help', background = true, wait-for = 'never', timeout = '1h' }";
    on_images(step).exited(1).blames("it ended without printing `never`");
}
