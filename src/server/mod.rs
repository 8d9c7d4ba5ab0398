//! The postmaster and its children.
