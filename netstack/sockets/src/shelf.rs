//! Whole datagrams that wait, in order of arrival. Any of them can leave first.

use bareib_platform::{Arena, OutOfMemory};

use crate::ip::MAX_PAYLOAD_BYTES;

const SMALL_BYTES: usize = 2048;
const SMALL_FOR_EACH_LARGE: usize = 16;

struct Place<T> {
    label: Option<T>,
    buffer: &'static mut [u8],
    bytes: usize,
}

pub(crate) struct Shelf<T: 'static> {
    /// Those in use come first, the oldest at the front.
    places: &'static mut [Place<T>],
    used: usize,
}

impl<T> Shelf<T> {
    /// Room for `large` datagrams of any size, and for many more small ones.
    pub(crate) fn new(arena: &mut Arena, large: usize) -> Result<Self, OutOfMemory> {
        let places = arena.table(large * (1 + SMALL_FOR_EACH_LARGE), |arena, index| {
            let buffer =
                arena.bytes(if index < large { MAX_PAYLOAD_BYTES } else { SMALL_BYTES })?;
            Ok::<_, OutOfMemory>(Place { label: None, buffer, bytes: 0 })
        })?;
        Ok(Self { places, used: 0 })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(crate) fn capacity(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = &T> {
        self.places[..self.used].iter().flat_map(|place| &place.label)
    }

    /// Adds a datagram of `bytes`, which the caller then writes. `None` if there is no room.
    pub(crate) fn push(&mut self, label: T, bytes: usize) -> Option<&mut [u8]> {
        let free = &mut self.places[self.used..];
        let sizes = free.iter().map(|place| place.buffer.len()).zip(0..);
        let (_, smallest) = sizes.filter(|&(size, _)| size >= bytes).min()?;
        free.swap(0, smallest);
        self.used += 1;
        (free[0].label, free[0].bytes) = (Some(label), bytes);
        Some(&mut free[0].buffer[..bytes])
    }

    pub(crate) fn get(&mut self, index: usize) -> Option<(&mut T, &[u8])> {
        let place = self.places[..self.used].get_mut(index)?;
        Some((place.label.as_mut()?, &place.buffer[..place.bytes]))
    }

    pub(crate) fn remove(&mut self, index: usize) {
        self.places[index..self.used].rotate_left(1);
        self.used -= 1;
    }
}
