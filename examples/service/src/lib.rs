//! A web service with two leaks, two spikes, a stall and three faults of async code, and its own load.

mod async_routes;
pub mod load;
mod routes;
pub mod server;
