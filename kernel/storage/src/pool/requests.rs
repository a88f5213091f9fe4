//! The changes that can be asked for. Each is checked whole before anything is touched.
//!
//! Each gives `Ok(true)` if it has begun, and [`Storage::finish_change`] then has its outcome. It
//! gives `Ok(false)` if things are as asked already.

use gpt_disk_types::Guid;

use super::change::Stage;
use super::preparation::{Preparation, Work};
use super::records::{PARTITIONS, Record};
use super::table::{self, BACKUP, PRIMARY};
use super::{COPY_STARTS, Change, ChangeError, PoolFault, VOLUME_UNIT_BYTES, volume_area};
use crate::config::check_rules;
use crate::{Cache, Export, ExportId, ExportName, Storage, VolumeSettings};

type Outcome = Result<bool, ChangeError>;

fn whole_units(bytes: u64) -> Result<u64, ChangeError> {
    let most = u64::MAX / 2 - (VOLUME_UNIT_BYTES - 1);
    let rounded = bytes.min(most).next_multiple_of(VOLUME_UNIT_BYTES);
    Some(rounded).filter(|&it| it > 0).ok_or(ChangeError::Empty)
}

impl Storage {
    /// Begins to format a pool. Without `force` its drive must be blank. `random` is its identity.
    pub fn format_pool(&mut self, name: &str, force: bool, random: u128) -> Outcome {
        let index = self.find_pool(name)?;
        let pool = self.pool(index);
        match pool.fault() {
            None if !force => return Ok(false),
            None if pool.volumes().next().is_some() => return Err(ChangeError::HasVolumes),
            // An empty pool is what formatting would leave.
            None => return Ok(false),
            Some(it @ (PoolFault::Drive(_) | PoolFault::Loading | PoolFault::Unreadable(_))) => {
                return Err(ChangeError::Pool(it));
            }
            Some(PoolFault::Unformatted) => {}
            Some(fault) if !force => return Err(ChangeError::HasPool(fault)),
            Some(_) => {}
        }
        // Signatures of the drive's former use would otherwise be found beside the GPT.
        let disk = self.pool_disk(index);
        let [primary, backup] = [PRIMARY, BACKUP].map(|copy| table::transfer(copy, disk, true));
        let work = [
            Work::Scan { bytes: if force { 0 } else { disk.bytes() } },
            Work::Zero(primary.image.len() as u64..COPY_STARTS[0]),
            Work::Zero(volume_area(disk).end..backup.drive_byte),
        ];
        self.begin(index, None, None, work)?;
        let pool = &mut self.pools[index];
        pool.guid = Guid::from_random_bytes(random.to_le_bytes());
        (pool.is_formatting, pool.needs_tables) = (true, true);
        Ok(true)
    }

    /// Begins to make a volume of at least `bytes`, which reads as zeroes. `random` is its identity.
    pub fn create_volume(
        &mut self,
        (pool, name): (&str, ExportName),
        bytes: u64,
        settings: VolumeSettings,
        random: u128,
    ) -> Outcome {
        let (index, bytes) = (self.find_pool(pool)?, whole_units(bytes)?);
        self.pool(index).fault().map_or(Ok(()), |fault| Err(ChangeError::Pool(fault)))?;
        if let Some(other) = self.namesakes(&name).next() {
            return match other.volume().filter(|it| it.pool == index && other.name == name) {
                None => Err(ChangeError::NameTaken(other.name.clone())),
                Some(it) if it.record.bytes != bytes => Err(ChangeError::Exists("another size")),
                Some(it) if it.record.settings != settings => {
                    Err(ChangeError::Exists("other settings"))
                }
                Some(_) => Ok(false),
            };
        }
        let id = self.vacancies().next().ok_or(ChangeError::TooManyVolumes)?;
        self.check_settings(id, &name, &settings)?;
        let start_byte = self.find_room(index, bytes)?;
        let is_free = |&number: &u8| self.pool(index).records().all(|it| it.partition != number);
        let partition = { PARTITIONS }.find(is_free).expect("there is one for each volume");
        // With the generation, even a machine whose random numbers repeat makes no disk twice.
        let random = random ^ u128::from(self.pools[index].generation);
        let guid = Guid::from_random_bytes(random.to_le_bytes());
        let record = Record { name, partition, guid, start_byte, bytes, settings };
        self.begin(index, Some(id), Some(record.clone()), [Work::Zero(record.range())])
    }

    /// Begins to grow a volume to at least `bytes`. If the range after it is taken, it is moved.
    pub fn grow_volume(&mut self, id: ExportId, bytes: u64) -> Outcome {
        let ((index, old), bytes) = (self.record_of(id)?, whole_units(bytes)?);
        if bytes <= old.bytes {
            return if bytes == old.bytes {
                Ok(false)
            } else {
                Err(ChangeError::Smaller(old.bytes))
            };
        }
        let after = self.pool(index).gaps().find(|gap| gap.start == old.range().end);
        let stays = after.is_some_and(|gap| gap.end - old.start_byte >= bytes);
        let start_byte = if stays { old.start_byte } else { self.find_room(index, bytes)? };
        let zero = Work::Zero(start_byte + old.bytes..start_byte + bytes);
        let shift = (!stays).then(|| Work::Move { volume: id, from: old.range(), to: start_byte });
        let record = Record { start_byte, bytes, ..old.clone() };
        self.begin(index, Some(id), Some(record), [zero].into_iter().chain(shift))
    }

