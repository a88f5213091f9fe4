//! The bare-metal bareib image.
