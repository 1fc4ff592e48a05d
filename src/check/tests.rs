//! Lowered IR that the checker must reject.
