//! What the fabric carried, and why it dropped the rest.

bareib_platform::counters! {
    /// What a [`Fabric`](crate::Fabric) has seen since it was made.
    pub struct Counters {
        /// Packets given to adapters. Each copy of a multicast packet counts.
        delivered_packets,
        /// The bytes of those packets, from the LRH to the VCRC.
        delivered_bytes,
        /// Packets that the filter dropped.
        dropped_by_filter,
        /// Packets that an impairment lost.
        dropped_by_loss,
        /// Times that an impairment held a packet.
        delayed_packets,
        /// Packets that an impairment had no room to hold.
        dropped_delay_full,
        /// Packets from or to a port whose physical link is down.
        dropped_link_down,
        /// Data packets from or to a switch port that no manager has made active.
        dropped_not_active,
        /// Packets of the wrong length, and packets for the switch that hold no valid datagram.
        dropped_malformed,
        /// Packets beyond the MTU of the link that they were to leave by.
        dropped_oversize,
        /// Packets for a LID that the forwarding tables do not hold.
        dropped_no_route,
        /// Directed-route packets with an impossible hop pointer or path.
        dropped_bad_directed_route,
        /// Datagrams for the built-in manager while it was stopped.
        dropped_no_manager,
        /// Datagrams that the built-in manager had no room to queue.
        dropped_manager_busy,
        /// Datagrams that the built-in manager ignored: late responses, strangers' requests, and
        /// questions about a port that it may be about to find.
        ignored_by_manager,
        /// Requests of the built-in manager that went unanswered for 200 ms.
        manager_timeouts,
        /// Times that the built-in manager gave up on a port, to start it afresh later.
        manager_port_failures,
        /// Requests that the built-in subnet administrator answered with an error.
        administrator_refusals,
    }
}
