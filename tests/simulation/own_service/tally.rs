//! A service that uses only what an application can. It adds up the bytes that its clients send,
//! and keeps the sum on an export.

use std::task::Poll;
use std::time::Duration;

use bareib_platform::{Extent, Instant, Lba};
use bareib_runtime::{
    Arguments, Command, Context, Key, Metrics, Needs, Next, Service, Setup, StartError, exit,
};
use bareib_sockets::{BufferSize, ConnectionTable, Turn};
use bareib_storage::{Client, ExportId, Operation, Storage};

pub(super) const PORT: u16 = 4000;
pub(super) const CLIENTS: usize = 200;
/// How long after a change the sum is saved.
pub(super) const SAVE_DELAY: Duration = Duration::from_secs(2);

const FIRST_BLOCK: Extent = Extent { start: Lba(0), blocks: 1 };

pub(super) struct Tally {
    clients: ConnectionTable<()>,
    export: ExportId,
    disk: Option<Client>,
    /// Known once it has been read from the disk.
    sum: Option<u64>,
    save_at: Option<Instant>,
    is_syncing: bool,
    saves: u64,
    polls: u64,
}

impl Service for Tally {
    /// The export's name.
    type Settings = String;

    const KEYS: &'static [Key<String>] = &[Key {
        name: "tally.export",
        expected: "a name in lower case",
        set: |name, value| {
            value.bytes().all(|it| it.is_ascii_lowercase()).then(|| *name = value.into())
        },
    }];
    const COMMANDS: &'static [Command] = &[Command::new("sync", "", "save the sum now")];
    const USES_DISKS: bool = true;

    fn needs(_: &String, needs: &mut Needs) {
        needs.connections(BufferSize::Small, CLIENTS);
    }

    fn start(name: &String, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let export = setup.storage.and_then(|storage| storage.find(name));
        Ok(Self {
            export: export.ok_or_else(|| StartError::other("tally.export= names no export"))?,
            clients: setup.listen(PORT, BufferSize::Small, CLIENTS)?,
            disk: None,
            sum: None,
            save_at: None,
            is_syncing: false,
            saves: 0,
            polls: 0,
        })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.polls += 1;
        let now = context.now;
        if self.poll_disk(now, context.storage.as_mut().unwrap()) {
            context.log(format_args!("tally: saved"));
            if std::mem::take(&mut self.is_syncing) {
                context.console.finish(exit::SUCCESS);
            }
        }
        let Some(sum) = &mut self.sum else { return Next::Idle };
        let next = self.clients.serve(now, context.sockets, |sockets, client| {
            let mut byte = [0];
            if sockets.receive_slice(&client.connection, &mut byte)? == 0 {
                return Ok(Turn::Wait);
            }
            *sum += u64::from(byte[0]);
            self.save_at.get_or_insert(now + SAVE_DELAY);
            sockets.send_slice(&client.connection, &byte)?;
            Ok(Turn::Again)
        });
        next.min(self.save_at.into())
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.counter("tally_sum", "What the bytes add up to.", self.sum.unwrap_or(0));
        out.counter("tally_saves", "Times that the sum was saved.", self.saves);
        out.counter("tally_polls", "Times that the service was polled.", self.polls);
        out.gauge("tally_clients", "Clients that are connected.", self.clients.clients());
    }

    fn command(&mut self, _: &str, _: Arguments<'_>, context: &mut Context<'_>) -> Poll<u8> {
        (self.save_at, self.is_syncing) = (Some(context.now), true);
        Poll::Pending
    }
}

impl Tally {
    /// Returns whether a save has ended.
    fn poll_disk(&mut self, now: Instant, storage: &mut Storage) -> bool {
        let Some(disk) = &self.disk else {
            self.disk = storage.attach_local(self.export).ok().inspect(|disk| {
                let buffer = storage.take_buffer(disk, 4096);
                storage.submit(now, disk, 0, Operation::Read(FIRST_BLOCK), buffer);
            });
            return false;
        };
        if let Some(sum) = self.sum
            && self.save_at.take_if(|at| *at <= now).is_some()
        {
            let mut buffer = storage.take_buffer(disk, 4096).unwrap();
            buffer[..8].copy_from_slice(&sum.to_le_bytes());
            let write = Operation::Write { extent: FIRST_BLOCK, fua: true };
            storage.submit(now, disk, 0, write, Some(buffer));
        }
        let Some(completion) = storage.next_completion(disk) else { return false };
        let (buffer, was_write) = (completion.buffer.unwrap(), self.sum.is_some());
        completion.result.unwrap();
        self.sum.get_or_insert(u64::from_le_bytes(*buffer.first_chunk().unwrap()));
        storage.return_buffer(disk, buffer);
        self.saves += u64::from(was_write);
        was_write
    }
}
