//! Services that are not built in, written against the runtime's public interface.

mod tally;

use std::task::Poll;

use bareib_hosted::MachineConfig;
use bareib_node::{Node, Stock};
use bareib_runtime::{
    Arguments, Command, Context, Metrics, Needs, Next, Service, Services, Settings, Setup,
    StartError,
};
use bareib_simulation::{HostId, World};
use bareib_sockets::BufferSize;

use self::tally::{CLIENTS, PORT, SAVE_DELAY, Tally};
use crate::services::dial;
use crate::{MOMENT, SECOND};

const TALLY: &str = "allow=10.0.0.0/24 export.sums=serial:SUMS tally.export=sums echo=on";

/// A client, and a server that has a drive and runs the services `L`.
fn pair<L: Services>(settings: &str) -> (World, HostId, HostId) {
    let (mut world, mut config) = (World::default(), MachineConfig::default());
    config.drives = vec![Default::default()];
    config.drives[0].serial = "SUMS".into();
    let (client, server) = (world.add(""), world.add_running::<L>(settings, config));
    world.await_links();
    world.run_for(SECOND);
    (world, client, server)
}

#[test]
fn a_service_has_its_setting_command_metrics_timer_disk_and_200_clients() {
    let (mut world, client, server) = pair::<(Stock, Tally)>(TALLY);
    let (now, peer) = (world.now(), (world[server].address, PORT).into());
    let connect = |_| world[client].sockets().connect(now, peer, BufferSize::Tiny).unwrap();
    let mut connections = Vec::from_iter((0..CLIENTS).map(connect));
    world[client].wake();
    world.run_until(5 * SECOND, |world| world[server].count("tally_clients") == CLIENTS as u64);
    for connection in &connections {
        assert_eq!(world[client].sockets().send_slice(connection, &[3]), Ok(1));
    }
    world[client].wake();
    world.run_until(SECOND, |world| {
        connections.retain(|it| world[client].sockets().receive_slice(it, &mut [0]) != Ok(1));
        connections.is_empty()
    });

    let waited = world.run_until(2 * SAVE_DELAY, |world| world[server].count("tally_saves") == 1);
    assert!(waited > SAVE_DELAY / 2, "{waited:?}");
    let (status, output) = world.command(server, "sync");
    assert!(status == 0 && output.contains("tally: saved"), "{output}");
    assert_eq!(world.command(server, "sync now"), (2, "sync: takes no arguments\n".into()));
    assert!(world.command(server, "help").1.contains("sync\n    save the sum now\n"));
    let (_, status) = world.command(server, "status");
    assert!(status.contains("tally_saves: 2\n") && status.contains("tally_clients: 200\n"));

    let page = dial(&mut world, client, server, 80).unwrap().connection;
    world[client].sockets().send_slice(&page, b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    world[client].wake();
    world.run_for(SECOND);
    let mut text = vec![0; 64 << 10];
    world[client].sockets().receive_slice(&page, &mut text).unwrap();
    assert!(String::from_utf8_lossy(&text).contains("bareib_tally_sum_total 600\n"));

    world.reboot_running::<(Stock, Tally)>(server, TALLY);
    world.run_until(20 * SECOND, |world| world[server].count("tally_sum") == 600);
}

#[test]
fn an_idle_service_is_not_polled() {
    let (mut world, client, server) = pair::<(Stock, Tally)>(TALLY);
    let idle = dial(&mut world, client, server, PORT).unwrap();
    world.run_for(5 * SECOND);
    let (polls, passes) = (world[server].count("tally_polls"), world[server].passes);

    let echo = dial(&mut world, client, server, 7).unwrap();
    world.transfer(&echo, &echo, 4 << 20, SECOND);
    world.ping(server, client, 56);
    assert!(world[server].passes > passes + 20);
    assert_eq!(world[server].count("tally_polls"), polls);

    world[client].sockets().send_slice(&idle.connection, &[7]).unwrap();
    world[client].wake();
    world.run_until(MOMENT, |world| world[server].count("tally_sum") == 7);
}

/// Spins from its command until Ctrl-C.
#[derive(Default)]
struct Spinner {
    is_on: bool,
    busy_polls: u64,
    whole_polls: u64,
}

impl Service for Spinner {
    type Settings = ();

    const COMMANDS: &'static [Command] = &[Command::new("spin", "", "busy-poll")];

    fn start(_: &(), _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self::default())
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        *if context.is_busy_poll() { &mut self.busy_polls } else { &mut self.whole_polls } += 1;
        if self.is_on { Next::Spin } else { Next::Idle }
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counter("busy_polls", "Polls in short passes.", self.busy_polls);
        out.counter("whole_polls", "Polls in whole passes.", self.whole_polls);
    }

    fn command(&mut self, _: &str, _: Arguments<'_>, _: &mut Context<'_>) -> Poll<u8> {
        self.is_on = true;
        Poll::Pending
    }

    fn interrupt(&mut self, _: &mut Context<'_>) -> u8 {
        self.is_on = false;
        3
    }
}

