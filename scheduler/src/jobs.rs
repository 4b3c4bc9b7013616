//! The jobs that clients have submitted.
//!
//! The [`Registry`] has a [`JobRecord`] for each job of this scheduler's term as leader, and for those in its
//! history. A [`Driver`] runs each job and stores its checkpoints, from which the next leader resumes it.

mod admission;
mod driver;
mod record;
mod registry;
mod relay;
mod service;
mod stored;

pub use admission::Tracked;
pub use driver::Driver;
pub use record::JobRecord;
pub use registry::{JobLimits, Registry};
pub use service::JobService;
