//! The manual. Start with the [guide].

/// Each page is the copy that `build.rs` has made.
macro_rules! pages {
    ($($(#[$summary:meta])* $module:ident: $file:literal,)*) => {
        $(
            $(#[$summary])*
            ///
            #[doc = include_str!(concat!(env!("OUT_DIR"), "/", $file))]
            pub mod $module {}
        )*
    };
}

pages! {
    /// Taking, waiting, keys and quotas.
    guide: "guide.md",
    /// Recipes for servers.
    servers: "servers.md",
    /// Every setting of a server's layer, and its answers.
    config: "config.md",
    /// Recipes for clients.
    clients: "clients.md",
    /// Limits that replicas share.
    redis: "redis.md",
    /// Saving state through a restart.
    snapshots: "snapshots.md",
    /// Moving over from governor.
    from_governor: "from-governor.md",
    /// The word, the loop, the clock, and what loom proves.
    how_it_works: "how-it-works.md",
    /// Every figure, and how it was measured.
    performance: "performance.md",
    /// What is new, and how to upgrade.
    changelog: "CHANGELOG.md",
}