#[test]
fn a_service_that_spins_gets_short_passes_and_holds_nobody_up() {
    let (mut world, client, server) = pair::<(Stock, Tally, Spinner)>(TALLY);
    let end = dial(&mut world, client, server, PORT).unwrap();
    world[server].type_bytes(b"spin\r");
    world.run_for(20 * MOMENT);
    let [busy, whole] = ["busy_polls", "whole_polls"].map(|name| world[server].count(name));
    assert!((20..40).contains(&whole) && busy > 10 * whole, "{busy} short, {whole} whole");

    world[client].sockets().send_slice(&end.connection, &[7]).unwrap();
    world[client].wake();
    world.run_until(MOMENT / 4, |world| world[server].count("tally_sum") == 7);

    world[server].type_bytes(b"\x03");
    world.run_for(MOMENT);
    assert!(world[server].is_asleep() && world[server].transcript().ends_with("(exit 3)> "));
}

#[test]
fn a_node_with_one_service_has_only_its_commands_and_leaves_the_drive_alone() {
    let (mut world, client, server) = pair::<Spinner>("");
    world.ping(client, server, 56);
    assert!(dial(&mut world, client, server, 80).is_err());
    assert_eq!(world.command(server, "status").0, 127);
    assert!(world.command(server, "help").1.starts_with("spin\n    busy-poll\nreboot\n"));
    assert!(!world[server].transcript().contains("nvme0"));
}

/// Asks for `NEEDED` small connections, and listens for `CLIENTS`.
struct Greedy<const NEEDED: usize>;

impl<const NEEDED: usize> Service for Greedy<NEEDED> {
    type Settings = ();

    fn needs(_: &(), needs: &mut Needs) {
        needs.connections(BufferSize::Small, NEEDED);
    }

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        setup.listen::<()>(PORT, BufferSize::Small, CLIENTS).map(|_| Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }
}

#[test]
fn mistakes_in_a_list_of_services_are_named() {
    fn error<L: Services>() -> String {
        let (machine, arena) = World::default().subnet.add_machine(Default::default()).unwrap();
        let outcome = Node::start(&Settings::<L>::default(), machine.devices(), arena, 1);
        outcome.err().unwrap().to_string()
    }
    assert_eq!(error::<Tally>(), "tally.export= names no export");
    assert!(error::<(Tally, Tally)>().ends_with("are called `tally.export`"));
    assert!(error::<(Spinner, Spinner)>().ends_with("are called `spin`"));
    assert!(error::<Greedy<0>>().contains("wants 200 clients, but its pool has 8"));
    assert!(error::<Greedy<900>>().contains("more than 1024 TCP connections"));
    let refusal = Settings::<(Stock, Tally)>::default().apply(b"tally.export=A").unwrap_err();
    assert_eq!(refusal.to_string(), "`tally.export` cannot be `A`: expected a name in lower case");
}
