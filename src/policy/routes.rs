//! A tree of routes, which finds every one that matches a path. A router would give only the best.

use super::pattern::{PARAMETER, REST};

/// Routes that start alike share that start. `T` is what a route is for. The first node is the root.
pub(super) struct Routes<T>(Vec<RouteNode<T>>);

struct RouteNode<T> {
    /// What all of its routes have next.
    label: Box<[u8]>,
    /// Those of the routes that end there.
    values: Vec<T>,
    /// The nodes of the others, by their next byte.
    branches: Vec<(u8, usize)>,
}

impl<T: Clone> Routes<T> {
    pub(super) fn new(mut routes: Vec<(String, T)>) -> Self {
        routes.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut nodes = Vec::new();
        // The routes of each node, and how many of their bytes the nodes above it have.
        let mut planned = vec![(&routes[..], 0)];
        while let Some(&(routes, depth)) = planned.get(nodes.len()) {
            let [first, last] = [routes.first(), routes.last()]
                .map(|route| route.map_or(&[][..], |(text, _)| &text.as_bytes()[depth..]));
            let common = first.iter().zip(last).take_while(|(one, other)| one == other).count();
            let depth = depth + common;
            let (ended, longer) =
                routes.split_at(routes.partition_point(|(it, _)| it.len() == depth));
            let next = |(text, _): &(String, T)| text.as_bytes()[depth];
            let mut branches = Vec::new();
            for branch in longer.chunk_by(|one, other| next(one) == next(other)) {
                branches.push((next(&branch[0]), planned.len()));
                planned.push((branch, depth));
            }
            let values = ended.iter().map(|(_, value)| value.clone()).collect();
            nodes.push(RouteNode { label: first[..common].into(), values, branches });
        }
        Self(nodes)
    }

    /// Shows `see` the value of each route that matches. Each byte of the path goes through `fold` first.
    #[inline]
    pub(super) fn find(&self, path: &[u8], fold: &impl Fn(u8) -> u8, see: &mut impl FnMut(&T)) {
        self.find_from(0, path, fold, see);
    }

    /// It calls itself only at a mark, of which a route has few.
    fn find_from(
        &self,
        mut node: usize,
        mut path: &[u8],
        fold: &impl Fn(u8) -> u8,
        see: &mut impl FnMut(&T),
    ) {
        loop {
            let RouteNode { label, values, branches } = &self.0[node];
            let Some(rest) = after_label(label, path, fold) else { return };
            let Some(next) = rest.first().map(|byte| fold(*byte)) else {
                return values.iter().for_each(see);
            };
            let mut literal = None;
            for &(byte, branch) in branches {
                match byte {
                    PARAMETER | REST => self.find_from(branch, rest, fold, see),
                    _ if byte == next => literal = Some(branch),
                    _ => {}
                }
            }
            let Some(branch) = literal else { return };
            node = branch;
            path = rest;
        }
    }
}

/// What is left of a path, if its start matches a label.
#[inline(always)]
fn after_label<'p>(label: &[u8], mut path: &'p [u8], fold: &impl Fn(u8) -> u8) -> Option<&'p [u8]> {
    for &step in label {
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
