//! Requests of a function that the machine has not answered yet.

use bareib_platform::PciFunction;

use crate::{DEVICE_CONTROL, Endpoint};

/// In Device Status, which is the upper half of the control register's dword.
const TRANSACTIONS_PENDING: u32 = 1 << 21;

impl<P: PciFunction> Endpoint<P> {
    /// Whether the function still waits for a completion. If it is reset now, it may take that for
    /// the answer to a later request.
    pub fn has_pending_transactions(&self) -> bool {
        let status = self.express.map(|start| self.function.read_config(start + DEVICE_CONTROL));
        status.is_some_and(|it| it & TRANSACTIONS_PENDING != 0)
    }
}
