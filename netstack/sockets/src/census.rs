//! How many connections each address has.
//!
//! A full pool takes a census for every SYN, so its cost must not grow with the number of addresses
//! times the number of slots.

use core::net::IpAddr;

use crate::table::MAX_CONNECTIONS;

/// The peer of each connection, sorted.
pub(crate) struct Census(heapless::Vec<IpAddr, MAX_CONNECTIONS>);

impl Census {
    pub(crate) fn count(&self, peer: IpAddr) -> usize {
        self.0.partition_point(|it| *it <= peer) - self.0.partition_point(|it| *it < peer)
    }

    /// The most that any address has, and the highest address that has so many.
    pub(crate) fn greediest(&self) -> Option<(usize, IpAddr)> {
        self.0.chunk_by(IpAddr::eq).map(|run| (run.len(), run[0])).max()
    }
}

impl FromIterator<IpAddr> for Census {
    fn from_iter<T: IntoIterator<Item = IpAddr>>(peers: T) -> Self {
        let mut peers = heapless::Vec::from_iter(peers);
        peers.sort_unstable();
        Self(peers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pass_gives_what_counting_each_address_does() {
        let mut random = fastrand::Rng::with_seed(4);
        assert_eq!(Census::from_iter([]).greediest(), None);
        for spread in [0, 1, 7, 60, 255] {
            let address = |last: u8| match last % 2 {
                0 => IpAddr::from([10, 0, 0, last]),
                _ => IpAddr::from([last; 16]),
            };
            let peers = [(); MAX_CONNECTIONS].map(|()| address(random.u8(..=spread)));
            let count = |peer| peers.iter().filter(|it| **it == peer).count();
            let census = Census::from_iter(peers);
            assert!((0..=255).map(address).all(|peer| census.count(peer) == count(peer)));
            assert_eq!(census.greediest(), peers.iter().map(|&it| (count(it), it)).max());
        }
    }
}
