//! Links the library as a driver is linked.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // It is never unloaded, because its last checks run when the process exits.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
