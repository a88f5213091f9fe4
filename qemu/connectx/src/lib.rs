//! A strict model of the ConnectX-3 InfiniBand card.
