//! Timeslices, path templates and yetl's table list. `docs/timeslices.md` is the reference.
//!
//! A [`Timeslice`] fills the date masks in a `landing` read's paths. `tables` reads the list, and each Delta table
//! that has a source becomes a [`Load`], which replaces the rows of the slice.

mod dating;
mod jinja;
pub(crate) mod landing;
mod load;
mod table;
mod tables;
mod timeslice;

pub(crate) use jinja::Variables;
pub use load::Load;
pub use tables::TableList;
pub use timeslice::Timeslice;
