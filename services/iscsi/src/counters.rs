//! What is counted.

bareib_platform::counters! {
    /// What the iSCSI target has done, refused and given up.
    pub struct Counters {
        /// iSCSI logins that succeeded, for discovery or to an export.
        iscsi_logins: routine,
        /// iSCSI logins refused for a wrong secret, or for avoiding CHAP.
        iscsi_authentication_failures,
        /// iSCSI logins refused for any other reason.
        iscsi_logins_refused,
        /// Unfinished iSCSI logins and discovery sessions that had to make room for a new one.
        iscsi_evictions,
        /// iSCSI sessions ended by a new login of the same initiator port, or by a cold reset.
        iscsi_sessions_replaced,
        /// iSCSI sessions with an export whose connection ended without a logout.
        iscsi_sessions_lost,
        /// iSCSI connections dropped for being too slow to log in, send, receive or answer a ping.
        iscsi_timeouts,
        /// iSCSI connections dropped for breaking the protocol.
        iscsi_protocol_errors,
        /// iSCSI PDUs with a wrong header or data digest.
        iscsi_digest_errors,
        /// iSCSI PDUs answered with a Reject.
        iscsi_rejects,
        /// iSCSI requests ignored because their CmdSN was not the next, or was beyond the window.
        iscsi_out_of_sequence,
        /// iSCSI Data-Out PDUs that no task was waiting for, as after an abort.
        iscsi_stray_data,
        /// Lines about iSCSI initiators that the rate limit kept out of the log.
        iscsi_log_withheld,
        /// iSCSI logins that succeeded over iSER.
        iser_logins: routine,
        /// iSER connections that failed in a transfer, as for a wrong key or a silent initiator.
        iser_failures,
    }
}
