//! Keeping secrets out of what is printed or stored.

pub mod masking;
pub mod stand_ins;
