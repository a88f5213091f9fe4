//! Sessions and reservations, as several tests set them up.

use bareib_platform::Instant;
use bareib_scsi::{InitiatorPort, Transfer};
use bareib_storage::{IoError, Operation, Transports};
use bareib_test_drive::extent;

use super::Rig;
use super::commands::*;

pub const REGISTER: u8 = 0;
pub const RESERVE: u8 = 1;

/// The parameter list of PERSISTENT RESERVE OUT.
pub fn list(key: u64, new_key: u64, flags: u8) -> Vec<u8> {
    hex(&format!("{key:016x} {new_key:016x} 00000000 {flags:02x} 000000"))
}

impl Rig {
    /// Opens a session for `host` as the fourth initiator, and clears its unit attention.
    pub fn log_in(&mut self, host: &str, isid: u8, is_resumed: bool) {
        self.open_as(3, InitiatorPort::iscsi(host, [0, 0, 0, 0, 0, isid]).unwrap()).unwrap();
        if is_resumed {
            self.scsi.resume(Instant::ZERO, &mut self.storage, &self.initiators[3].nexus);
        }
        assert_eq!(self.run(3, command("03 00 0000 12", Transfer::In(18)), &[]).data[12], 0x29);
    }

    pub fn log_out(&mut self) {
        self.scsi.log_out(&self.initiators[3].nexus);
        self.initiators.remove(3).close(&mut self.scsi, &mut self.storage);
    }

    pub fn read_and_write(&mut self) -> [u32; 2] {
        [self.run(3, read(64, 1), &[]).result(), self.run(3, write(0, 1, 0), &[1; BLOCK]).result()]
    }

    /// Ports 0 and 1 are registered, with keys 10 and 11, and the first has reserved.
    pub fn reserved(kind: u8) -> Self {
        let mut rig = Self::usual();
        assert_eq!([0, 1].map(|who| rig.out(who, REGISTER, 0, 0, 10 + who as u64)), [GOOD; 2]);
        assert_eq!(rig.out(0, RESERVE, kind, 10, 0), GOOD);
        rig
    }

    pub fn out(&mut self, who: usize, action: u8, kind: u8, key: u64, new_key: u64) -> u32 {
        let cdb = format!("5f {action:02x} {kind:02x} 0000 00000018");
        self.put(who, &cdb, &list(key, new_key, 0)).result()
    }

    pub fn status(&mut self, who: usize, action: u8) -> Vec<u8> {
        let cdb = format!("5e {action:02x} 0000000000 1000");
        self.run(who, command(&cdb, Transfer::In(4096)), &[]).data
    }

    /// The holder's key and the type.
    pub fn reservation(&mut self) -> Option<(u8, u8)> {
        let data = self.status(2, 1);
        data.get(21).map(|&kind| (data[15], kind))
    }

    pub fn access(&mut self, who: usize) -> [bool; 2] {
        ["28", "2a"].map(|cdb| match self.result(who, cdb) {
            GOOD => true,
            CONFLICT => false,
            other => panic!("{other:#x}"),
        })
    }

    /// What a client over NBD may do: read, and write.
    pub fn over_nbd(&mut self) -> [Result<(), IoError>; 2] {
        let id = self.storage.exports()[0].id();
        let client = self.storage.attach(id, Transports::NBD, [10, 0, 0, 9].into()).unwrap();
        let write = Operation::Write { extent: extent(0, 1), fua: false };
        let verdicts =
            [Operation::Read(extent(0, 1)), write].map(|it| self.storage.check(&client, it));
        self.storage.detach(client);
        verdicts
    }

    /// The fourth initiator comes through the twin.
    pub fn open_twin(&mut self) {
        self.open_on(1, 3, InitiatorPort::iscsi("iqn.reader", [0; 6]).unwrap()).unwrap();
        assert_eq!(self.result(3, "00"), POWER_ON);
    }
}
