//! Small graphs whose times can be checked by hand, random ones, and outside data.

mod answers;
mod corpus;
mod costs;
mod errors;
mod policies;
mod properties;
mod support;
