//! What is counted.

bareib_platform::counters! {
    /// What the NVMe over Fabrics target has done, refused and given up.
    pub struct Counters {
        /// NVMe controllers that hosts have made, for discovery or for an export.
        nvmf_controllers: routine,
        /// NVMe commands received.
        nvmf_commands: routine,
        /// NVMe commands refused as unknown, out of turn, or for one of their fields.
        nvmf_invalid_commands,
        /// NVMe commands that a reservation forbade.
        nvmf_reservation_conflicts,
        /// NVMe connections refused for a wrong key, or for avoiding DH-HMAC-CHAP.
        nvmf_authentication_failures,
        /// NVMe connections refused because a table, or their address's share of it, was full.
        nvmf_no_room,
        /// NVMe connections refused for any other reason.
        nvmf_connects_refused,
        /// NVMe connections ended for a malformed capsule or PDU.
        nvmf_protocol_errors,
        /// NVMe connections ended for a command whose SGL could not be used.
        nvmf_bad_sgls,
        /// NVMe PDUs with a wrong header or data digest.
        nvmf_digest_errors,
        /// NVMe connections ended for being too slow to connect, send or receive.
        nvmf_timeouts,
        /// NVMe controllers ended because their host's keep-alive did not come.
        nvmf_keep_alive_timeouts,
        /// NVMe connections that failed in an RDMA transfer, as for a wrong key or a silent host.
        nvmf_rdma_failures,
        /// Lines about NVMe hosts that the rate limit kept out of the log.
        nvmf_log_withheld,
    }
}
