//! A SCSI block target that knows no transport. Each export is LUN 0 of a target of its own.
//!
//! One [`Scsi`] serves every transport, so that they share reservations. In each pass its owner
//! calls `Storage::collect`, [`Scsi::poll`], the transports, and `Storage::dispatch`.
//!
//! A transport [opens](Scsi::open) a [`Nexus`] for each session, [starts](Scsi::start) its
//! [`Command`]s, and acts on its [`Event`]s. Data is never copied here: it moves in [`Chunk`]s,
//! whose buffers are the ones that the drive reads and writes.
//!
//! | Data | The transport gets it from | and gives it back with |
//! |---|---|---|
//! | For the initiator | [`Event::Send`] | [`Scsi::sent`] |
//! | Solicited | [`Event::Receive`] | [`Scsi::received`] |
//! | Unsolicited | [`Scsi::claim_unsolicited`] | [`Scsi::end_unsolicited`] |
//!
//! A transport whose card moves the data by itself passes the first two kinds to [`Scsi::lend`], and
//! gives them back with [`Scsi::repay`].
//!
//! ```
//! use bareib_platform::Instant;
//! use bareib_scsi::{Command, Event, Lun, Nexus, Scsi, Status, Transfer};
//! use bareib_storage::Storage;
//!
//! /// Starts a TEST UNIT READY, if there is room for it.
//! fn ask(now: Instant, scsi: &mut Scsi, storage: &mut Storage, nexus: &Nexus, tag: u32) -> bool {
//!     let command = Command::new(tag, Lun(0), [0; 16], Transfer::None);
//!     scsi.start(now, storage, nexus, &command).is_some()
//! }
//!
//! /// Its answer, once there is one. It moves no data, so there are no other events.
//! fn reply(now: Instant, scsi: &mut Scsi, storage: &mut Storage, nexus: &Nexus) -> Option<Status> {
//!     scsi.poll(now, storage);
//!     let Event::Respond(response) = scsi.next_event(now, storage, nexus)? else { return None };
//!     Some(response.status)
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod bytes;
mod chunk;
mod commands;
mod counters;
mod engine;
mod interface;
mod lost_sessions;
mod port;
mod reservations;
mod sense;
mod target;

pub use chunk::{Chunk, Loan};
pub use counters::Counters;
pub use interface::{
    Attribute, Command, DeliveryFailure, Event, Function, FunctionResponse, Lun, MAX_FUNCTIONS,
    MAX_TRANSFER_BYTES, QUEUE_DEPTH, Residual, Response, Status, TASK_WINDOW, TaskId, Transfer,
    Unsolicited,
};
pub use port::InitiatorPort;
pub use sense::{MAX_SENSE_BYTES, Sense};
pub use target::{Nexus, Scsi};
