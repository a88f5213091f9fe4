//! What the card has done, and every packet that it dropped.

bareib_platform::counters! {
    /// Totals since the card was made. A reset does not clear them.
    pub struct Counters {
        /// Resets that the driver asked for.
        resets,
        /// Firmware commands that finished.
        commands,
        /// Writes to the card's BARs. A whole block of a BlueFlame copy is one, as the bus carries it.
        register_writes,
        /// Reads of the host's memory that a card cannot avoid: each work request that it fetches,
        /// and each buffer that it reads for a packet. Contexts and translations count as cached.
        dma_reads,
        /// Send doorbells.
        send_doorbells,
        /// Requests to arm a CQ.
        cq_arms,
        /// Those that were ignored, because they repeated the number of one that had fired.
        stale_cq_arms,
        /// MSI-X interrupts.
        interrupts,
        /// Completions, with and without error.
        completions,
        /// Completions with an error, flushes included.
        error_completions,
        /// Packets put on a cable.
        packets_sent,
        /// Packets taken from a cable.
        packets_received,
        /// Packets that the card delivered to itself.
        packets_looped_back,
        /// Datagrams whose checksums the card filled in, those of large sends included.
        checksums_inserted,
        /// Large sends that were completed.
        large_sends,
        /// The packets that large sends were cut into.
        large_send_packets,
        /// Datagrams that were delivered with the card's word for their checksums.
        checksums_good,
        /// Datagrams that were delivered with a wrong IP header or checksum, and marked so.
        checksums_bad,
        /// RDMA writes of peers that were carried out.
        writes_served,
        /// RDMA reads of peers that were accepted.
        reads_served,
        /// Atomic operations of peers that were carried out.
        atomics_served,
        /// Reads and atomics that a peer asked for again, and that were answered again.
        replies_repeated,
        /// Regions that a work request made valid.
        fast_registrations,
        /// Regions that a work request of this card freed.
        local_invalidations,
        /// Regions that a peer's send freed.
        remote_invalidations,
        /// Memory windows that were bound.
        windows_bound,
        /// CQs that were resized.
        cqs_resized,
        /// Send requests that were taken from a BlueFlame write, and not from the ring.
        blueflame_sends,
        /// Traps that were given to the driver to pass on.
        traps,
        /// Packets of reliable connections that were sent again.
        retransmissions,
        /// Acknowledgements that did not come in time.
        ack_timeouts,
        /// Packets refused with "receiver not ready".
        rnr_naks_sent,
        /// Gaps in packet sequence numbers that were reported.
        sequence_naks_sent,
        /// Requests refused as malformed, too long, too many, or not allowed on their queue pair.
        invalid_request_naks_sent,
        /// Requests refused for their remote key, its bounds or its rights.
        access_naks_sent,
        /// Times that a later response showed the result of a read or an atomic to be lost.
        response_gaps,
        /// Packets dropped because the port or the card was not ready for them.
        dropped_not_active,
        /// Packets that could not be parsed, or did not fit their lane or destination.
        dropped_malformed,
        /// Packets for another address, or from a port that is not the connection's peer.
        dropped_wrong_address,
        /// Packets for a queue pair that does not exist or cannot take them.
        dropped_no_qp,
        /// Packets of another partition.
        dropped_bad_pkey,
        /// Datagrams with another Q_Key.
        dropped_bad_qkey,
        /// Subnet management packets with another M_Key.
        dropped_bad_mkey,
        /// Packets longer than the MTU, and management datagrams longer than 256 bytes.
        dropped_oversize,
        /// Unreliable messages that found no receive buffer, in the host or in the firmware.
        dropped_no_buffer,
        /// Multicast packets for a group without members.
        dropped_no_group,
        /// Packets of connections that came twice or out of order.
        dropped_out_of_sequence,
        /// Packets of unreliable connections that were malformed, or lacked the right to their memory.
        dropped_refused,
        /// Violations, including those that were too many to keep.
        violations,
        /// Requests that were refused only because the model lacks what a real card has.
        gaps,
    }
}
