//! Moves of single patches.
