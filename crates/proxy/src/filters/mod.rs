//! What annotations do to a request and its response.
