pub mod background;
pub mod blocking;
pub mod cluster;
pub mod events;
pub mod sweep;
pub mod topology;
