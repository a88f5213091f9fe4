//! Makes a bare-metal image of a list of services, for a machine with an mlx4 card.
//!
//! A binary that is `#![no_std]` and `#![no_main]` names its services in [`main!`]. `bareib new`
//! writes one, and `bareib build` gives it the feature `bare-metal`, its flags and its linker script.
//! `docs/service.md` describes how to write a [`Service`].
//!
//! ```no_run
//! #![no_std]
//! #![no_main]
//!
//! use bareib_app::sockets::{BufferSize, ConnectionTable, Turn};
//! use bareib_app::{Context, Next, Service, Setup, StartError};
//!
//! struct Sink(ConnectionTable<()>);
//!
//! impl Service for Sink {
//!     type Settings = ();
//!
//!     fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
//!         setup.listen(9, BufferSize::Bulk, 8).map(Self)
//!     }
//!
//!     fn poll(&mut self, context: &mut Context<'_>) -> Next {
//!         self.0.serve(context.now, context.sockets, |sockets, client| {
//!             while sockets.receive_with(&client.connection, <[u8]>::len)? > 0 {}
//!             Ok(Turn::Wait)
//!         })
//!     }
//! }
//!
//! bareib_app::main!(Sink);
//! # fn main() {}
//! ```

#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "heap")]
pub mod heap;
mod local;
mod logger;
mod machine;
pub mod tasks;

#[doc(hidden)]
pub use bareib_boot as boot;
pub use bareib_platform as platform;
pub use bareib_rdma as rdma;
pub use bareib_runtime::*;
pub use bareib_sockets as sockets;
pub use bareib_storage as storage;
pub use machine::run;

/// Makes the binary boot, and run these [`Services`].
#[macro_export]
macro_rules! main {
    ($($services:ty),+ $(,)?) => {
        $crate::hosted_main!();
        $crate::boot::entry!(
            $crate::run::<
                ($($services,)+),
                { <($($services,)+) as $crate::Services>::ANY_USES_DISKS },
            >
        );
    };
}

/// Lets plain `cargo check` and `cargo build` pass, as an editor and `cargo test` need.
#[cfg(not(feature = "bare-metal"))]
#[doc(hidden)]
#[macro_export]
macro_rules! hosted_main {
    () => {
        #[cfg(not(test))]
        const _: () = {
            extern crate std;

            #[unsafe(no_mangle)]
            extern "C" fn main() -> core::ffi::c_int {
                std::eprintln!(
                    "this program needs a machine of its own: build it with `bareib build`"
                );
                2
            }
        };
    };
}

#[cfg(feature = "bare-metal")]
#[doc(hidden)]
#[macro_export]
macro_rules! hosted_main {
    () => {};
}
