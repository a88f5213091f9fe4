//! Block I/O on an export.

use core::cell::OnceCell;
use core::task::Poll;

use bareib_platform::{DiskInfo, Extent, Lba};
use bareib_runtime::{Context, StartError};
use bareib_storage::{
    BUFFER_BYTES, CLIENT_DEPTH, Client, Completion, ExportId, IoError, Operation, Storage,
};

use super::executor::Source;
use super::requests::Requests;
use super::waking::WaitQueue;
use super::{Builder, Error, Handle};

struct Attached {
    handle: Handle,
    export: ExportId,
    /// There is one once the drive has started.
    client: OnceCell<(Client, DiskInfo)>,
    requests: Requests<Completion>,
    /// The tasks that wait for the drive to start, or for room.
    waiters: WaitQueue,
}

impl Attached {
    fn has_room(&self, storage: &Storage, client: &Client) -> bool {
        self.requests.has_room() && storage.buffer_room(client) > 0
    }
}

fn storage<'a>(context: &'a mut Context<'_>) -> &'a mut Storage {
    context.storage.as_mut().expect("the export was found there")
}

impl Source for Attached {
    fn collect(&self, context: &mut Context<'_>) {
        let storage = storage(context);
        if self.client.get().is_none()
            && let Some(info) = storage.export(self.export).disk().cloned()
            && let Ok(client) = storage.attach_local(self.export)
        {
            self.client.get_or_init(|| (client, info));
        }
        let Some((client, _)) = self.client.get() else { return };
        while let Some(completion) = storage.next_completion(client) {
            self.requests.complete(completion.tag, completion);
        }
        while let Some(Completion { buffer, .. }) = self.requests.next_orphan() {
            buffer.into_iter().for_each(|buffer| storage.return_buffer(client, buffer));
        }
        if self.has_room(storage, client) {
            self.waiters.wake_one();
        }
    }
}

impl Builder<'_, '_> {
    /// The export called `name`. The service must set [`USES_DISKS`](crate::Service::USES_DISKS).
    pub fn disk(&mut self, name: &str) -> Result<Disk, StartError> {
        let storage = self.setup.storage;
        let storage = storage.ok_or_else(|| StartError::other("a disk needs USES_DISKS"))?;
        let export = storage.find(name).ok_or_else(|| {
            StartError::other(format_args!("a service needs a disk: set export.{name}="))
        })?;
        let handle = self.handle();
        let requests = Requests::new(handle, self.setup.arena, CLIENT_DEPTH)?;
        let waiters = WaitQueue::new(handle, self.setup.arena)?;
        let attached = Attached { handle, export, client: OnceCell::new(), requests, waiters };
        self.add_source(attached).map(Disk)
    }
}

/// An export, which any number of tasks can use. Each call waits until its drive has started.
///
/// Offsets and lengths are in bytes, and must be whole blocks. Calls that are under way together
/// run in any order, and a write that is dropped may still happen.
#[derive(Clone, Copy)]
pub struct Disk(&'static Attached);

impl Disk {
    /// Its size, block size and model.
    pub async fn info(&self) -> &'static DiskInfo {
        &self.attached().await.1
    }

    /// Fills `out` from `offset` on.
    pub async fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        let extents = self.extents(offset, out.len()).await?;
        for (extent, chunk) in extents.zip(out.chunks_mut(BUFFER_BYTES)) {
            let bytes = chunk.len();
            self.run(Operation::Read(extent), bytes, &[], chunk).await?;
        }
        Ok(())
    }

    /// Writes `data` at `offset`. It then survives a power cut, unless the export is write-back.
    pub async fn write(&self, offset: u64, data: &[u8]) -> Result<(), Error> {
        let extents = self.extents(offset, data.len()).await?;
        for (extent, chunk) in extents.zip(data.chunks(BUFFER_BYTES)) {
            self.run(Operation::Write { extent, fua: false }, chunk.len(), chunk, &mut []).await?;
        }
        Ok(())
    }

    /// Makes every write that has ended survive a power cut.
    pub async fn flush(&self) -> Result<(), Error> {
        self.run(Operation::Flush, 0, &[], &mut []).await
    }

    async fn attached(&self) -> &'static (Client, DiskInfo) {
        let Attached { handle, client, waiters, .. } = self.0;
        let attempt = handle.until(|_, waker| {
            client.get().map(Poll::Ready).unwrap_or_else(|| {
                waiters.register(waker);
                Poll::Pending
            })
        });
        attempt.await
    }

    /// Checks a whole range, so that a bad one changes nothing, and cuts it into buffers.
    async fn extents(
        &self,
        offset: u64,
        bytes: usize,
    ) -> Result<impl Iterator<Item = Extent> + use<>, Error> {
        let info = self.info().await;
        let (block, bytes) = (info.block_bytes as u64, bytes as u64);
        if !offset.is_multiple_of(block) || !bytes.is_multiple_of(block) {
            return Err(Error::Misaligned);
        }
        let (start, step) = (offset / block, BUFFER_BYTES as u64 / block);
        let end = Some(start + bytes / block).filter(|&end| end <= info.blocks);
        let end = end.ok_or(IoError::OutOfRange)?;
        let extent = move |at| Extent { start: Lba(at), blocks: step.min(end - at) };
        Ok((start..end).step_by(step as usize).map(extent))
    }

    /// The buffer of `bytes` starts with `data`, and on success its start is copied to `out`.
    async fn run(
        &self,
        operation: Operation,
        bytes: usize,
        data: &[u8],
        out: &mut [u8],
    ) -> Result<(), Error> {
        let (Attached { handle, requests, waiters, .. }, (client, _)) =
            (self.0, self.attached().await);
        let submit = handle.until(|context, waker| {
            let (now, storage) = (context.now, storage(context));
            if requests.has_room()
                && let Some(mut buffer) = storage.take_buffer(client, bytes)
            {
                let request = requests.open();
                buffer[..data.len()].copy_from_slice(data);
                storage.submit(now, client, request.tag, operation, Some(buffer));
                return Poll::Ready(request);
            }
            waiters.register(waker);
            Poll::Pending
        });
        let Completion { buffer, result, .. } = submit.await.await;
        let buffer = buffer.expect("it was submitted with one");
        if result.is_ok() {
            out.copy_from_slice(&buffer[..out.len()]);
        }
        handle.with_context(|context| storage(context).return_buffer(client, buffer));
        Ok(result?)
    }
}
