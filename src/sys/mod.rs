//! System calls behind safe types.
