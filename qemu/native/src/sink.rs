//! The receiving end of the stream: a service that takes each byte where it lies, or copies it out.

use std::cell::{Cell, RefCell};

use bareib_platform::Next;
use bareib_runtime::{Context, Service, Setup, StartError};
use bareib_sockets::{BufferSize, Connection, Listener};

use crate::stream::{PORT, checked_bytes};

thread_local! {
    /// How much has arrived, or why no more will. A node gives no access to its services.
    static DELIVERED: RefCell<Result<u64, String>> = const { RefCell::new(Ok(0)) };
    pub(crate) static COPIES: Cell<bool> = const { Cell::new(true) };
}

/// What the sink that was last started on this thread has received.
pub(crate) fn delivered() -> Result<u64, String> {
    DELIVERED.with_borrow(Clone::clone)
}

pub(crate) struct Sink {
    listener: Listener,
    connection: Option<Connection>,
    /// As large as TCP's buffer, so that the copy meets the same level of cache as the floor's.
    ring: Vec<u8>,
    moved: u64,
}

impl Service for Sink {
    type Settings = ();

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        DELIVERED.set(Ok(0));
        COPIES.set(true);
        let listener = setup.sockets.listen(PORT, BufferSize::Bulk, 1)?;
        Ok(Self { listener, connection: None, ring: Vec::new(), moved: 0 })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let sockets = &mut *context.sockets;
        if let Some(connection) = sockets.accept(&self.listener) {
            self.ring = vec![0xa5; sockets.send_capacity(&connection)];
            self.connection = Some(connection);
        }
        let Some(connection) = &self.connection else { return Next::Idle };
        if !COPIES.get() {
            while let Ok(bytes @ 1..) = sockets.receive_with(connection, <[u8]>::len) {
                self.moved += bytes as u64;
            }
        }
        let mut place = (self.moved % self.ring.len() as u64) as usize;
        DELIVERED.set(loop {
            let room = &mut self.ring[place..];
            match sockets.receive_slice(connection, room) {
                Ok(0) => break Ok(self.moved),
                Ok(bytes) => {
                    if !room[..bytes].iter().zip(checked_bytes(self.moved)).all(|it| *it.0 == it.1)
                    {
                        break Err(format!("the bytes from offset {} arrived changed", self.moved));
                    }
                    self.moved += bytes as u64;
                    place = (place + bytes) % self.ring.len();
                }
                Err(cause) => break Err(cause.to_string()),
            }
        });
        Next::Idle
    }
}
