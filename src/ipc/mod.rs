//! Coordination between processes.
