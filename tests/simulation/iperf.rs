//! The iperf servers of a whole node.

use bareib_hosted::MachineConfig;
use bareib_simulation::World;
use bareib_sockets::BufferSize;

use crate::SECOND;

#[test]
fn one_address_with_all_of_iperf2s_sessions_keeps_no_other_out() {
    let mut world = World::default();
    // Appliances of this size have more connections than the server has sessions.
    let [greedy, server] = [(); 2].map(|()| {
        let mut config = MachineConfig::default();
        config.memory_bytes = 256 << 20;
        world.add_machine("export.a=ram:4K allow=10.0.0.0/24", config)
    });
    let other = world.add("");
    world.await_links();
    let (now, peer) = (world.now(), (world[server].address, 5001).into());
    let idle = [(); 70].map(|()| world[greedy].sockets().connect(now, peer, BufferSize::Bulk));
    world.run_for(SECOND);
    for connection in &idle {
        assert_eq!(
            world[greedy].sockets().send_slice(connection.as_ref().unwrap(), &[0; 4]),
            Ok(4)
        );
    }
    let start = world.now();
    world.pass_time = crate::MOMENT;
    let (status, output) = world.command(other, "iperf -c 10.0.0.2 -t 1 -P 2");
    assert!(status == 0 && world.now() - start < 3 * SECOND, "{output}");
    world.run_for(SECOND);
    let log = world[server].transcript();
    let is_served = |line: &&str| line.contains("iperf: 10.0.0.3:") && line.contains("received");
    assert_eq!(log.lines().filter(is_served).count(), 2, "{log}");
}
