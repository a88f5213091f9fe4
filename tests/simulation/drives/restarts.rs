//! An initiator that logs in again as open-iscsi does, after a broken connection or a restart.

use bareib_simulation::World;
use bareib_simulation::iscsi::{self, Login};

use super::Site;

type Client = iscsi::Initiator<World>;

fn log_in(site: &mut Site, expected_status: u32) -> Client {
    let world = &mut site.world;
    let dialled = Client::dial(world, site.client, world[site.server].address);
    dialled.log_in(world, Login { expected_status, ..Login::to("r") }).unwrap()
}

#[test]
fn a_ram_disk_gives_errors_after_a_restart_and_its_data_after_a_broken_connection() {
    let mut site = Site::new("export.r=ram:1M", Vec::new(), 1);
    let mut client = log_in(&mut site, 0);
    client.write(&mut site.world, 0, &[7; 512]).good();
    client.abort(&mut site.world);
    let mut client = log_in(&mut site, 6);
    assert_eq!(client.read(&mut site.world, 0, 512).good(), [7; 512]);

    client.abort(&mut site.world);
    site.world.reboot(site.server, &site.settings);
    site.world.await_links();
    let mut client = log_in(&mut site, 12);
    assert_eq!(client.read(&mut site.world, 0, 512).sense, Some([4, 0x3e, 1]));
    site.assert_logged("export r: a session is from before the restart: its data is gone");

    client.abort(&mut site.world);
    assert_eq!(log_in(&mut site, 0).read(&mut site.world, 0, 512).good(), [0; 512]);
}
