//! The table of neighbours.

use core::net::{IpAddr, Ipv4Addr};
use core::ops::{Index, IndexMut};

use bareib_platform::{Arena, IndexSet, Instant, OutOfMemory};
use heapless::index_map::FnvIndexMap;

use crate::neighbour::Neighbour;

const MAX_NEIGHBOURS: usize = IndexSet::CAPACITY;

/// The address of a free entry, which no neighbour has.
const VACANT: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub(crate) struct Neighbours {
    /// The first `by_address.len()` are in use.
    entries: &'static mut [Neighbour],
    by_address: FnvIndexMap<IpAddr, u16, MAX_NEIGHBOURS>,
    /// The entry last found. Packets come in runs, so this saves most of the hashing.
    recent: usize,
    /// The entries that are in use or have something under way. A packet or a timer makes the
    /// interface look at these only.
    awake: IndexSet,
    /// When every entry is next looked at: after an event that may concern any, or as one expires.
    pub(crate) sweep_at: Option<Instant>,
}

impl Neighbours {
    pub(crate) fn new(arena: &mut Arena, count: usize) -> Result<Self, OutOfMemory> {
        let count = count.clamp(1, MAX_NEIGHBOURS);
        Ok(Self {
            entries: arena.table(count, |_, _| Ok(Neighbour::new(VACANT)))?,
            by_address: FnvIndexMap::new(),
            recent: 0,
            awake: IndexSet::default(),
            sweep_at: None,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.by_address.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Neighbour> {
        self.entries[..self.by_address.len()].iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Neighbour> {
        self.entries[..self.by_address.len()].iter_mut()
    }

    pub(crate) fn wake_all(&mut self) {
        (0..self.len()).for_each(|index| self.awake.insert(index));
    }

    /// Passes each entry that is awake to `visit`, which returns whether it stays so.
    pub(crate) fn visit_awake(&mut self, mut visit: impl FnMut(&mut Neighbour) -> bool) {
        let mut from = 0;
        while let Some(index) = self.awake.first_from(from) {
            if index >= self.len() || !visit(&mut self.entries[index]) {
                self.awake.remove(index);
            }
            from = index + 1;
        }
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.by_address.contains_key(&address)
    }

    /// The index of the entry for `address`, which must be that of a host. It is woken.
    ///
    /// If the table is full, the entry that has been idle the longest is given to `evict`, and reused.
    #[inline]
    pub(crate) fn find_or_insert(
        &mut self,
        address: IpAddr,
        evict: impl FnOnce(&mut Neighbour),
    ) -> usize {
        if self.entries[self.recent].address != address {
            self.recent = match self.by_address.get(&address) {
                Some(&index) => index.into(),
                None => self.insert(address, evict),
            };
        }
        self.awake.insert(self.recent);
        self.recent
    }

    /// Removes each entry that `release` has emptied, which it shows by returning true. Others
    /// move, so `wake_all` must follow.
    pub(crate) fn remove_if(&mut self, mut release: impl FnMut(&mut Neighbour) -> bool) {
        for index in (0..self.len()).rev() {
            if release(&mut self.entries[index]) {
                self.by_address.swap_remove(&self.entries[index].address);
                self.entries[index] = Neighbour::new(VACANT);
                self.entries.swap(index, self.by_address.len());
                if let Some(moved) = self.by_address.get_mut(&self.entries[index].address) {
                    *moved = index as u16;
                }
            }
        }
    }

    #[cold]
    fn insert(&mut self, address: IpAddr, evict: impl FnOnce(&mut Neighbour)) -> usize {
        let mut index = self.by_address.len();
        if index == self.entries.len() {
            index = (0..index).min_by_key(|&it| self.entries[it].active_until).unwrap_or_default();
            self.by_address.swap_remove(&self.entries[index].address);
            evict(&mut self.entries[index]);
        }
        self.entries[index] = Neighbour::new(address);
        self.by_address.insert(address, index as u16).expect("the map has room for every entry");
        index
    }
}

impl Index<usize> for Neighbours {
    type Output = Neighbour;

    #[inline]
    fn index(&self, index: usize) -> &Neighbour {
        &self.entries[index]
    }
}

impl IndexMut<usize> for Neighbours {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Neighbour {
        &mut self.entries[index]
    }
}
