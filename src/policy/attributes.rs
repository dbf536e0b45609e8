//! What a policy may ask about a request.

use super::address::Address;
use crate::quota::Quota;
use std::borrow::Cow;

/// A request, as a policy sees it. Each answer is worked out only if a limit needs it.
///
/// The last five are for what a description cannot hold, such as a program's own closures. A
/// limit is given by its place in the description.
pub(crate) trait Attributes {
    fn method(&self) -> &str;

    /// The whole path, as the router reads it.
    fn path(&self) -> &str;

    /// The whole path as it now is, if middleware has changed it since the router first read it.
    fn rewritten_path(&self) -> Option<String>;

    fn header(&self, name: &str) -> Option<&str>;

    /// The client's address, with any trusted proxies already seen through.
    fn address(&self) -> Option<Address>;

    fn is_exempt(&self) -> bool;

    /// The tokens that it takes from a limit. At zero, the limit does not apply.
    fn cost(&self, limit: usize) -> u64;

    /// Its key under a limit that is [`Per::Key`](super::Per::Key).
    fn key(&self, limit: usize) -> Option<String>;

    /// The name of the plan of a key that no plan lists.
    fn plan(&self, limit: usize, key: &str) -> Option<Cow<'static, str>>;

    /// A quota that comes before the limit's own and any plan's.
    fn quota(&self, limit: usize) -> Option<Quota>;
}
