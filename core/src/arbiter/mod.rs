//! What to do when real memory runs short.
