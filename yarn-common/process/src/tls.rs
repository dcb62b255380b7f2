//! The cryptography of a process's HTTP clients.

/// Call it before building a client, which wants a provider even for plain HTTP.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler")]
pub fn install_provider() {
    // This fails only if the program has chosen one already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
