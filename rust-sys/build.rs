//! Compiles libflatverbs, or finds the system's. Either way, a dependent's build script gets the
//! folder of `flatverbs.h` in `DEP_FLATVERBS_INCLUDE`.

use std::env;
use std::error::Error;
use std::path::PathBuf;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn main() -> Result<(), Box<dyn Error>> {
    if env::var("CARGO_CFG_TARGET_OS")? != "linux"
        || env::var("CARGO_CFG_TARGET_POINTER_WIDTH")? != "64"
    {
        let target = env::var("TARGET")?;
        return Err(format!("flatverbs runs on 64-bit Linux, and the target is {target}").into());
    }
    println!("cargo::metadata=include={}", link()?.display());
    Ok(())
}

#[cfg(feature = "system")]
fn link() -> Result<PathBuf, Box<dyn Error>> {
    pkg_config::Config::new()
        .atleast_version(VERSION)
        .probe("flatverbs")?;
    Ok(pkg_config::get_variable("flatverbs", "includedir")?.into())
}

#[cfg(not(feature = "system"))]
fn link() -> Result<PathBuf, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=csrc");
    println!("cargo::rerun-if-changed=include");
    let mut sources = Vec::new();
    find_sources("csrc".as_ref(), &mut sources)?;
    sources.sort();
    cc::Build::new()
        .files(sources)
        .includes(["include", "csrc"])
        .std("gnu11")
        .define("_GNU_SOURCE", None)
        .define("FVI_VERSION", format!("\"{VERSION}\"").as_str())
        .flag_if_supported("-fno-semantic-interposition")
        .try_compile("flatverbs")?;
    Ok(env::current_dir()?.join("include"))
}

/// The library is every C file under csrc/ but the preload's. CMakeLists.txt has the same rule.
#[cfg(not(feature = "system"))]
fn find_sources(folder: &std::path::Path, sources: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() && !path.starts_with("csrc/preload") {
            find_sources(&path, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "c") {
            sources.push(path);
        }
    }
    Ok(())
}
