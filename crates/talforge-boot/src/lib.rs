//! Image Factory, cache, user data, seed disks, PXE and libvirt.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
