//! Boots bareib images and other guests under QEMU on an emulated InfiniBand fabric.
