//! Which limits a request's method and path match.
//!
//! A router gives only the best match, and we need them all. So patterns that could match the same path go
//! in different routers. There are then about as many routers as patterns that one path can match, however
//! many patterns there are.

use super::error::ConfigError;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeMap;

pub(super) const MAX_PATTERNS: usize = 10_000;
const MAX_BYTES: usize = 2_048;
const MAX_PARAMETERS: usize = 20;

/// Limits by their numbers.
pub(super) type Matched = SmallVec<[usize; 8]>;

type Router = matchit::Router<Vec<Rule>>;

/// What a pattern is for.
#[derive(Clone, Copy)]
pub(super) enum PatternTarget {
    Exemption,
    Limit(usize),
}

/// A pattern without its path. With no method it is for all of them.
struct Rule {
    method: Option<String>,
    target: PatternTarget,
}

pub(super) struct Patterns {
    on_every_path: Vec<Rule>,
    routers: Vec<Router>,
}

/// Patterns that have been read, by their routes.
#[derive(Default)]
pub(super) struct PatternList {
    on_every_path: Vec<Rule>,
    by_route: BTreeMap<String, Vec<Rule>>,
}

impl PatternList {
    pub(super) fn add(&mut self, text: &str, target: PatternTarget) -> Result<(), ConfigError> {
        let (method, routes) = parse(text)
            .map_err(|cause| ConfigError::new(format!("{:?} {cause}", shortened(text))))?;
        let rule = || Rule { method: method.clone(), target };
        if routes.is_empty() {
            self.on_every_path.push(rule());
        }
        routes.into_iter().for_each(|route| self.by_route.entry(route).or_default().push(rule()));
        Ok(())
    }

    /// Gives `None` if there is no pattern.
    pub(super) fn build(self) -> Option<Patterns> {
        let (routes, rules): (Vec<_>, Vec<_>) = self.by_route.into_iter().unzip();
        let mut routers: Vec<(Router, Vec<Vec<Segment>>)> = Vec::new();
        for (route, rules) in routes.iter().zip(rules) {
            let segments: Vec<_> = route.split('/').map(Segment::new).collect();
            let is_apart = |others: &[Vec<_>]| !others.iter().any(|it| may_overlap(it, &segments));
            let place =
                routers.iter().position(|(_, others)| is_apart(others)).unwrap_or_else(|| {
                    routers.push(Default::default());
                    routers.len() - 1
                });
            routers[place].0.insert(route, rules).expect("it is valid, and overlaps no other");
            routers[place].1.push(segments);
        }
        let routers: Vec<_> = routers.into_iter().map(|(router, _)| router).collect();
        let is_empty = routers.is_empty() && self.on_every_path.is_empty();
        (!is_empty).then_some(Patterns { on_every_path: self.on_every_path, routers })
    }
}

impl Patterns {
    /// The limits that match, in no order and perhaps twice. It gives `None` if the request is exempt.
    ///
    /// A router may read a path in other ways too: as middleware has `rewritten` it, or without extra
    /// slashes after the prefix of a nested service. Then the limits of every reading apply, and the request is
    /// exempt only if they all are.
    pub(super) fn find(
        &self,
        method: &str,
        path: &str,
        rewritten: Option<&str>,
    ) -> Option<Matched> {
        let (mut matched, mut is_exempt) = (Matched::new(), true);
        for path in [path].into_iter().chain(rewritten) {
            is_exempt &= self.read(method, path, &mut matched);
            if path.as_bytes().windows(2).skip(1).any(|pair| pair == b"//") {
                let mut merged: Vec<_> = path.chars().collect();
                merged.dedup_by(|next, last| (*last, *next) == ('/', '/'));
                for path in [path.replacen("//", "/", 1), merged.into_iter().collect()] {
                    is_exempt &= self.read(method, &path, &mut matched);
                }
            }
        }
        (!is_exempt).then_some(matched)
    }

    /// Whether every request that a valid pattern matches is exempt.
    pub(super) fn exempts_all_of(&self, pattern: &str) -> bool {
        let Ok((method, routes)) = parse(pattern) else { return false };
        // No pattern has this method, a brace in its path or so many parameters.
        let (method, rest) = (method.as_deref().unwrap_or("?"), "{/".repeat(MAX_PARAMETERS + 1));
        let is_exempt = |path: &str| self.read(method, path, &mut Matched::new());
        is_exempt("*")
            || (!routes.is_empty()
                && routes
                    .iter()
                    .all(|it| is_exempt(&it.replace("{*rest}", &rest).replace('%', "%25"))))
    }

    /// Adds the limits that match one reading of a path, and says whether that is exempt.
    fn read(&self, method: &str, path: &str, matched: &mut Matched) -> bool {
        let (decoded, mut is_exempt) = (decoded(path), false);
        let routed =
            self.routers.iter().filter_map(|it| Some((it.at(&decoded).ok()?.value, Some(it))));
        for (rules, router) in [(&self.on_every_path, None)].into_iter().chain(routed) {
            for rule in rules.iter().filter(|rule| rule.covers(method)) {
                match rule.target {
                    PatternTarget::Limit(limit) => matched.push(limit),
                    PatternTarget::Exemption => {
                        is_exempt |= !router.is_some_and(|it| is_disguised(it, path, &decoded));
                    }
                }
            }
        }
        is_exempt
    }
}

