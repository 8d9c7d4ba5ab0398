//! The `elasticbuf` commands, against the extension.
