//! Which limits a request's method and path match.
//!
//! In doubt, a limit applies and an exemption does not. A request can have several *readings*, and a limit applies
//! if its pattern matches any. An exemption, or a limit's exception, holds only if it matches them all, or is the
//! very path that was sent.

use super::error::ConfigError;
use super::head::Head;
use super::limit::Limit;
use super::pattern::{MAX_PARAMETERS, Pattern, REST};
use super::routes::Routes;
use super::spellings::{decoded, is_plain, may_climb, spellings};
use crate::limiter::Priority;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;
use std::convert::identity;

/// Each exception is checked against each `match` of its limit, unless that makes more pairs than this.
const MOST_PAIRS: usize = 2_500;

/// The limits that stand for priorities: a low pattern within a high one, any request that is not high, and any other
/// low pattern.
const LOW_WITHIN_HIGH: usize = 0;
const NOT_HIGH: usize = 1;
const LOW: usize = 2;

/// Limits by their numbers.
pub(crate) type Matched = SmallVec<[usize; 8]>;

pub(super) struct Patterns {
    /// The limits that have no `match`.
    everywhere: Vec<usize>,
    /// Their routes are decoded and in lower case. Each is there with a final slash and without.
    limits: Option<Rules<usize>>,
    exemptions: Option<Rules<Exemption>>,
    /// Those of them that have no parameter and no `*`.
    whole_paths: Option<Rules<Exemption>>,
    /// Whether any pattern names a method.
    has_methods: bool,
}

/// What a request is let off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exemption {
    EveryLimit,
    Limit(usize),
}

type Exemptions = SmallVec<[Exemption; 4]>;

struct Rules<T> {
    on_every_path: Vec<Rule<T>>,
    routes: Routes<Rule<T>>,
}

/// A pattern without its path, and what it is for.
#[derive(Clone)]
struct Rule<T> {
    method: Option<String>,
    target: T,
}

impl Patterns {
    pub(super) fn new(limits: &[Limit], exempt_paths: &[String]) -> Result<Self, ConfigError> {
        let exempt = parse(exempt_paths).map_err(|error| error.at("exempt_paths"))?;
        let own = limits.iter().map(|limit| {
            let parse =
                |field, texts| parse(texts).map_err(|it| it.at(field).in_limit(&limit.name));
            let matching = parse("match", limit.patterns.as_deref().unwrap_or_default())?;
            Ok((matching, parse("except", &limit.exceptions)?))
        });
        let own = own.collect::<Result<Vec<_>, ConfigError>>()?;
        let mut matching = Vec::new();
        let mut exemptions: Vec<_> = exempt.iter().map(|it| (it, Exemption::EveryLimit)).collect();
        for (number, (patterns, exceptions)) in own.iter().enumerate() {
            matching.extend(patterns.iter().map(|it| (it, number)));
            exemptions.extend(exceptions.iter().map(|it| (it, Exemption::Limit(number))));
        }
        let everywhere = (0..limits.len()).filter(|it| limits[*it].patterns.is_none());
        let patterns = Self::of_rules(everywhere.collect(), &matching, &exemptions);
        let everything = Pattern { method: None, routes: Vec::new() };
        if patterns.exempts_all_of(&everything, Exemption::EveryLimit) {
            let cause = "it exempts every request; set shadow to stop refusing";
            return Err(ConfigError::new(cause).at("exempt_paths"));
        }
        for (number, (limit, (matching, exceptions))) in limits.iter().zip(&own).enumerate() {
            let checked = patterns.check(number, limit, matching, exceptions);
            checked.map_err(|cause| ConfigError::new(cause).in_limit(&limit.name))?;
        }
        Ok(patterns)
    }

    /// Those that [`priority`](Self::priority) reads. A low priority is a limit, and a high one is an exemption.
    pub(super) fn of_priorities(
        low: &[String],
        high: &[String],
    ) -> Result<Option<Self>, ConfigError> {
        let lows = parse(low).map_err(|error| error.at("low_priority"))?;
        let highs = parse(high).map_err(|error| error.at("high_priority"))?;
        let exempting = |it| (it, Exemption::Limit(NOT_HIGH));
        let exemptions = Vec::from_iter(highs.iter().map(exempting));
        let is_within = |others: &Self, it| others.exempts_all_of(it, Exemption::Limit(NOT_HIGH));
        let within_high = Self::of_rules(Vec::new(), &[], &exemptions);
        let class = |it| if is_within(&within_high, it) { LOW_WITHIN_HIGH } else { LOW };
        let matching = Vec::from_iter(lows.iter().map(|it| (it, class(it))));
        let inner = matching.iter().filter(|(_, class)| *class == LOW_WITHIN_HIGH);
        let inner = Vec::from_iter(inner.map(|(it, _)| exempting(it)));
        let within_inner = Self::of_rules(Vec::new(), &[], &inner);
        if let Some((text, _)) =
            high.iter().zip(&highs).find(|(_, it)| is_within(&within_inner, it))
        {
            let cause = format!("{text:?} would do nothing, since low_priority has it too");
            return Err(ConfigError::new(cause).at("high_priority"));
        }
        let has_any = !(low.is_empty() && high.is_empty());
        Ok(has_any.then(|| Self::of_rules(vec![NOT_HIGH], &matching, &exemptions)))
    }