impl Rule {
    fn covers(&self, method: &str) -> bool {
        self.method.as_ref().is_none_or(|own| {
            own.eq_ignore_ascii_case(method)
                || (own == "GET" && method.eq_ignore_ascii_case("HEAD"))
        })
    }
}

/// The method, and the routes in `matchit`'s syntax. There are none if every path matches.
fn parse(text: &str) -> Result<(Option<String>, Vec<String>), String> {
    if text.len() > MAX_BYTES || text.matches('{').count() > MAX_PARAMETERS {
        return Err(format!("is over {MAX_BYTES} bytes or {MAX_PARAMETERS} parameters"));
    }
    let is_method =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [path] => (None, path),
        [method, path] if is_method(method) => (Some(method.to_ascii_uppercase()), path),
        _ => return Err("must be a path, or one method and a path, such as \"POST /login\"".into()),
    };
    if matches!(method.as_deref(), Some("ANY" | "ALL")) {
        return Err("names no real method; leave the method out to match them all".into());
    }
    if path == "*" {
        return Ok((method, Vec::new()));
    }
    let (stem, matches_rest) = path.strip_suffix('*').map_or((path, false), |stem| (stem, true));
    if !stem.starts_with('/') {
        return Err("must have a path that starts with \"/\", or \"*\" for every path".into());
    } else if stem.contains(['?', '#']) {
        return Err("has a query or a fragment, and only the path is matched".into());
    } else if stem.contains("/:") || stem.contains('<') || stem.replace("{*", "").contains('*') {
        return Err("needs {name} for a part of the path; a \"*\" can only come last".into());
    } else if ["%7b", "%7d"].iter().any(|brace| stem.to_ascii_lowercase().contains(brace))
        || stem.contains("{{")
    {
        return Err("has a brace that is not part of a {name}".into());
    }
    let stem =
        without_names(&decoded(stem)).ok_or("has a {name} that is not the end of its segment")?;
    let rest = matches_rest.then(|| format!("{stem}{{*rest}}"));
    let routes: Vec<_> = [stem].into_iter().chain(rest).collect();
    let check = |route| {
        matchit::Router::new().insert(route, ()).map_err(|error| format!("is not a route: {error}"))
    };
    routes.iter().try_for_each(check)?;
    Ok((method, routes))
}

/// Gives every parameter the same name, so that patterns which differ only in those share a route.
fn without_names(path: &str) -> Option<String> {
    let segments = path.split('/').map(|segment| match segment.split_once('{') {
        None => (!segment.contains('}')).then(|| segment.to_owned()),
        Some((start, name)) => {
            let name = name
                .strip_suffix('}')
                .filter(|name| !name.is_empty() && !name.contains(['{', '}']))?;
            let parameter = if name.starts_with('*') { "{*rest}" } else { "{part}" };
            (!start.contains('}')).then(|| format!("{start}{parameter}"))
        }
    });
    Some(segments.collect::<Option<Vec<_>>>()?.join("/"))
}

/// What is between two slashes of a route.
#[derive(Clone, Copy)]
struct Segment<'a> {
    /// All of it, or what comes before its parameter.
    start: &'a str,
    has_parameter: bool,
    matches_rest: bool,
}

impl<'a> Segment<'a> {
    fn new(text: &'a str) -> Self {
        let (start, parameter) = text.split_once('{').unwrap_or((text, ""));
        Self {
            start,
            has_parameter: !parameter.is_empty(),
            matches_rest: parameter.starts_with('*'),
        }
    }
}

/// Whether one path might match both routes.
fn may_overlap(a: &[Segment<'_>], b: &[Segment<'_>]) -> bool {
    for (a, b) in a.iter().zip(b) {
        let covers =
            |a: &Segment<'_>, b: &Segment<'_>| a.has_parameter && b.start.starts_with(a.start);
        if !(a.start == b.start || covers(a, b) || covers(b, a)) {
            return false;
        } else if a.matches_rest || b.matches_rest {
            return true;
        }
    }
    a.len() == b.len()
}

/// Undoes percent-encoding, but for slashes, which no router takes for the end of a segment.
fn decoded(path: &str) -> Cow<'_, str> {
    if !path.contains('%') {
        return path.into();
    }
    let path = path.replace("%2F", "%252F").replace("%2f", "%252F");
    percent_decode_str(&path).decode_utf8_lossy().into_owned().into()
}

/// Whether a path may look exempt and lead somewhere else. axum does not route `/%68ealth` to `/health`, and
/// a server further on may read `/static/../login` as `/login`.
fn is_disguised(router: &Router, path: &str, decoded: &str) -> bool {
    let needs_no_escape = |byte: u8| byte.is_ascii_graphic() && !b"%/?#<>`".contains(&byte);
    let mut escapes = path.split('%').skip(1).filter_map(|rest| rest.get(..2));
    (escapes.any(|hex| u8::from_str_radix(hex, 16).is_ok_and(needs_no_escape))
        && router.at(path).is_err())
        || (decoded.contains("..")
            && decoded.replace("%2F", "/").split(['/', '\\', ';']).any(|part| part == ".."))
}

fn shortened(text: &str) -> String {
    text.chars().take(100).collect()
}
