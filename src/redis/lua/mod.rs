//! The script that runs in Redis, put together from its files.

/// Makes a file a module, which `use` in `bucket.lua` runs if a call needs it.
macro_rules! module {
    ($name:literal) => {
        concat!("if name == '", $name, "' then\n", include_str!(concat!($name, ".lua")), "end\n")
    };
}

pub(super) const SOURCE: &str = concat!(
    include_str!("bucket.lua"),
    "function make(name)\n",
    module!("windows"),
    module!("past"),
    module!("settle"),
    module!("line"),
    module!("permits"),
    module!("fields"),
    module!("text"),
    "end\n",
    include_str!("steps.lua"),
);
