//! Lets the `hip_mock` test stand in for the HSA library. The program itself needs no build script.

fn main() {
    println!("cargo::rerun-if-changed=tests/support/build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-tests=-Wl,--export-dynamic-symbol=hsa_*");
    }
}
