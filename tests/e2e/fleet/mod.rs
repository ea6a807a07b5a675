//! Pools on a real Nomad cluster. `tests/run fleet` runs these.