    /// Begins to give a volume other settings. Sessions that those do not allow are then ended.
    pub fn set_volume(&mut self, id: ExportId, settings: VolumeSettings) -> Outcome {
        let (index, old) = self.record_of(id)?;
        if old.settings == settings {
            return Ok(false);
        }
        self.check_settings(id, &old.name, &settings)?;
        let cache = settings.rules().access.cache.or(self.common.cache).unwrap_or_default();
        self.begin(index, Some(id), Some(Record { settings, ..old.clone() }), [])?;
        // From before the flush, so that the records never promise more than the drive holds.
        if cache == Cache::WriteThrough {
            self.exports[id.0].access.cache = Some(cache);
        }
        Ok(true)
    }

    /// Begins to delete a volume. Without `force` it must have no clients.
    pub fn delete_volume(&mut self, id: ExportId, force: bool) -> Outcome {
        let (index, _) = self.record_of(id)?;
        if let (clients @ 1.., false) = (self.exports[id.0].clients, force) {
            return Err(ChangeError::InUse(clients));
        }
        self.begin(index, Some(id), None, [])?;
        let clients = self.slots.iter_mut().filter(|it| it.export == Some(id));
        clients.for_each(|slot| slot.revoke("the volume has been deleted"));
        self.review_volumes();
        Ok(true)
    }

    /// The volume called `NAME` or `POOL/NAME`, in any case.
    pub fn find_volume(&self, path: &str) -> Result<&Export, ChangeError> {
        let (pool, name) = path.split_once('/').map_or((None, path), |it| (Some(it.0), it.1));
        let pool = pool.map(|name| self.find_pool(name)).transpose()?;
        let mut found = self.volumes().filter(|it| {
            it.name().eq_ignore_ascii_case(name) && pool.is_none_or(|pool| it.is_in_pool(pool))
        });
        match (found.next(), found.next()) {
            (Some(_), Some(_)) if pool.is_none() => Err(ChangeError::Ambiguous),
            (first, _) => first.ok_or(ChangeError::NoVolume),
        }
    }

    fn find_pool(&self, name: &str) -> Result<usize, ChangeError> {
        self.pools().position(|it| it.name().eq_ignore_ascii_case(name)).ok_or(ChangeError::NoPool)
    }

    fn record_of(&self, id: ExportId) -> Result<(usize, &Record), ChangeError> {
        let volume = self.export(id).volume().ok_or(ChangeError::NoVolume)?;
        let fault = self.pool(volume.pool).fault();
        fault.map_or(Ok((volume.pool, &volume.record)), |fault| Err(ChangeError::Pool(fault)))
    }

    /// The start of the smallest free range that will do, which keeps the large ones whole.
    fn find_room(&self, index: usize, wanted: u64) -> Result<u64, ChangeError> {
        let pool = self.pool(index);
        let fitting = pool.gaps().filter(|gap| gap.end - gap.start >= wanted);
        let (largest, free) = (pool.largest_free_bytes(), pool.free_bytes());
        let gap = fitting.min_by_key(|gap| gap.end - gap.start);
        gap.map(|gap| gap.start).ok_or(ChangeError::NoRoom { wanted, largest, free })
    }

    fn check_settings(
        &self,
        id: ExportId,
        name: &ExportName,
        settings: &VolumeSettings,
    ) -> Result<(), ChangeError> {
        let rules = settings.rules();
        let own = rules.access.over(&self.common);
        let mut others = self.exports().iter().filter(|it| it.id() != id);
        check_rules(name, &own, rules.via, others.clone().map(|it| &it.access).chain([&own]))?;
        Ok(others.try_for_each(|it| check_rules(&it.name, &it.access, None, [&own].into_iter()))?)
    }

    fn begin(
        &mut self,
        pool: usize,
        volume: Option<ExportId>,
        record: Option<Record>,
        work: impl IntoIterator<Item = Work>,
    ) -> Outcome {
        match (&self.change, self.pools[pool].failure) {
            (Some(_), _) => return Err(ChangeError::Busy),
            // The drive may still give a range to a volume that we have not.
            (_, Some(error)) if volume.is_some() => return Err(ChangeError::Unsaved(error)),
            _ => {}
        }
        let stage = Stage::Preparing(Preparation::new(work));
        self.change = Some(Change { pool, volume, record, stage, is_abandoned: false });
        (self.has_pool_work, self.has_progress) = (true, true);
        Ok(true)
    }
}
