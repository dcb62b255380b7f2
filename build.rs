//! Has the linker put the functions side by side that the daemons and a plain job call.
//!
//! The kernel maps 64 KiB around each page of code that runs. So scattered functions would take more
//! memory, and each start of the program more page faults. A stale list only loses some of that gain.

use std::{env, fs};

/// `bench/hot_functions.py` makes it. A line is a symbol without its hash.
const LIST: &str = "packaging/hot-functions.txt";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={LIST}");
    let variable = |name| env::var(name).unwrap_or_default();
    // mold and gold cannot read such a script.
    let has_own_linker = !variable("RUSTC_LINKER").is_empty()
        || variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") != "release" || has_own_linker {
        return Ok(());
    }
    let list = fs::read_to_string(LIST)?;
    let section = |name| format!("*(.text.{name}* .text.unlikely.{name}*)\n");
    let sections: String = list.lines().map(section).collect();
    let script = format!("{}/hot-functions.ld", variable("OUT_DIR"));
    fs::write(
        &script,
        format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
    )?;
    println!("cargo::rustc-link-arg-bins=-T{script}");
    Ok(())
}
