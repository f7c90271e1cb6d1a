pub mod messages;
pub mod topology;
