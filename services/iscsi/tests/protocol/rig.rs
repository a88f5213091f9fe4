//! A target and its peer, joined by a perfect wire. The target runs only when a node would.

use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;
use std::time::Duration;

use bareib_initiator::{Error, Initiator, Login, Net};
use bareib_iscsi::{Counters, Entropy, Machine, Portal, Server};
use bareib_platform::{Arena, BlockDevice, Instant, earliest};
use bareib_scsi::Scsi;
use bareib_sockets::{InterfaceAddress, Pool, Sockets};
use bareib_storage::{
    AllowList, Capacities, Config, Credentials, ExportName, Source, Storage, Transports, Usage,
};
use bareib_test_drive::Drive;
use bareib_test_link::Wire;

pub(crate) const CLIENTS: usize = 3;
const DISK_BLOCKS: u64 = 16384;
pub(crate) const CHAP: (&str, &str) = ("user", "open-sesame-1");
pub(crate) const MUTUAL_SECRET: &str = "open-sesame-2";
const TARGET: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

pub(crate) type Client = Initiator<Rig>;

pub(crate) struct Rig {
    pub(crate) now: Instant,
    pub(crate) storage: Storage,
    pub(crate) drive: Drive,
    pub(crate) entropy: Entropy,
    pub(crate) log: String,
    server: Server,
    scsi: Scsi,
    is_busy: bool,
    /// The target's, and then the peer's.
    ends: [(Sockets, Wire); 2],
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(256 << 10, 16)
    }

    /// The target's socket buffers have `ring_bytes`.
    pub(crate) fn with(ring_bytes: usize, shared_buffers: usize) -> Self {
        let mut config = Config::default();
        config.access.allow = AllowList::parse("10.0.0.0/24");
        for name in ["disk", "My_Ram", "locked", "mutual", "private", "nbd", "absent"] {
            let export = config.export(ExportName::parse(name).unwrap()).unwrap();
            export.source = Source::parse("ram:64K");
            let credentials = |text: String| Credentials::parse(&text);
            match name {
                "disk" => export.source = Source::parse("serial:S1"),
                "absent" => export.source = Source::parse("nvme1"),
                "private" => export.access.allow = AllowList::parse("10.0.1.2"),
                "nbd" => export.via = Some(Transports::NBD),
                "locked" => export.access.chap = credentials(format!("{}:{}", CHAP.0, CHAP.1)),
                "mutual" => {
                    export.access.chap = credentials(format!("other:{}", CHAP.1));
                    export.access.chap_mutual = credentials(format!("store:{MUTUAL_SECRET}"));
                }
                _ => {}
            }
        }
        let arena = &mut Arena::without_devices(vec![0; 32 << 20].leak());
        let mut ends = [(1, ring_bytes), (2, 256 << 10)].map(|(host, buffer_bytes)| {
            let mut config = bareib_sockets::Config::default();
            config.address = InterfaceAddress::new(Ipv4Addr::new(10, 0, 0, host), 24);
            config.bulk = Pool { connections: 12, buffer_bytes };
            (Sockets::new(arena, &config, host.into()).unwrap(), Wire::new(65520, 1000))
        });
        let capacities = Capacities::new(CLIENTS, shared_buffers, shared_buffers);
        let mut storage = Storage::new(arena, &config, capacities).unwrap();
        storage.set_node_name("store");
        let server: Result<_, Box<dyn std::error::Error>> =
            Server::new(&mut ends[0].0, &storage, Portal::default(), arena);
        Self {
            now: Instant::ZERO,
            drive: Drive::new(DISK_BLOCKS, 512),
            entropy: || Some(RandomState::new().hash_one(0)),
            log: String::new(),
            server: server.unwrap(),
            scsi: Scsi::new(arena, &storage).unwrap(),
            storage,
            is_busy: true,
            ends,
        }
    }

    pub(crate) fn dial(&mut self) -> Client {
        Client::dial(self, (), TARGET)
    }

    #[track_caller]
    pub(crate) fn log_in(&mut self, login: Login<'_>) -> Result<Client, Error> {
        self.dial().log_in(self, login)
    }

    /// A session with the drive, which offers `keys`.
    #[track_caller]
    pub(crate) fn open(&mut self, keys: &str) -> Client {
        self.log_in(Login { keys, ..Login::to("disk") }).unwrap()
    }

    pub(crate) fn counters(&self) -> &Counters {
        self.server.counters()
    }

    pub(crate) fn connections(&self) -> usize {
        self.server.connections()
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until(time, |rig| rig.now == end);
    }

    /// Lets a client send and receive until all is quiet.
    pub(crate) fn settle(&mut self, client: &mut Client) {
        let end = self.now + Duration::from_millis(1);
        self.run_until(Duration::from_millis(1), |rig| client.pump(rig).is_err() || rig.now == end);
    }

    /// Insists that nothing is in use once every client has gone.
    #[track_caller]
    pub(crate) fn assert_empty(&mut self) {
        self.drive.is_paused = false;
        self.run_for(Duration::from_millis(1));
        assert_eq!((self.connections(), self.storage.usage()), (0, Usage::default()));
    }

    /// Runs one pass of whoever has work, or else moves the clock on.
    fn round(&mut self, end: Instant) {
        let Self { now, storage, scsi, log, ends: [(own, sent), (peer, coming)], .. } = self;
        peer.transmit(*now, coming, 1 << 20);
        let due = earliest([own.poll_at(), self.server.poll_at(), self.drive.poll_at()]);
        if !self.is_busy && coming.packets.is_empty() && due.is_none_or(|due| due > *now) {
            *now = earliest([due, peer.poll_at(), Some(end)]).unwrap().max(*now);
            return;
        }
        coming.packets.drain(..).for_each(|mut packet| own.receive(*now, sent, &mut packet));
        let drives = std::slice::from_mut(&mut self.drive);
        storage.collect(*now, drives);
        scsi.poll(*now, storage);
        let machine =
            Machine { sockets: own, rdma: None, storage, scsi, entropy: self.entropy, log };
        self.is_busy = self.server.poll(*now, machine) | storage.dispatch(*now, drives);
        own.transmit(*now, sent, 1 << 20);
        sent.packets.drain(..).for_each(|mut packet| peer.receive(*now, coming, &mut packet));
    }
}

impl Net for Rig {
    type Host = ();

    fn now(&self) -> Instant {
        self.now
    }

    fn sockets(&mut self, (): ()) -> &mut Sockets {
        &mut self.ends[1].0
    }

    fn wake(&mut self, (): ()) {}

    fn run_until(&mut self, limit: Duration, mut is_done: impl FnMut(&mut Self) -> bool) {
        let end = self.now + limit;
        for _ in 0..1_000_000 {
            if is_done(self) {
                return;
            }
            assert!(self.now < end, "not done after {limit:?}:\n{}", self.log);
            self.round(end);
        }
        panic!("something spins:\n{}", self.log);
    }
}
