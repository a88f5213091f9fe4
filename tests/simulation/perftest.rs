//! perftest and `rping` between two nodes.

mod guards;
mod options;
mod stock;

use std::time::Duration;

use bareib_hosted::MachineConfig;
use bareib_infiniband::wire::packet::Packet;
use bareib_simulation::{HostId, Treatment, World};

use crate::{MOMENT, SECOND};

const ON: &str = "rdma-bench=on allow=10.0.0.0/24";
const PROGRAMS: [&str; 6] =
    ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_send_lat", "ib_write_lat", "ib_read_lat"];
const RPING: &str = "rping -c -a 10.0.0.2 -C 3 -V";

fn pair() -> (World, HostId, HostId) {
    let (world, [client, server]) = World::of([ON, ON]);
    (world, client, server)
}

/// The numbers in the last table of `output`.
#[track_caller]
fn row(output: &str) -> Vec<f64> {
    let (_, table) = output.rsplit_once("#bytes").unwrap_or_else(|| panic!("no table: {output}"));
    table.lines().nth(1).unwrap().split_whitespace().map(|it| it.parse().unwrap()).collect()
}

/// Runs a test against the second node, which must pass, and returns its figures.
#[track_caller]
fn measure(world: &mut World, client: HostId, test: &str) -> Vec<f64> {
    let (status, output) = world.command(client, &format!("{test} 10.0.0.2"));
    assert_eq!(status, 0, "{test}: {output}");
    let figures = row(&output);
    assert!(figures[3] > 0.0, "{test}: {output}");
    figures
}

#[track_caller]
fn assert_fails(world: &mut World, host: HostId, line: &str, cause: &str) {
    let (status, output) = world.command(host, line);
    assert!(status == 1 && output.contains(cause), "{line}: {status}: {output}");
}

#[track_caller]
fn await_text(world: &mut World, host: HostId, text: &str, limit: Duration) {
    world.run_until(limit, |world| world[host].transcript().contains(text));
}

#[track_caller]
fn assert_all_is_let_go(world: &mut World, hosts: [HostId; 2]) {
    world.run_for(10 * SECOND);
    for host in hosts {
        assert!(world[host].is_asleep());
        assert_eq!(world[host].count("rdma_in_use"), 0);
    }
}

/// Lets `edit` change the data of each TCP segment of `bytes` that goes to, or comes from, 18515.
/// It gives `None` for any other packet.
fn edit_tap(
    is_to_server: bool,
    bytes: usize,
    edit: impl Fn(&mut [u8]),
) -> impl Fn(&Packet<'_>) -> Option<Treatment> {
    const TCP: usize = 4 + 20;
    move |packet| {
        let mut frame = packet.payload.to_vec();
        let port = TCP + 2 * usize::from(is_to_server);
        let data = frame.get(TCP + 12).map(|offset| TCP + 4 * usize::from(offset >> 4));
        let is_set_up = frame.starts_with(&[8, 0, 0, 0, 0x45])
            && frame.get(port..port + 2) == Some(&18515_u16.to_be_bytes())
            && data == frame.len().checked_sub(bytes);
        let data = data.filter(|_| is_set_up)?;
        let sum = |bytes: &[u8]| -> u32 {
            bytes.iter().zip([8, 0].iter().cycle()).map(|(&byte, by)| u32::from(byte) << by).sum()
        };
        let before = sum(&frame[data..]) + sum(&frame[TCP + 16..TCP + 18]);
        edit(&mut frame[data..]);
        let checksum = (before + 0xffff * 64 - sum(&frame[data..])) % 0xffff;
        frame[TCP + 16..TCP + 18].copy_from_slice(&(checksum as u16).to_be_bytes());
        Some(Treatment::Replace(frame))
    }
}

/// Puts that on the fabric, and collects the payloads of the other packets.
fn edit_set_up(
    world: &mut World,
    is_to_server: bool,
    bytes: usize,
    edit: impl Fn(&mut [u8]) + Send + 'static,
) -> std::sync::mpsc::Receiver<Vec<u8>> {
    let edit = edit_tap(is_to_server, bytes, edit);
    world.tap(move |packet, note| {
        edit(packet).unwrap_or_else(|| {
            note(packet.payload.to_vec());
            Treatment::Pass
        })
    })
}

/// Makes the client as silent about its test as the stock programs are.
fn hide_the_plan(world: &mut World) {
    edit_set_up(world, true, 16, |version| version[5..].fill(0));
}

