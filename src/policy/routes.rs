//! A tree of routes, which finds every one that matches a path. A router would give only the best.

use super::pattern::{PARAMETER, REST};

/// Routes that start alike share that start. `T` is what a route is for.
pub(super) struct Routes<T> {
    /// What all the routes have next.
    label: Box<[u8]>,
    /// Those of the routes that end there.
    values: Vec<T>,
    /// The others, by their next byte.
    branches: Vec<(u8, Routes<T>)>,
}

impl<T: Clone> Routes<T> {
    pub(super) fn new(mut routes: Vec<(String, T)>) -> Self {
        routes.sort_by(|(one, _), (other, _)| one.cmp(other));
        Self::of_sorted(&routes, 0)
    }

    /// The routes all have the same bytes before `depth`.
    fn of_sorted(routes: &[(String, T)], depth: usize) -> Self {
        let [first, last] = [routes.first(), routes.last()]
            .map(|route| route.map_or(&[][..], |(text, _)| &text.as_bytes()[depth..]));
        let common = first.iter().zip(last).take_while(|(one, other)| one == other).count();
        let depth = depth + common;
        let (ended, longer) = routes.split_at(routes.partition_point(|(it, _)| it.len() == depth));
        let next = |(text, _): &(String, T)| text.as_bytes()[depth];
        let branches = longer.chunk_by(|one, other| next(one) == next(other));
        Self {
            label: first[..common].into(),
            values: ended.iter().map(|(_, value)| value.clone()).collect(),
            branches: branches.map(|it| (next(&it[0]), Self::of_sorted(it, depth))).collect(),
        }
    }

    /// Shows `see` the value of each route that matches. Each byte of the path goes through `fold` first.
    pub(super) fn find(&self, path: &[u8], fold: &impl Fn(u8) -> u8, see: &mut impl FnMut(&T)) {
        let Some(rest) = self.after_label(path, fold) else { return };
        let Some(next) = rest.first().map(|byte| fold(*byte)) else {
            return self.values.iter().for_each(see);
        };
        for (byte, branch) in &self.branches {
            if [next, PARAMETER, REST].contains(byte) {
                branch.find(rest, fold, see);
            }
        }
    }

    /// What is left of a path, if its start matches the label.
    #[inline(always)]
    fn after_label<'p>(&self, mut path: &'p [u8], fold: &impl Fn(u8) -> u8) -> Option<&'p [u8]> {
        for &step in &self.label {
            let (&next, others) = path.split_first()?;
            path = match step {
                PARAMETER => &path[path.iter().take_while(|byte| **byte != b'/').count()..],
                REST => &[],
                _ if step == fold(next) => others,
                _ => return None,
            };
        }
        Some(path)
    }
}
