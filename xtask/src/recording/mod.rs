//! What real nodes answer along a timeline.
