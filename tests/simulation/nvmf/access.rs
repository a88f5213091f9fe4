//! Who gets in.

use bareib_simulation::iscsi::{self, Login};
use bareib_simulation::nvme::{Command, Error, Terms, Transport};

use super::{BOTH, Site, TCP, listed};
use crate::SECOND;

const KEY: &str = "DHHC-1:00:J0qR2WNHWlQcsHLbbnAJ90qQOCgwxh9SLRo7BIMIUsGJ8cUH:";
const EXPORTS: &str = "export.far=ram:4K export.far.allow=10.0.0.3 \
    export.named=ram:4K export.named.hosts=nqn.2026-12.local.bareib:other \
    export.chap=ram:4K export.chap.chap=user:the-users-secret \
    export.tcp=ram:4K export.tcp.via=nvme-tcp";

fn authentication(kind: u8, bytes: usize) -> Command {
    Command::fabrics(kind).with(41, &[1, 1, 0xe9]).with_dword(11, bytes as u32)
}

#[test]
fn discovery_and_connect_agree_on_what_a_host_may_use() {
    let mut site = Site::new(EXPORTS);
    for (transport, open) in [(Transport::Rdma, &["data"][..]), (TCP, &["data", "tcp"])] {
        let mut discovery = site.discover(0, transport);
        let expected = open.iter().map(|name| format!("{name} 10.0.0.1:4420"));
        assert_eq!(listed(&mut site.world, &mut discovery), Vec::from_iter(expected));
        discovery.close(&mut site.world);
        for name in ["data", "far", "named", "chap", "tcp", "none"] {
            let outcome =
                site.connect(0, site.terms(transport, name)).map(|it| it.close(&mut site.world));
            let status = if name == "named" { 0x184 } else { 0x182 };
            assert_eq!(
                outcome,
                if open.contains(&name) { Ok(()) } else { Err(Error::Refused(status)) },
                "{name}"
            );
            site.assert_holds(0);
        }
    }
    assert_eq!(site.count("nvmf_connects_refused"), 9);
    let host = "nqn.2026-12.local.bareib:other".into();
    site.connect(0, Terms { host, ..site.terms(TCP, "named") }).unwrap();
}

#[test]
fn hosts_binds_iscsi_too() {
    let mut site = Site::new("hosts=nqn.2026-12.local.bareib:host");
    let (world, address) = (&mut site.world, std::net::Ipv4Addr::new(10, 0, 0, 1));
    let outcome =
        iscsi::Initiator::dial(world, site.hosts[0], address).log_in(world, Login::to("data"));
    assert!(matches!(outcome, Err(iscsi::Error::Refused(0x0202))));
    site.open(TCP);
}

#[test]
fn the_discovery_port_leads_to_no_export() {
    let mut site = Site::new("");
    let mut terms = site.terms(TCP, "data");
    terms.target.set_port(8009);
    assert_eq!(site.connect(0, terms).err(), Some(Error::Refused(0x182)));
    site.assert_logged("port 8009 is for discovery alone");
}

#[test]
fn a_host_cannot_add_a_queue_to_anothers_controller() {
    let mut site = Site::new("");
    let owner = site.connect(1, Terms { queues: 0, ..site.terms(TCP, "data") }).unwrap();
    let terms = Terms { host: "nqn.2026-12.local.bareib:other".into(), ..owner.terms.clone() };
    assert_eq!(site.dial(TCP, 1).run(&mut site.world, terms.connect(1, owner.id)).status, 0x182);
}

#[test]
fn nothing_is_done_for_a_host_without_the_key_and_it_holds_no_place() {
    for transport in BOTH {
        let mut site = Site::new(&format!("dhchap={KEY}"));
        let connect = site.terms(transport, "data").connect(0, 0xffff);
        let [mut guesser, mut idler] = [(); 2].map(|()| site.dial(transport, 0));
        for queue in [&mut guesser, &mut idler] {
            assert_ne!(queue.run(&mut site.world, connect.clone()).result & 1 << 17, 0);
            assert_eq!(queue.run(&mut site.world, Command::identify(1, 0)).status, 0x191);
        }
        let mut negotiate = vec![0, 0, 0, 0, 7, 0, 0, 1, 1, 0, 1, 2, 1];
        negotiate.resize(72, 0);
        negotiate[43] = 1;
        let mut reply = vec![1, 2, 0, 0, 7, 0, 32, 0, 0, 0, 0, 1];
        reply.resize(16 + 64 + 256, 5);
        let answers = [negotiate, reply].map(|message| {
            guesser.run(&mut site.world, authentication(5, message.len()).sending(&message)).good();
            guesser.run(&mut site.world, authentication(6, 4096).fetching(4096)).good()
        });
        // A challenge with SHA-256 and ffdhe2048, and then a failure.
        assert_eq!((&answers[0][..2], &answers[0][8..12]), (&[1, 1][..], &[1, 1, 0, 1][..]));
        assert_eq!(answers[1][..2], [0, 0xf1]);
        assert_eq!(
            [site.count("nvmf_authentication_failures"), site.count("storage_clients")],
            [1, 0]
        );
        site.world.run_for(31 * SECOND);
        site.assert_holds(0);
        site.assert_logged("dropped: it was too slow to prove itself");
        let (_, status) = site.world.command(site.store, "status");
        assert!(!(status + &site.world[site.store].transcript()).contains(&KEY[10..30]));
    }
}
