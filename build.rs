//! Has the linker keep the bundled OpenSSL apart, so that the server can unmap it.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

const SCRIPT: &str = "src/openssl.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    println!("cargo::rustc-check-cfg=cfg(openssl_apart)");
    if env::var_os("CARGO_FEATURE_COMMANDS").is_none() {
        return;
    }
    let argument = format!("-T{}", Path::new(env!("CARGO_MANIFEST_DIR")).join(SCRIPT).display());
    if linker_takes(&argument) {
        println!("cargo::rustc-link-arg-bins={argument}");
        println!("cargo::rustc-cfg=openssl_apart");
    }
}

/// GNU ld and lld read linker scripts. mold and gold do not.
fn linker_takes(argument: &str) -> bool {
    let variable = |name| env::var(name).expect("cargo sets it");
    let source = Path::new(&variable("OUT_DIR")).join("probe.rs");
    std::fs::write(&source, "fn main() {}").expect("OUT_DIR can be written");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).args(["--out-dir", &variable("OUT_DIR"), "--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).stderr(Stdio::null());
    rustc.status().is_ok_and(|status| status.success())
}
