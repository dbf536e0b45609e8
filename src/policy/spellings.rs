//! The ways in which some router or server might read a path.

use percent_encoding::percent_decode_str;

/// Whether a path can be read in only one way, but for the case of its letters and a final slash.
#[inline]
pub(super) fn is_plain(path: &str) -> bool {
    let mut previous = 0;
    path.bytes().fold(true, |is_plain, byte| {
        let is_pair = matches!((previous, byte), (b'/', b'/' | b'.') | (b'.', b'.'));
        previous = byte;
        is_plain & !is_pair & (byte != b'%') & byte.is_ascii()
    })
}

/// The path as it is, and every other reading of it. There are 17 at most.
///
/// Each step is one that a server may or may not take. axum's `nest_service` drops just one extra slash.
pub(super) fn spellings(path: &str) -> Vec<String> {
    let mut all = vec![decoded(path), percent_decode_str(path).decode_utf8_lossy().into_owned()];
    all.dedup();
    let with_fewer_slashes = all.iter().filter(|it| it.contains("//"));
    let with_fewer_slashes = with_fewer_slashes.flat_map(|it| {
        [without_slash(it, it.find("//")), without_slash(it, it.rfind("//")), merged(it)]
    });
    all.extend(with_fewer_slashes.collect::<Vec<_>>());
    let resolved = all.iter().filter(|it| it.contains("/.")).map(|it| merged(&without_dots(it)));
    all.extend(resolved.collect::<Vec<_>>());
    all.push(path.into());
    all.sort_unstable();
    all.dedup();
    all
}

/// Undoes percent-encoding, but for slashes.
pub(super) fn decoded(path: &str) -> String {
    let path = path.replace("%2F", "%252F").replace("%2f", "%252F");
    percent_decode_str(&path).decode_utf8_lossy().into_owned()
}

/// Whether a server further on might find a step to a parent in it, as some do in `/static/..;/login`.
pub(super) fn may_climb(path: &str) -> bool {
    path.split(['/', '\\', ';']).any(|part| part == "..")
}

fn without_slash(path: &str, place: Option<usize>) -> String {
    place.map_or_else(|| path.into(), |place| [&path[..place], &path[place + 1..]].concat())
}

/// Makes each run of slashes one.
fn merged(path: &str) -> String {
    let mut previous = None;
    path.chars().filter(|next| previous.replace(*next) != Some('/') || *next != '/').collect()
}

fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    let end = if path.ends_with("/.") || path.ends_with("/..") { "/" } else { "" };
    format!("/{}{end}", kept.join("/"))
}
