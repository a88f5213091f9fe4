//! What is counted.

bareib_platform::counters! {
    /// What the SCSI target has done and refused.
    pub struct Counters {
        /// SCSI commands received.
        scsi_commands: routine,
        /// SCSI commands refused as unsupported or invalid, as some are whenever an initiator
        /// probes a disk.
        scsi_illegal_requests: routine,
        /// SCSI commands that another initiator's reservation forbade.
        scsi_reservation_conflicts,
        /// SCSI commands answered with TASK SET FULL, for want of a buffer.
        scsi_task_set_full,
        /// SCSI commands whose data did not arrive intact.
        scsi_delivery_failures,
        /// SCSI commands aborted by task management, by preemption or by the end of their session.
        scsi_tasks_aborted,
        /// Resets of a SCSI logical unit or target.
        scsi_resets,
        /// SCSI sessions from before a restart, whose data may not have outlasted it.
        scsi_stale_sessions,
    }
}
