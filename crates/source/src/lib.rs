//! Kubernetes objects, from the API or from manifests, as plain data.
