//! Writes the JavaScript that lets node load a wasm file. The arguments are that file and a folder.
//!
//! It is the part of the `wasm-bindgen` command that the check needs, and builds in a fraction of the time.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (wasm, folder) =
        arguments.next().zip(arguments.next()).ok_or("give a file and a folder")?;
    Ok(wasm_bindgen_cli_support::Bindgen::new().input_path(wasm).nodejs(true)?.generate(folder)?)
}
