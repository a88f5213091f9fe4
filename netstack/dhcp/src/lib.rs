//! A DHCPv4 client for IP over InfiniBand.
