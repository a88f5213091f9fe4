//! Who gets in, and how clients share buffers and drives.

use std::iter;

use bareib_storage::{
    AllowList, BUFFER_BYTES, Credentials, ExportName, Operation, Refusal, Transports, Usage,
};

use crate::rig::{BLOCKS, CLIENTS, PEER, Rig, config, drive, extent, write};

#[test]
fn clients_that_hoard_buffers_leave_some_for_every_other() {
    let mut rig = Rig::new(&config(&["ram:64K"]), []);
    let mut hoards = Vec::new();
    for host in 0..CLIENTS as u8 {
        let export = rig.storage.exports()[0].id();
        let client = rig.storage.attach(export, Transports::NBD, [10, 0, 0, host].into()).unwrap();
        let promised = rig.storage.buffer_room(&client);
        let hoard: Vec<_> =
            iter::from_fn(|| rig.storage.take_buffer(&client, BUFFER_BYTES)).collect();
        assert_eq!(hoard.len(), promised);
        hoards.push((client, hoard));
    }
    assert_eq!(hoards.iter().map(|it| it.1.len()).collect::<Vec<_>>(), [18, 10, 6, 4, 3, 3, 2, 2]);
    assert_eq!(rig.attach(0), Err(Refusal::TooManyClients));
    for (client, hoard) in hoards {
        hoard.into_iter().for_each(|buffer| rig.storage.return_buffer(&client, buffer));
        rig.storage.detach(client);
    }
    assert_eq!(rig.storage.usage(), Usage::default());
}

#[test]
fn one_address_has_one_share_over_all_transports() {
    let mut rig = Rig::new(&config(&["ram:64K"]), []);
    let export = rig.storage.exports()[0].id();
    let _first: Vec<_> = (0..5).map(|_| rig.attach(0).unwrap()).collect();
    let last = rig.storage.attach(export, Transports::NBD, PEER).unwrap();
    assert_eq!(rig.attach(0), Err(Refusal::ShareUsed));
    assert!(rig.storage.attach(export, Transports::NBD, [10, 0, 0, 3].into()).is_ok());
    rig.storage.detach(last);
    assert!(rig.attach(0).is_ok());
}

#[test]
fn a_long_operation_holds_nobody_up() {
    let mut drive = drive("S");
    drive.disks[0].max_deallocate_blocks = 1;
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive]);
    let (slow, quick) = (rig.attach(0).unwrap(), rig.attach(0).unwrap());
    rig.submit(&slow, Operation::Deallocate(extent(0, BLOCKS)), &[]);
    rig.run(&quick, Operation::Flush, &[]).unwrap();
    let seen = &rig.drives[0].seen;
    assert_eq!(
        (seen[1], seen.len()),
        (bareib_platform::BlockOperation::Flush, BLOCKS as usize + 1)
    );
}

#[test]
fn a_departed_client_s_buffers_wait_for_the_drive_and_its_queue_is_dropped() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.drives[0].is_paused = true;
    (0..18).for_each(|start| rig.submit(&client, write(start, 1), &[]));
    rig.settle();
    rig.storage.detach(client);
    rig.settle();
    assert_eq!((rig.storage.usage().clients, rig.storage.usage().buffers), (1, 16));
    rig.drives[0].is_paused = false;
    rig.settle();
    assert_eq!((rig.storage.usage(), rig.drives[0].seen.len()), (Usage::default(), 16));
}

#[test]
fn an_export_s_own_rules_replace_the_common_ones() {
    let mut config = config(&["ram:4K"; 4]);
    let name = |text| ExportName::parse(text).unwrap();
    config.export(name("B")).unwrap().access.allow = AllowList::parse("10.0.0.3, fd00::/8");
    for letter in ["c", "d"] {
        config.export(name(letter)).unwrap().access.chap = Credentials::parse("user:hunter2");
    }
    config.export(name("d")).unwrap().via = Transports::parse("NBD");
    assert!(!format!("{config:?}").contains("hunter2"));
    let mut rig = Rig::new(&config, []);
    let verdicts = |transport, peer| -> Vec<_> {
        rig.storage.exports().iter().map(|export| export.admits(transport, peer).err()).collect()
    };
    let (address, transport) = (Some(Refusal::Address), Some(Refusal::Transport));
    assert_eq!(verdicts(Transports::NBD, PEER), [None, address, transport, None]);
    assert_eq!(verdicts(Transports::ISCSI, PEER), [None, address, None, transport]);
    assert_eq!(
        verdicts(Transports::NBD, "fd00::7".parse().unwrap()),
        [address, None, address, address]
    );
    for outsider in ["10.0.1.2", "::ffff:10.0.0.2", "fe80::2"] {
        assert!(!rig.storage.greet(Transports::all(), outsider.parse().unwrap()));
    }
    assert_eq!(rig.attach(1), Err(Refusal::Address));
    assert_eq!(rig.storage.counters().storage_clients_denied, 4);
}
