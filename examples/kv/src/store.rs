//! The data. Each key has a block of the disk, which a drive writes whole or not at all. Reads are
//! served from a copy in memory, which changes only once the drive has the change.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use bareib_app::StartError;
use bareib_app::tasks::{Builder, Disk, Error, Mutex};

/// A record is this, the lengths of its key and its value, and then those two.
const MAGIC: &[u8] = b"KV01";
const HEADER_BYTES: usize = MAGIC.len() + 4;
/// The smallest block.
pub const RECORD_BYTES: usize = 512;
const LOAD_BLOCKS: u64 = 32;

/// What a client is told when a change fails.
pub type Refusal = &'static str;

struct Entry {
    block: u64,
    value: Vec<u8>,
}

pub struct Store {
    disk: Disk,
    entries: RefCell<BTreeMap<Vec<u8>, Entry>>,
    /// Whoever loads or changes the store holds this.
    free_blocks: &'static Mutex<Vec<u64>>,
    is_loaded: Cell<bool>,
    pub writes: Cell<u64>,
}

impl Store {
    /// Its task loads the first `blocks` of the export `kv`. Call it before spawning any other.
    pub fn start(tasks: &mut Builder<'_, '_>, blocks: u64) -> Result<&'static Self, StartError> {
        let store = Self {
            disk: tasks.disk("kv")?,
            entries: RefCell::default(),
            free_blocks: tasks.mutex(Vec::new())?,
            is_loaded: Cell::new(false),
            writes: Cell::new(0),
        };
        let store = tasks.share(store)?;
        tasks.spawn("kv load", async move {
            match store.load(blocks).await {
                Ok(()) => log::info!("loaded {} keys", store.len()),
                Err(error) => log::error!("cannot load: {error}"),
            }
        })?;
        Ok(store)
    }

    async fn load(&self, blocks: u64) -> Result<(), Error> {
        let mut free_blocks = self.free_blocks.lock().await;
        let info = self.disk.info().await;
        let end = blocks.min(info.blocks);
        for first in (0..end).step_by(LOAD_BLOCKS as usize) {
            let mut data = vec![0; LOAD_BLOCKS.min(end - first) as usize * info.block_bytes];
            self.disk.read(first * info.block_bytes as u64, &mut data).await?;
            for (block, record) in (first..).zip(data.chunks(info.block_bytes)) {
                match decode(&record[..RECORD_BYTES]) {
                    Some((key, value)) => self.remember(key, block, value.into()),
                    None => free_blocks.push(block),
                }
            }
        }
        // The lowest are used first, so that a store that has never been full can be made smaller.
        free_blocks.reverse();
        self.is_loaded.set(true);
        Ok(())
    }

    /// Waits until loading is over, and returns whether the data can be used.
    pub async fn is_loaded(&self) -> bool {
        if !self.is_loaded.get() {
            self.free_blocks.lock().await;
        }
        self.is_loaded.get()
    }

    pub fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.entries.borrow().get(key).map(|entry| entry.value.clone())
    }

    /// Gives `key` the value that `change` makes of its present one.
    pub async fn set(
        &self,
        key: &[u8],
        change: impl FnOnce(Option<Vec<u8>>) -> Result<Vec<u8>, Refusal>,
    ) -> Result<(), Refusal> {
        let mut free_blocks = self.free_blocks.lock().await;
        let value = change(self.get(key))?;
        if HEADER_BYTES + key.len() + value.len() > RECORD_BYTES {
            return Err("a key and its value can have 504 bytes together");
        }
        let block = self.block_of(key).or_else(|| free_blocks.pop()).ok_or("the store is full")?;
        let lengths = [key.len(), value.len()].map(|bytes| (bytes as u16).to_le_bytes());
        self.write(block, [MAGIC, lengths.as_flattened(), key, &value].concat()).await?;
        self.remember(key, block, value);
        Ok(())
    }

    /// Returns whether the key was there.
    pub async fn remove(&self, key: &[u8]) -> Result<bool, Refusal> {
        let mut free_blocks = self.free_blocks.lock().await;
        let Some(block) = self.block_of(key) else { return Ok(false) };
        self.write(block, Vec::new()).await?;
        self.entries.borrow_mut().remove(key);
        free_blocks.push(block);
        Ok(true)
    }

    fn block_of(&self, key: &[u8]) -> Option<u64> {
        self.entries.borrow().get(key).map(|entry| entry.block)
    }

    fn remember(&self, key: &[u8], block: u64, value: Vec<u8>) {
        self.entries.borrow_mut().insert(key.into(), Entry { block, value });
    }

    /// After a failure nobody knows what the block holds, so the store stops until it is reloaded.
    async fn write(&self, block: u64, mut record: Vec<u8>) -> Result<(), Refusal> {
        let block_bytes = self.disk.info().await.block_bytes;
        record.resize(block_bytes, 0);
        let write = async {
            self.disk.write(block * block_bytes as u64, &record).await?;
            self.disk.flush().await
        };
        if self.is_loaded.get() {
            match write.await {
                Ok(()) => self.writes.update(|writes| writes + 1),
                Err(error) => {
                    log::error!("cannot write: {error}");
                    self.is_loaded.set(false);
                }
            }
        }
        self.is_loaded.get().then_some(()).ok_or(DISK_FAILED)
    }
}

pub const DISK_FAILED: Refusal = "the disk has failed";

fn decode(record: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key_bytes, rest) = record.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (value_bytes, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_bytes).into())?;
    Some((key, rest.get(..u16::from_le_bytes(*value_bytes).into())?))
}
