//! One pattern, read from its text.

use super::spellings::decoded;

const MAX_BYTES: usize = 2_048;
pub(super) const MAX_PARAMETERS: usize = 20;

/// A *route* is a path with these marks in it. No pattern has a brace of its own, so they mean nothing else.
///
/// A parameter matches up to the next slash. It can be empty, unless it ends the path.
pub(super) const PARAMETER: u8 = b'{';
/// It ends a route, and matches one byte or more.
pub(super) const REST: u8 = b'}';

pub(super) struct Pattern {
    /// With none it is for every method.
    pub(super) method: Option<String>,
    /// It matches a path that any of these does, and with none it matches them all. They are encoded as they were
    /// written.
    pub(super) routes: Vec<String>,
}

impl Pattern {
    /// An error quotes the text.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let start = || text.chars().take(100).collect::<String>();
        Self::read(text).map_err(|cause| format!("{:?} {cause}", start()))
    }

    /// Whether it matches just one path.
    pub(super) fn is_whole_path(&self) -> bool {
        matches!(&self.routes[..], [route] if !route.contains([PARAMETER, REST].map(char::from)))
    }

    /// It gives `false` only if no request could match both.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let has_common_method = match (self.method.as_deref(), other.method.as_deref()) {
            (Some("GET"), Some("HEAD")) | (Some("HEAD"), Some("GET")) => true,
            (Some(own), Some(others)) => own == others,
            _ => true,
        };
        let is_same_so_far = self.start().zip(other.start()).all(|(own, others)| own == others);
        has_common_method && is_same_so_far
    }

    /// The part of its path that every spelling starts with.
    fn start(&self) -> impl Iterator<Item = u8> {
        let is_plain = |byte: &u8| byte.is_ascii() && ![PARAMETER, REST, b'%'].contains(byte);
        let route = self.routes.first().map_or("", String::as_str);
        route.bytes().take_while(is_plain).map(|byte| byte.to_ascii_lowercase())
    }

    fn read(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text.matches('{').count() > MAX_PARAMETERS {
            return Err(format!("is over {MAX_BYTES} bytes or {MAX_PARAMETERS} parameters"));
        }
        let is_method =
            |word: &str| word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] => (None, path),
            [method, path] if is_method(method) => (Some(method.to_ascii_uppercase()), path),
            _ => {
                return Err(
                    "must be a path, or one method and a path, such as \"POST /login\"".into()
                );
            }
        };
        if matches!(method.as_deref(), Some("ANY" | "ALL")) {
            return Err("names no real method; leave the method out to match them all".into());
        }
        Ok(Self { method, routes: routes(path)? })
    }
}

fn routes(path: &str) -> Result<Vec<String>, &'static str> {
    if path == "*" {
        return Ok(Vec::new());
    }
    let stem = path.strip_suffix('*').unwrap_or(path);
    let braces = |text: &str| text.matches(['{', '}']).count();
    if !stem.starts_with('/') {
        return Err("must have a path that starts with \"/\", or \"*\" for every path");
    } else if stem.contains(['?', '#']) {
        return Err("has a query or a fragment, and only the path is matched");
    } else if stem.contains("/:") || stem.contains('<') || stem.replace("{*", "").contains('*') {
        return Err("needs {name} for a part of the path; a \"*\" can only come last");
    } else if braces(&decoded(stem)) > braces(stem) || stem.contains("{{") {
        return Err("has a brace that is not part of a {name}");
    }
    let segments: Option<Vec<_>> = stem.split('/').map(with_mark).collect();
    let route = segments.ok_or("has a {name} that is not the end of its segment")?.join("/");
    let rest = char::from(REST);
    let has_star = stem != path;
    if route.strip_suffix(rest).unwrap_or(&route).contains(rest) || has_star && stem.ends_with('}')
    {
        return Err("is not a route: nothing can follow {*name}, and no \"*\" can follow {name}");
    }
    let longer = has_star.then(|| format!("{route}{rest}"));
    Ok([route].into_iter().chain(longer).collect())
}

/// Puts a mark in place of a segment's `{name}` or `{*name}`.
fn with_mark(segment: &str) -> Option<String> {
    let Some((start, name)) = segment.split_once('{') else {
        return (!segment.contains('}')).then(|| segment.to_owned());
    };
    let name = name.strip_suffix('}').filter(|it| !it.is_empty() && !it.contains(['{', '}']))?;
    let mark = if name.starts_with('*') { REST } else { PARAMETER };
    (!start.contains('}')).then(|| format!("{start}{}", char::from(mark)))
}
