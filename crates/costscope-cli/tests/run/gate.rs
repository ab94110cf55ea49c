//! Limits on recordings that lack part of a run.
