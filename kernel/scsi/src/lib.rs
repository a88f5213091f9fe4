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

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod bytes;
mod commands;
mod engine;
mod interface;
mod loan;
mod port;
mod reservations;
mod sense;
mod target;

pub use interface::{
    Attribute, Chunk, Command, Counters, DeliveryFailure, Event, Function, FunctionResponse, Lun,
    MAX_FUNCTIONS, MAX_TRANSFER_BYTES, QUEUE_DEPTH, Residual, Response, Status, TASK_WINDOW,
    TaskId, Transfer, Unsolicited,
};
pub use loan::Loan;
pub use port::InitiatorPort;
pub use sense::{MAX_SENSE_BYTES, Sense};
pub use target::{Nexus, Scsi};
