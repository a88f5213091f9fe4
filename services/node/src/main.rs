//! The stock bareib image.

#![no_std]
#![no_main]

bareib_app::main!(bareib_node::Stock);
