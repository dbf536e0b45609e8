//! Runs every comparison, and rewrites the tables and the chart of `docs/performance.md`.
//!
//! ```sh
//! cargo bench --all-features --bench report            # everything; needs wrk and redis-server
//! cargo bench --all-features --bench report -- keyed   # one table
//! ```

#[path = "../cases/mod.rs"]
mod cases;
mod chart;
mod contention;
#[path = "../../tests/support/crawl.rs"]
#[allow(dead_code, reason = "only the tests leave out the policy")]
mod crawl;
mod crawls;
mod growth;
mod redis;
mod server;
mod sketch;
mod snapshots;
mod table;
mod takes;
mod waiting;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");

fn machine() -> String {
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cpu = cpu
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or(std::env::consts::ARCH, |(_, name)| name);
    let rustc = std::process::Command::new("rustc").arg("--version").output().unwrap().stdout;
    format!(
        "Measured on {} cores of {cpu}, {}, with {}.\n",
        cases::cores(),
        std::env::consts::OS,
        String::from_utf8_lossy(&rustc).trim()
    )
}

/// Replaces what stands between `<!-- name -->` and `<!-- /name -->`.
fn write(name: &str, text: &str) {
    println!("{text}");
    let path = format!("{DOCS}/performance.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let (before, after) = (page.split_once(&open).unwrap().0, page.split_once(&close).unwrap().1);
    std::fs::write(path, format!("{before}{open}{text}{close}{after}")).unwrap();
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match &words.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        ["--replica", url, start] => return redis::replica(url, start),
        ["--grow", limiter] => return growth::child(limiter),
        _ => {}
    }
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| word == name);
    write("machine", &machine());
    for (name, groups) in cases::sections().into_iter().filter(|(name, _)| is_wanted(name)) {
        write(name, &takes::table(groups));
    }
    let others: [(_, fn() -> String); 9] = [
        ("contention", contention::table),
        ("sketch", sketch::table),
        ("growth", growth::table),
        ("snapshots", snapshots::table),
        ("waiting", waiting::table),
        ("server", server::table),
        ("crawls", crawls::table),
        ("redis", redis::table),
        ("redis-waits", redis::waits_table),
    ];
    others
        .into_iter()
        .filter(|(name, _)| is_wanted(name))
        .for_each(|(name, table)| write(name, &table()));
}
