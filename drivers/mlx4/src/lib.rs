//! A polled InfiniBand driver for ConnectX-2, ConnectX-3 and ConnectX-3 Pro.