#[test]
fn every_program_runs_against_the_server_that_always_listens() {
    let (mut world, client, server) = pair();
    for program in PROGRAMS {
        for bytes in [1, 70_000] {
            let figures = measure(&mut world, client, &format!("{program} -s {bytes} -n 300"));
            assert_eq!(figures[..2], [bytes.into(), 300.0], "{program}");
        }
    }
    assert_eq!(measure(&mut world, client, "ib_write_lat -s 8M -n 5")[0], 8_388_608.0);
    assert_eq!(measure(&mut world, client, "ib_send_bw -s 8M -n 5")[0], 8_388_608.0);
    assert_all_is_let_go(&mut world, [client, server]);
    assert_eq!(world[server].count("rdma_bench_tests"), 14);
    assert!(world[server].transcript().contains("300 messages of up to 70000 bytes came in "));
    assert!(
        world[server].transcript().contains("perftest: 10.0.0.1: 300 messages of 70000 bytes, ")
    );
}

#[test]
fn with_b_both_sides_move_all_their_messages() {
    let (mut world, client, server) = pair();
    for (program, counter) in [
        ("ib_write_bw", "rdma_tx_bytes"),
        ("ib_send_bw", "rdma_tx_bytes"),
        ("ib_read_bw", "rdma_rx_bytes"),
    ] {
        let before = [client, server].map(|host| world[host].count(counter));
        let both = measure(&mut world, client, &format!("{program} -s 1000 -n 900 -b"));
        let after = [client, server].map(|host| world[host].count(counter));
        assert_eq!(after, before.map(|bytes| bytes + 900_000), "{program}");
        let one = measure(&mut world, client, &format!("{program} -s 1000 -n 900"));
        assert!(both[3] > one[3], "{program}: {both:?} {one:?}");
    }
}

#[test]
fn a_timed_test_lasts_its_time() {
    let (mut world, client, server) = pair();
    world.pass_time = MOMENT;
    for test in PROGRAMS.into_iter().chain(["ib_write_bw -b", "ib_send_bw -b -t 4"]) {
        let start = world.now();
        measure(&mut world, client, &format!("{test} -s 8 -D 1"));
        assert!((SECOND..2 * SECOND).contains(&(world.now() - start)), "{test}");
    }
    assert_all_is_let_go(&mut world, [client, server]);
    assert_eq!(world[server].count("rdma_bench_tests"), 8);
}

#[test]
fn the_set_up_waits_for_no_timer_even_with_nagle() {
    let settings = format!("{ON} nodelay=off");
    let (mut world, [client, _]) = World::of([&settings, &settings]);
    measure(&mut world, client, "ib_write_bw -s 8 -n 5");
    for program in PROGRAMS {
        let start = world.now();
        measure(&mut world, client, &format!("{program} -s 8 -n 5"));
        assert!(world.now() - start < 5 * MOMENT, "{program}: {:?}", world.now() - start);
    }
}

#[test]
fn a_client_that_says_nothing_of_its_test_is_served() {
    let (mut world, client, server) = pair();
    hide_the_plan(&mut world);
    for test in PROGRAMS.into_iter().chain(["ib_send_bw -b"]) {
        assert_eq!(measure(&mut world, client, &format!("{test} -s 3000 -n 300"))[1], 300.0);
    }
    let before = world[server].count("rdma_tx_bytes");
    measure(&mut world, client, "ib_write_bw -b -s 16K -n 300");
    assert!(world[server].count("rdma_tx_bytes") - before >= 290 * 16384);
    assert_all_is_let_go(&mut world, [client, server]);
    assert_eq!(world[server].count("rdma_bench_tests"), 8);
}

#[test]
fn what_cannot_be_worked_out_needs_the_console() {
    let (mut world, client, server) = pair();
    world.pass_time = 10 * world.pass_time;
    hide_the_plan(&mut world);
    for (test, name) in [
        ("ib_write_lat -s 5000", "ib_write_lat above 4096 bytes"),
        ("ib_write_bw -b -s 64 -n 300", "ib_write_bw -b at this size"),
        ("ib_read_bw -b -s 64", "this -b test"),
    ] {
        assert_fails(&mut world, client, &format!("{test} 10.0.0.2"), "reset by peer");
        world.run_for(SECOND);
        // A stock ib_write_lat does not look at TCP, so its RDMA connection has had to break.
        assert_eq!(world[client].count("rdma_broken"), 1);
        assert!(world[server].transcript().contains(&format!("{name} needs the same command")));
        world[server].type_bytes(format!("{test} -p 7000\r").as_bytes());
        world.run_for(MOMENT);
        let figures = measure(&mut world, client, &format!("{test} -p 7000"));
        world.run_until(SECOND, |world| world[server].transcript().ends_with("-\nbareib> "));
        assert_eq!(row(&world[server].transcript())[..2], figures[..2]);
    }
}

#[test]
fn the_consoles_server_takes_only_its_own_test() {
    let (mut world, client, server) = pair();
    world[server].type_bytes(b"ib_send_bw -s 64\r");
    assert_fails(&mut world, client, "ib_send_bw -s 65 10.0.0.2", "turned us away");
    await_text(&mut world, server, "another program or other options\nbareib (exit 1)> ", MOMENT);
    assert_fails(&mut world, server, "ib_send_bw -p 80", "the port is not free");
    assert_eq!(world.command(server, "ib_send_bw -x 3").0, 2);
}

