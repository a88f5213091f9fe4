//! `async` tasks, for TCP, UDP, RDMA, disks and timers.
//!
//! A [`Service`](crate::Service) makes its tasks with a [`Builder`], and polls the [`Executor`]
//! that results. All memory is taken then, so no allocator is needed. `docs/async.md` has more.
//!
//! ```
//! use bareib_app::sockets::BufferSize;
//! use bareib_app::tasks::{Builder, Executor, TcpStream};
//! use bareib_app::{Context, Next, Service, Setup, StartError};
//!
//! struct Hello(Executor);
//!
//! impl Service for Hello {
//!     type Settings = ();
//!
//!     fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
//!         let mut tasks = Builder::new(setup)?;
//!         let listener = tasks.listen(17, BufferSize::Small, 4)?;
//!         tasks.serve("hello", listener, async |it: &TcpStream| it.write_all(b"hello\n").await)?;
//!         Ok(Self(tasks.build()))
//!     }
//!
//!     fn poll(&mut self, context: &mut Context<'_>) -> Next {
//!         self.0.poll(context)
//!     }
//! }
//! ```

mod disk;
mod error;
mod executor;
mod handle;
mod mutex;
mod rdma;
mod requests;
mod tcp;
mod time;
mod traits;
mod udp;
mod waking;

pub use disk::Disk;
pub use edge_nal;
pub use embedded_io_async;
pub use error::Error;
pub use executor::{Builder, Executor};
pub use handle::{Handle, yield_now};
pub use mutex::{Mutex, MutexGuard};
pub use rdma::{RdmaConnection, RdmaPool};
pub use tcp::{TcpConnector, TcpListener, TcpStream};
pub use udp::UdpSocket;

/// The most tasks of one executor.
pub const MAX_TASKS: usize = bareib_platform::IndexSet::CAPACITY;

/// Moves a value into the arena, for good.
fn place<T>(
    arena: &mut bareib_platform::Arena,
    value: T,
) -> Result<&'static mut T, bareib_platform::OutOfMemory> {
    let mut value = Some(value);
    arena.table(1, |_, _| Ok(value.take().expect("it is made once"))).map(|home| &mut home[0])
}
