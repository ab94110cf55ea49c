//! Lists the modules under `web`, so that none can be left out of the page.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn find_modules(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            find_modules(&path, found)?;
        } else if path.extension().is_some_and(|it| it == "js") {
            found.push(path);
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=web");
    let (mut paths, mut list) = (Vec::new(), String::new());
    find_modules(Path::new("web"), &mut paths)?;
    paths.sort();
    for path in paths {
        let name = path.strip_prefix("web")?.with_extension("");
        list += &format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),"
        );
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("modules.rs"), format!("&[{list}]"))?)
}