#[test]
fn rping_gets_its_data_back() {
    let (mut world, client, server) = pair();
    let (status, output) = world.command(client, "rping -c -a 10.0.0.2 -C 2 -S 26 -V -v");
    assert_eq!(status, 0);
    assert!(output.contains("ping data: rdma-ping-1: BCDEFGHIJKLM\n"), "{output}");
    await_text(&mut world, server, "rping: 10.0.0.1: 2 pings of 26 bytes", SECOND);

    world[server].type_bytes(b"rping -s -v\r");
    assert_eq!(world.command(client, &format!("{RPING} -S 65535")).0, 0);
    await_text(&mut world, server, "3 pings of 65535 bytes\nbareib> ", SECOND);
    assert!(world[server].transcript().contains("server ping data: rdma-ping-2: CDE"));
    for _ in 0..20 {
        assert_eq!(world.command(client, RPING).0, 0);
    }
    assert_all_is_let_go(&mut world, [client, server]);
}

#[test]
fn rping_notices_changed_data() {
    let (mut world, client, _) = pair();
    world.tap::<()>(|packet, _| match packet.payload.starts_with(b"rdma-ping-1") {
        true => Treatment::Replace([packet.payload.split_last().unwrap().1, b"!"].concat()),
        false => Treatment::Pass,
    });
    assert_fails(&mut world, client, RPING, "the data came back changed");
}

#[test]
fn the_largest_message_fits_in_the_smallest_machine() {
    for (settings, mib) in
        [("mode=connected", 128), ("mode=datagram", 128), ("export.a=ram:4K", 137)]
    {
        let (mut world, mut config) = (World::default(), MachineConfig::default());
        // The image itself and the boot loader take some.
        config.memory_bytes = (mib - 7) << 20;
        let client = world.add(ON);
        world.add_machine(&format!("{ON} {settings}"), config);
        world.await_links();
        measure(&mut world, client, "ib_read_bw -s 8M -n 5");
    }
}

#[test]
fn one_test_runs_at_a_time_and_ctrl_c_ends_it() {
    let (mut world, [client, server, other]) = World::of([ON, ON, ON]);
    for (line, refusal) in [
        ("ib_write_lat -D 60 10.0.0.2", "turned us away"),
        ("rping -c -a 10.0.0.2", "the peer refused the connection"),
    ] {
        world[client].type_bytes(format!("{line}\r").as_bytes());
        world.run_for(100 * MOMENT);
        assert_fails(&mut world, other, line, refusal);
        assert_fails(&mut world, server, &line.replace(".2", ".3"), "another test is running");
        world[client].type_bytes(b"\x03");
        assert_all_is_let_go(&mut world, [client, server]);
        assert!(world[client].transcript().ends_with("bareib (exit 130)> "));
    }
    world[server].type_bytes(b"ib_read_lat -p 7000\r");
    world.run_for(MOMENT);
    world[server].type_bytes(b"\x03");
    measure(&mut world, other, "ib_send_lat -n 5");
}

#[test]
fn every_program_survives_loss() {
    let (mut world, client, server) = pair();
    world.ping(client, server, 56);
    world.pass_time = 10 * world.pass_time;
    let mut random = fastrand::Rng::with_seed(1);
    let lost = world.tap(move |_, note| match random.u8(..50) {
        0 => {
            note(());
            Treatment::Drop
        }
        _ => Treatment::Pass,
    });
    for test in PROGRAMS.into_iter().chain(["ib_write_bw -b", "ib_send_bw -b"]) {
        measure(&mut world, client, &format!("{test} -s 5000 -n 40"));
    }
    assert_eq!(world.command(client, "rping -c -a 10.0.0.2 -C 20 -S 9000 -V").0, 0);
    assert!(lost.try_iter().count() > 20);
}

#[test]
fn a_peer_that_vanishes_in_mid_test_is_given_up() {
    for line in
        ["ib_read_lat -D 600 10.0.0.2", "ib_send_lat -D 600 10.0.0.2", "rping -c -a 10.0.0.2"]
    {
        let (mut world, client, server) = pair();
        world[client].type_bytes(format!("{line}\r").as_bytes());
        world.run_until(SECOND, |world| world[client].count("rdma_rx_bytes") > 100);
        world.tap::<()>(|_, _| Treatment::Drop);
        await_text(&mut world, client, "(exit 1)> ", 31 * SECOND);
        world.run_until(130 * SECOND, |world| {
            world[server].count("rdma_bench_failures") + world[server].count("rdma_bench_tests")
                == 1
        });
        assert_eq!(world[server].count("rdma_bench_failures"), 1, "{line}");
        world.watch(|_| None::<()>);
        assert_all_is_let_go(&mut world, [client, server]);
        measure(&mut world, client, "ib_write_bw -n 5");
        assert_eq!(world.command(client, RPING).0, 0);
    }
}
