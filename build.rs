//! Copies the README and the manual for rustdoc, with links and pictures that work there. No code depends on it.

use std::path::Path;
use std::{env, fs, io};

const SOURCE_ON_DOCS_RS: &str = "https://docs.rs/crate/atomic-limiter/latest/source";

fn main() -> io::Result<()> {
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    let mut pages = vec!["README.md".into(), "CHANGELOG.md".into()];
    for entry in fs::read_dir("docs")? {
        pages.push(entry?.path());
    }
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let folder = page.parent().expect("it is a file");
        let text = fs::read_to_string(page)?;
        let (_title, body) = text.split_once('\n').unwrap_or_default();
        let copy = Path::new(&out).join(page.file_name().expect("it is a file"));
        fs::write(copy, with_links_to_types(&with_new_targets(body, folder)?))?;
    }
    for path in ["README.md", "CHANGELOG.md", "docs"] {
        println!("cargo::rerun-if-changed={path}");
    }
    Ok(())
}

fn with_new_targets(text: &str, folder: &Path) -> io::Result<String> {
    let mut pieces = text.split("](");
    let mut copy = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (target, rest) = piece.split_once(')').unwrap_or_default();
        copy += &format!("]({}){rest}", new_target(target, folder)?);
    }
    Ok(copy)
}

fn new_target(target: &str, folder: &Path) -> io::Result<String> {
    let (file, heading) = target.split_at(target.find('#').unwrap_or(target.len()));
    let path = file.trim_start_matches("../");
    Ok(match path.trim_start_matches("docs/").strip_suffix(".md") {
        _ if file.is_empty() || file.starts_with("https:") => target.into(),
        // docs.rs serves no picture of a crate's own, so it goes in the page.
        _ if file.ends_with(".svg") => {
            let bytes = fs::read(folder.join(file))?.into_iter().map(|byte| format!("%{byte:02x}"));
            format!("data:image/svg+xml,{}", bytes.collect::<String>())
        }
        None | Some("CONTRIBUTING") => format!("{SOURCE_ON_DOCS_RS}/{path}"),
        Some("README") => format!("crate{heading}"),
        Some(page) => format!("crate::manual::{}{heading}", page.to_lowercase().replace('-', "_")),
    })
}

/// Links the names of the main types, outside snippets and other links.
fn with_links_to_types(text: &str) -> String {
    let is_type = |name: &str| {
        ["Limiter", "::Limits", "::Pacer"].iter().any(|end| name.ends_with(end))
            || ["Throttled", "AtomicBucket"].iter().any(|start| name.starts_with(start))
    };
    let is_path = |name: &str| name.chars().all(|letter| letter.is_alphabetic() || letter == ':');
    let mut is_snippet = false;
    let lines = text.lines().map(|line| {
        is_snippet ^= line.starts_with("```");
        let names = line.split('`').skip(1).step_by(2).filter(|it| is_path(it) && is_type(it));
        names.filter(|_| !is_snippet).fold(line.to_owned(), |line, name| {
            line.replace(&format!(" `{name}`"), &format!(" [`{name}`](crate::{name})"))
        })
    });
    lines.collect::<Vec<_>>().join("\n")
}
