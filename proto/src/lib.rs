//! The cluster's gRPC API and credentials.
