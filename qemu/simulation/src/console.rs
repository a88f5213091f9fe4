//! A terminal in memory.

use std::collections::VecDeque;

use bareib_node::Terminal;

/// A node's terminal, as a test sees it.
#[derive(Default)]
pub struct Console {
    /// What the node has yet to read.
    pub typed: VecDeque<u8>,
    /// What it has written.
    pub shown: Vec<u8>,
}

impl Terminal for Console {
    fn read(&mut self) -> Option<u8> {
        self.typed.pop_front()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.shown.extend(bytes);
    }
}
