//! Dialogues with the target, over real TCP and SCSI but with no card.

mod commands;
mod deadlines;
mod logins;
mod random;
mod requests;
mod rig;
