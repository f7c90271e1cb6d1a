//! What happens to entries from outside a visit.

mod arrivals;
mod databases;
mod departures;
mod roles;

pub use arrivals::Provenance;
pub(super) use roles::OVERLAP_SPREAD;
