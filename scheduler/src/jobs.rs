//! The jobs that clients have submitted.

mod driver;
mod registry;
mod service;

pub use driver::Driver;
pub use registry::Registry;
pub use service::JobService;
