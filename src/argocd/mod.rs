//! What argoboot knows of Argo CD.

mod component;

pub use component::Component;
