//! Pools, with real workers and a stand-in for Nomad.
