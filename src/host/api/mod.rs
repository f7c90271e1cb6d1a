pub mod acl;
pub mod alloc;
pub mod clock;
pub mod context;
pub mod state;
