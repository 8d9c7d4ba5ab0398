//! Sizes and resizable shared-memory segments.
