//! A real Nomad cluster, in network namespaces of its own.
