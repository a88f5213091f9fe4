//! RDMA.

use std::net::SocketAddr;

use bareib_app::tasks::Error;
use bareib_rdma::{Access, PRIVATE_DATA_BYTES, PoolConfig, RemoteAddress, RemoteKey, RemoteMemory};
use bareib_simulation::World;
use embassy_futures::join::join;

use crate::{SECOND, add, run};

/// Serves one client at a time. It opens a region to it, and when told sends back what that holds.
fn board(world: &mut World, settings: &str) -> SocketAddr {
    let server = add(world, settings, |tasks| {
        let mut config = PoolConfig::new(1, 1, 1);
        (config.listen, config.access) = (Some(4000), Access::all());
        let (pool, handle) = (tasks.rdma(config, 64).unwrap(), tasks.handle());
        let (mut rdma, arena) = tasks.setup.rdma();
        let region = rdma.region(arena, 4096).unwrap();
        let serve = async move {
            loop {
                let client = pool.accept(&[2; PRIVATE_DATA_BYTES]).await;
                assert_eq!(client.private_data(), &[1; PRIVATE_DATA_BYTES]);
                let RemoteMemory { address, key } =
                    client.open_region(region, 5, Access::all()).await.unwrap();
                let offer = (u128::from(address.0) << 64) | u128::from(key.0);
                client.send(&offer.to_le_bytes()).await.unwrap();
                assert_eq!(client.receive(&mut [0; 8]).await, Ok(4));
                client.close_region(region).await.unwrap();
                let text = handle.with_context(|it| it.rdma().region_mut(region).unwrap().to_vec());
                client.send(&text[..5]).await.unwrap();
                assert!(client.receive(&mut []).await.is_err());
            }
        };
        tasks.spawn("board", serve).unwrap();
    });
    (world[server].address, 4000).into()
}

#[test]
fn messages_reads_and_writes_work_on_one_connection_after_another() {
    let mut world = World::default();
    let peer = board(&mut world, "");
    run(&mut world, "", move |tasks| {
        let (pool, handle) = (tasks.rdma(PoolConfig::new(1, 1, 2), 64).unwrap(), tasks.handle());
        async move {
            for round in 0..3 {
                let server = pool.connect(peer, &[1; PRIVATE_DATA_BYTES]).await.unwrap();
                assert_eq!(server.private_data(), &[2; PRIVATE_DATA_BYTES]);
                let (mut offer, mut text) = ([0; 16], [0; 5]);
                server.receive(&mut offer).await.unwrap();
                let offer = u128::from_le_bytes(offer);
                let (address, key) = (RemoteAddress((offer >> 64) as u64), RemoteKey(offer as u32));
                let remote = RemoteMemory { address, key };

                // The one send buffer comes back from work that has been given up.
                assert!(embassy_futures::poll_once(server.read(remote, &mut text)).is_pending());
                server.write(remote, &[9; 5]).await.unwrap();

                // So it does if the work is given up after it has finished, while a send waits.
                let mut late = Box::pin(server.read(remote, &mut text));
                assert!(embassy_futures::poll_once(&mut late).is_pending());
                let give_up = async move {
                    handle.sleep(SECOND).await;
                    drop(late);
                };
                join(server.write(remote, &[round; 5]), give_up).await.0.unwrap();
                server.read(remote, &mut text).await.unwrap();
                assert_eq!(std::mem::replace(&mut text, [9; 5]), [round; 5]);
                assert_eq!(server.send(&[0; 65]).await, Err(Error::TooLarge));
                server.send(b"done").await.unwrap();
                assert_eq!((server.receive(&mut text).await, text), (Ok(5), [round; 5]));
                if round == 1 {
                    assert!(matches!(server.read(remote, &mut text).await, Err(Error::Work(_))));
                }
                drop(server);
                handle.sleep(4 * SECOND).await;
            }
        }
    });
}

#[test]
fn allow_or_an_export_closes_a_pool_to_outsiders() {
    let export = "export.data=serial:DATA";
    let own_list = format!("{export} export.data.allow=10.0.0.0/24");
    for settings in ["allow=10.9.9.9/32", export, &own_list] {
        let mut world = World::default();
        let peer = board(&mut world, settings);
        run(&mut world, "", move |tasks| {
            let pool = tasks.rdma(PoolConfig::new(1, 1, 1), 64).unwrap();
            async move {
                let refusal = pool.connect(peer, &[1; PRIVATE_DATA_BYTES]).await.err();
                assert!(matches!(refusal, Some(Error::Closed(_))), "{refusal:?}");
            }
        });
    }
}
