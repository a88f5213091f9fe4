//! Who gets in over SSH, and what a connection can hold up. Stock OpenSSH is in `tests/appliance`.

use bareib_simulation::ssh::{Client, KEY, SETTINGS};

use super::{Site, drive};
use crate::SECOND;

impl Site {
    fn with_ssh(settings: &str) -> Self {
        Self::on(drive(64), &format!("{SETTINGS} {settings}"))
    }

    fn ssh(&mut self) -> Option<Client> {
        Client::connect(&mut self.world, self.host, self.store)
    }
}

#[test]
fn commands_give_their_status_and_a_change_is_logged_with_its_key() {
    let mut site = Site::with_ssh("");
    let mut client = site.ssh().unwrap();
    for (command, status) in [
        ("pool init p", 0),
        ("volume create p/a 1T", 1),
        ("volume", 2),
        ("volume create p/a 1M", 0),
    ] {
        assert_eq!(client.run(&mut site.world, command).unwrap().0, status, "{command}");
    }
    let log = client.run(&mut site.world, "log -n 1").unwrap().1;
    assert!(
        log.contains("created in p with 1 MiB, by admin at 10.0.0.2 (SHA256:")
            && log.ends_with(" test)\n"),
        "{log}"
    );
    assert!(!client.run(&mut site.world, "settings").unwrap().1.contains("0202"));
}

#[test]
fn nobody_gets_in_without_the_private_half_of_a_listed_key() {
    let mut site = Site::with_ssh("");
    let other = [9; 32];
    for (user, keys) in [("admin", [other; 2]), ("admin", [KEY, other]), ("root", [KEY; 2])] {
        let mut client = Client::dial(&mut site.world, site.host, site.store);
        client.exchange_keys(&mut site.world).unwrap();
        assert_ne!(client.log_in(&mut site.world, user, keys), Some(true));
        assert_eq!(client.run(&mut site.world, "pool init p"), None);
        client.abort(&mut site.world);
    }
    site.world.run_for(SECOND);
    let store = &site.world[site.store];
    assert_eq!(
        (store.count("ssh_logins"), store.count("ssh_refused") + store.count("ssh_dropped")),
        (0, 3)
    );
    assert_eq!(site.list("pool list")[0]["up"], false);
}

#[test]
fn it_is_off_without_a_key_and_obeys_its_own_list_before_the_nodes() {
    assert!(Site::on(drive(16), "").ssh().is_none());
    assert!(Site::with_ssh("ssh.allow=10.0.0.99").ssh().is_none());
    for (settings, is_admitted) in [("", false), ("ssh.allow=10.0.0.2", true)] {
        let mut site = Site::with_ssh(settings);
        site.settings = site.settings.replace("10.0.0.0/24", "10.0.0.99");
        site.cut_power();
        assert_eq!(site.ssh().is_some(), is_admitted);
    }
}

#[test]
fn clients_that_never_log_in_give_their_places_up() {
    let mut site = Site::with_ssh("");
    let _silent: Vec<_> =
        (0..8).map(|_| Client::dial(&mut site.world, site.host, site.store)).collect();
    site.world.run_for(61 * SECOND);
    assert_eq!(site.world[site.store].count("ssh_dropped"), 8);
    assert!(site.ssh().is_some());
}

#[test]
fn a_long_command_holds_up_no_listing_and_ends_with_its_connection() {
    let mut site = Site::with_ssh("");
    let (mut first, mut second) = (site.ssh().unwrap(), site.ssh().unwrap());
    first.start(&mut site.world, "ping -c 1000 10.0.0.2").unwrap();
    first.receive(&mut site.world).unwrap();
    assert_eq!(second.run(&mut site.world, "drives").unwrap().0, 0);
    first.abort(&mut site.world);
    assert_eq!(second.run(&mut site.world, "pool init p").unwrap().0, 0);
}
