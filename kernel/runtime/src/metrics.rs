//! The numbers that a node reports about itself.

use bareib_platform::Counter;
use bareib_sockets::MAX_INTERFACES;

/// How much of a resource is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauge {
    /// Lower-case words joined by `_`.
    pub name: &'static str,
    /// A sentence that says what is counted.
    pub description: &'static str,
    /// How many there are now.
    pub value: u64,
}

impl Gauge {
    /// A gauge with these fields.
    pub fn new(name: &'static str, description: &'static str, value: u64) -> Self {
        Self { name, description, value }
    }
}

/// One named number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// One that only grows.
    Counter(Counter),
    /// One that also falls.
    Gauge(Gauge),
}

impl Metric {
    /// Its name and its value.
    pub fn named(self) -> (&'static str, u64) {
        match self {
            Self::Counter(it) => (it.name, it.value),
            Self::Gauge(it) => (it.name, it.value),
        }
    }
}

/// Where a service lists its metrics. A name is lower-case words joined by `_`.
pub struct Metrics<'a>(pub(crate) &'a mut dyn FnMut(Metric));

impl Metrics<'_> {
    /// Adds a count of ordinary work.
    pub fn counter(&mut self, name: &'static str, description: &'static str, value: u64) {
        self.counters([Counter::new(name, description, true, value)]);
    }

    /// Adds the counters that [`counters!`](bareib_platform::counters) describes.
    pub fn counters(&mut self, counters: impl IntoIterator<Item = Counter>) {
        counters.into_iter().for_each(|counter| self.0(Metric::Counter(counter)));
    }

    /// Adds the counters of several things of one kind, each summed over them.
    pub(crate) fn sums<I: Iterator<Item = Counter>>(&mut self, lists: impl Iterator<Item = I>) {
        let mut lists: heapless::Vec<I, MAX_INTERFACES> = lists.collect();
        let Some((first, others)) = lists.split_first_mut() else { return };
        self.counters(first.map(|mut counter| {
            counter.value += others.iter_mut().filter_map(|it| Some(it.next()?.value)).sum::<u64>();
            counter
        }));
    }

    /// Adds how much of something is in use.
    pub fn gauge(&mut self, name: &'static str, description: &'static str, value: usize) {
        self.0(Metric::Gauge(Gauge::new(name, description, value as u64)));
    }
}

/// What `list` passes to its argument, as an iterator. With no heap to keep them all in, `list` is
/// called again for each page.
pub(crate) fn paged<T>(list: impl Fn(&mut dyn FnMut(T))) -> impl Iterator<Item = T> {
    const PAGE: usize = 64;
    let pages = (0..).map(move |number| {
        let (mut page, mut to_skip) = (heapless::Vec::<T, PAGE>::new(), number * PAGE);
        list(&mut |item| match to_skip {
            0 => _ = page.push(item),
            _ => to_skip -= 1,
        });
        page
    });
    pages.take_while(|page| !page.is_empty()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paging_loses_and_repeats_nothing() {
        for count in [0, 1, 63, 64, 65, 128, 300] {
            assert!(paged(|visit| (0..count).for_each(visit)).eq(0..count));
        }
    }
}
