//! The exit statuses of console commands, as a shell has them.

/// The command did what was asked.
pub const SUCCESS: u8 = 0;
/// It tried, and failed.
pub const FAILURE: u8 = 1;
/// Its arguments are wrong.
pub const BAD_USAGE: u8 = 2;
/// No command has that name.
pub const NOT_FOUND: u8 = 127;
/// Ctrl-C ended it.
pub const INTERRUPTED: u8 = 130;
