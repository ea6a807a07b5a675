//! A stand-in for Nomad, and workers that a test plays itself.
