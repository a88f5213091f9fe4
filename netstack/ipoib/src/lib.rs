//! IP over InfiniBand, in datagram and connected mode.