    fn of_rules(
        everywhere: Vec<usize>,
        matching: &[(&Pattern, usize)],
        exemptions: &[(&Pattern, Exemption)],
    ) -> Self {
        let whole = Vec::from_iter(exemptions.iter().copied().filter(|(it, _)| it.is_whole_path()));
        Self {
            whole_paths: Rules::new(&whole, routes_of_exemption),
            everywhere,
            limits: Rules::new(matching, routes_of_limit),
            exemptions: Rules::new(exemptions, routes_of_exemption),
            has_methods: matching.iter().any(|(it, _)| it.method.is_some())
                || exemptions.iter().any(|(it, _)| it.method.is_some()),
        }
    }

    pub(super) fn priority(&self, head: &Head<'_>) -> Priority {
        match self.find(head, &mut Matched::new()).unwrap_or_default() {
            [LOW_WITHIN_HIGH, ..] | [NOT_HIGH, LOW] => Priority::Low,
            [NOT_HIGH] => Priority::Normal,
            _ => Priority::High,
        }
    }

    /// The limits that apply to a request, in order, or `None` if it is exempt. The list may be kept in `matched`.
    #[inline(always)]
    pub(super) fn find<'a>(
        &'a self,
        head: &Head<'_>,
        matched: &'a mut Matched,
    ) -> Option<&'a [usize]> {
        if self.limits.is_none() && self.exemptions.is_none() {
            return Some(&self.everywhere);
        }
        self.find_by_path(head, matched)
    }

    fn find_by_path<'a>(
        &'a self,
        head: &Head<'_>,
        matched: &'a mut Matched,
    ) -> Option<&'a [usize]> {
        let method = head.method();
        let path = head.path();
        let mut exemptions = Exemptions::new();
        self.add_limits(method, path, matched);
        self.add_exemptions(method, path, &mut exemptions);
        if self.limits.is_none() && exemptions.is_empty() {
            return Some(&self.everywhere);
        }
        let is_post_too = self.has_methods && method != "POST" && head.may_be_grpc(path);
        let rewritten = head.rewritten_path(path);
        if is_post_too || rewritten.is_some() || !is_plain(path) {
            let methods = [method, "POST"];
            for path in [path].into_iter().chain(rewritten.as_deref()) {
                self.read_each(&methods[..=is_post_too.into()], path, matched, &mut exemptions);
            }
        }
        if exemptions.contains(&Exemption::EveryLimit) {
            return None;
        }
        matched.extend_from_slice(&self.everywhere);
        if matched.len() > 1 {
            matched.sort_unstable();
            matched.dedup();
        }
        if !exemptions.is_empty() {
            exemptions.sort_unstable();
            matched.retain(|limit| exemptions.binary_search(&Exemption::Limit(*limit)).is_err());
        }
        Some(matched)
    }

    /// Adds the limits that any reading of a path matches, and keeps only the exemptions that hold for it. The first
    /// of `methods` is the one that was sent.
    #[cold]
    fn read_each(
        &self,
        methods: &[&str],
        path: &str,
        matched: &mut Matched,
        exemptions: &mut Exemptions,
    ) {
        let mut as_sent = Exemptions::new();
        if let Some(rules) = &self.whole_paths {
            rules.find(|other| methods[0] == other, path, identity, |it| as_sent.push(it));
        }
        for path in spellings(path) {
            for method in methods {
                self.add_limits(method, &in_lower_case(&path), matched);
                // No route matches the empty path, which leaves the patterns that are for every path.
                let mut own = as_sent.clone();
                self.add_exemptions(method, if may_climb(&path) { "" } else { &path }, &mut own);
                own.sort_unstable();
                exemptions.retain(|exemption| own.binary_search(exemption).is_ok());
            }
        }
    }

    #[inline(always)]
    fn add_limits(&self, method: &str, path: &str, matched: &mut Matched) {
        if let Some(rules) = &self.limits {
            let is_method = |other: &str| method.eq_ignore_ascii_case(other);
            rules.find(is_method, path, |byte| byte.to_ascii_lowercase(), |it| matched.push(it));
        }
    }

    #[inline(always)]
    fn add_exemptions(&self, method: &str, path: &str, exemptions: &mut Exemptions) {
        if let Some(rules) = &self.exemptions {
            rules.find(|other| method == other, path, identity, |it| exemptions.push(it));
        }
    }

    /// Finds a pattern of one limit that would do nothing.
    fn check(
        &self,
        number: usize,
        limit: &Limit,
        matching: &[Pattern],
        exceptions: &[Pattern],
    ) -> Result<(), String> {
        for (text, pattern) in limit.patterns.iter().flatten().zip(matching) {
            for (exemption, field) in
                [(Exemption::EveryLimit, "exempt_paths"), (Exemption::Limit(number), "except")]
            {
                if self.exempts_all_of(pattern, exemption) {
                    return Err(format!(
                        "match: {text:?} would do nothing, since {field} covers it"
                    ));
                }
            }
        }
        let is_comparable = (1..=MOST_PAIRS).contains(&(matching.len() * exceptions.len()));
        for (text, exception) in limit.exceptions.iter().zip(exceptions) {
            if exception.method.is_none() && exception.routes.is_empty() {
                return Err("except: it leaves out every request".into());
            } else if is_comparable && !matching.iter().any(|it| it.may_overlap(exception)) {
                return Err(format!(
                    "except: {text:?} would do nothing, since match leaves it out"
                ));
            }
        }
        Ok(())
    }

    /// Whether an exemption holds for all that a pattern matches, when that is spelt as the pattern is.
    fn exempts_all_of(&self, pattern: &Pattern, exemption: Exemption) -> bool {
        // No pattern has this method, a brace in its path or so many parameters.
        let method = pattern.method.as_deref().unwrap_or("?");
        let rest = "{/".repeat(MAX_PARAMETERS + 1);
        let is_exempt = |path: &str| {
            let mut exemptions = Exemptions::new();
            self.add_exemptions(method, path, &mut exemptions);
            exemptions.contains(&exemption)
        };
        let mut paths = pattern.routes.iter().map(|route| route.replace(char::from(REST), &rest));
        is_exempt("") || !pattern.routes.is_empty() && paths.all(|path| is_exempt(&path))
    }
}

