//! What a host and the target say as an RDMA connection is set up.

use bareib_rdma::{PRIVATE_DATA_BYTES, PrivateData};

use crate::queue::RDMA_DEPTH;
use crate::wire::u16_at;

/// Why a request is refused. Each has its status as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Rejection {
    #[error("its request has an unknown format")]
    Format = 2,
    #[error("its send queue is longer than {RDMA_DEPTH} entries")]
    SendQueueSize = 4,
    #[error("its receive queue is empty")]
    ReceiveQueueSize = 5,
    #[error("there is no queue for it")]
    NoResources = 6,
}

impl Rejection {
    pub(super) fn to_bytes(self) -> [u8; 8] {
        [0, 0, self as u8, 0, 0, 0, 0, 0]
    }
}

/// Our reply to a request, which says how many receives we post.
pub(super) fn reply(request: &PrivateData) -> Result<PrivateData, Rejection> {
    let [format, receive_entries, last_send_entry] =
        [0, 4, 6].map(|offset| u16_at(request, offset));
    if format != 0 {
        return Err(Rejection::Format);
    } else if usize::from(last_send_entry) >= RDMA_DEPTH {
        return Err(Rejection::SendQueueSize);
    } else if receive_entries == 0 {
        return Err(Rejection::ReceiveQueueSize);
    }
    let mut reply = [0; PRIVATE_DATA_BYTES];
    reply[2..4].copy_from_slice(&(RDMA_DEPTH as u16).to_le_bytes());
    Ok(reply)
}
