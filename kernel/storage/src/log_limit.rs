//! How much a transport's clients can make it log.

/// Lets a burst of eight lines through, and then one a second.
pub type LogLimit = bareib_platform::RateLimit<8, 1000>;