impl<T: Copy> Rules<T> {
    /// Gives `None` if there is no pattern. `forms` gives the routes that stand for one as it was written.
    fn new(patterns: &[(&Pattern, T)], forms: fn(&str) -> Vec<String>) -> Option<Self> {
        let mut on_every_path = Vec::new();
        let mut routes = Vec::new();
        for (pattern, target) in patterns {
            let rule = Rule { method: pattern.method.clone(), target: *target };
            let forms = pattern.routes.iter().flat_map(|route| forms(route));
            routes.extend(forms.map(|route| (route, rule.clone())));
            on_every_path.extend(pattern.routes.is_empty().then_some(rule));
        }
        (!patterns.is_empty()).then(|| Self { on_every_path, routes: Routes::new(routes) })
    }

    #[inline(always)]
    fn find(
        &self,
        is_method: impl Fn(&str) -> bool,
        path: &str,
        fold: impl Fn(u8) -> u8,
        mut add: impl FnMut(T),
    ) {
        let covers = |own: &str| is_method(own) || own == "GET" && is_method("HEAD");
        let mut see = |rule: &Rule<T>| {
            if rule.method.as_deref().is_none_or(covers) {
                add(rule.target);
            }
        };
        self.on_every_path.iter().for_each(&mut see);
        self.routes.find(path.as_bytes(), &fold, &mut see);
    }
}

fn parse(texts: &[String]) -> Result<Vec<Pattern>, ConfigError> {
    texts.iter().map(|text| Pattern::parse(text).map_err(ConfigError::new)).collect()
}

fn routes_of_limit(route: &str) -> Vec<String> {
    let route = in_lower_case(&decoded(route));
    let other = match route.strip_suffix('/') {
        Some("") => None,
        Some(shorter) => Some(shorter.to_owned()),
        None => (!route.ends_with(char::from(REST))).then(|| format!("{route}/")),
    };
    [route].into_iter().chain(other).collect()
}

/// A request has a reading as it was sent and one that is decoded, so an exemption needs a route for each.
fn routes_of_exemption(route: &str) -> Vec<String> {
    let as_sent = utf8_percent_encode(route, CONTROLS).to_string();
    let mut routes = vec![as_sent, route.to_owned(), decoded(route)];
    routes.dedup();
    routes
}

/// Each letter by itself, since `str::to_lowercase` gives a sigma a form that depends on what follows.
fn in_lower_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}
