//! Which Service gets which load-balancer address.
