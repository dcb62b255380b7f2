fn main() -> Result<(), Box<dyn std::error::Error>> {
    tonic_prost_build::configure().compile_fds(protox::compile(["ipc.proto"], ["proto"])?)?;
    println!("cargo::rerun-if-changed=proto");
    Ok(())
}
