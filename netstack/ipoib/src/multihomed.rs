//! Several interfaces of one card, as one link.

use core::net::IpAddr;

use bareib_infiniband::management::Management;
use bareib_infiniband::verbs::Verbs;
use bareib_platform::{DmaBuffer, Instant};
use bareib_sockets::{Link, Offload, Route};

use crate::{Attached, Frame, Ipoib};

/// A [`Link`] whose packets leave by the interface that was last [selected](Link::select).
pub struct Multihomed<'a, V> {
    now: Instant,
    interfaces: &'a mut [Ipoib],
    selected: usize,
    verbs: &'a mut V,
    management: &'a mut Management,
}

impl<'a, V: Verbs> Multihomed<'a, V> {
    /// For one pass of the poll loop. There is at least one interface.
    #[inline]
    pub fn new(
        now: Instant,
        interfaces: &'a mut [Ipoib],
        verbs: &'a mut V,
        management: &'a mut Management,
    ) -> Self {
        Self { now, interfaces, selected: 0, verbs, management }
    }

    /// Gives an interface back the buffer of a packet, and has it posted again.
    #[inline]
    pub fn recycle(&mut self, interface: usize, buffer: DmaBuffer) {
        self.interfaces[interface].recycle(buffer);
        self.interfaces[interface].refill(self.verbs);
    }

    #[inline]
    fn attached(&mut self) -> Attached<'_, V> {
        self.interfaces[self.selected].attach(self.now, self.verbs, self.management)
    }
}

impl<V: Verbs> Link for Multihomed<'_, V> {
    type Packet = Frame;

    #[inline]
    fn select(&mut self, interface: usize) {
        self.selected = interface;
    }

    #[inline]
    fn route(&mut self, destination: IpAddr) -> Route {
        self.attached().route(destination)
    }

    #[inline]
    fn allocate(&mut self, bytes: usize) -> Option<Frame> {
        self.attached().allocate(bytes)
    }

    #[inline]
    fn send(&mut self, destination: IpAddr, frame: Frame) {
        self.attached().send(destination, frame);
    }

    #[inline]
    fn send_offloaded(&mut self, destination: IpAddr, frame: Frame, offload: Offload) {
        self.attached().send_offloaded(destination, frame, offload);
    }
}
