//! Cache-aside as a Redis module.
