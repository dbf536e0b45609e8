//! Which server the Sentinels say is the master.
//!
//! Each Sentinel is asked four times a second, on a link of its own, so one that hangs holds up no other. Asking only
//! after a failure would not do. In a planned failover the old master goes on taking writes for some seconds, and
//! those are then thrown away. Of answers that differ, the one with the latest epoch counts.

use super::failure::Failure;
use super::link::{CONNECT_TIMEOUT, Link, NodeAddress, PAUSE, within};
use std::collections::HashMap;
use tokio::sync::watch;

/// What the Sentinels have said so far.
#[derive(Clone)]
pub(super) struct Sentinels(watch::Receiver<SentinelReports>);

struct SentinelReports {
    /// Each Sentinel's latest answer.
    latest: Vec<Option<Result<Report, Failure>>>,
    /// It stays if they all fall silent.
    master: Option<(String, u16)>,
    failovers: u64,
}

struct Report {
    epoch: u64,
    master: (String, u16),
}

impl Sentinels {
    /// Starts to ask each of them for the master of this `name`.
    pub(super) fn start(addresses: &[NodeAddress], name: &str) -> Self {
        let latest = addresses.iter().map(|_| None).collect();
        let (sender, reports) =
            watch::channel(SentinelReports { latest, master: None, failovers: 0 });
        for (index, address) in addresses.iter().cloned().enumerate() {
            let sender = sender.clone();
            let name = name.to_owned();
            tokio::spawn(async move {
                let mut link = None;
                loop {
                    let report = ask(&address, &mut link, &name).await;
                    sender.send_modify(|reports| reports.add(index, report));
                    tokio::time::sleep(PAUSE).await;
                }
            });
        }
        Self(reports)
    }

    /// How many times the master has changed.
    pub(super) fn failovers(&self) -> u64 {
        self.0.borrow().failovers
    }

    /// The master's host and port. It waits until one Sentinel has named it, or all have failed.
    pub(super) async fn master(mut self) -> Result<(String, u16), Failure> {
        let is_known =
            |it: &SentinelReports| it.master.is_some() || it.latest.iter().all(Option::is_some);
        let reports = self.0.wait_for(is_known).await.map_err(|_| Failure::stopped())?;
        reports.master.clone().ok_or_else(|| {
            let failures = reports.latest.iter().flatten().filter_map(|it| it.as_ref().err());
            let clearest = failures.max_by_key(|it| matches!(it, Failure::TurnedAway(_)));
            clearest.cloned().unwrap_or_else(Failure::stopped)
        })
    }
}

impl SentinelReports {
    fn add(&mut self, index: usize, report: Result<Report, Failure>) {
        self.latest[index] = Some(report);
        let is_known = |report: &Report| self.master.as_ref() == Some(&report.master);
        let best = self.latest.iter().flatten().flatten().max_by_key(|it| (it.epoch, is_known(it)));
        if let Some(best) = best.filter(|best| !is_known(best)) {
            self.failovers += u64::from(self.master.is_some());
            self.master = Some(best.master.clone());
        }
    }
}

/// Asks one Sentinel, and keeps the link if it answers.
async fn ask(
    address: &NodeAddress,
    kept: &mut Option<Link>,
    name: &str,
) -> Result<Report, Failure> {
    // The epoch comes first, so that the address is at least as new. During a failover, only the second command
    // names the new master.
    let mut commands = redis::pipe();
    commands.cmd("SENTINEL").arg("MASTER").arg(name);
    commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
    let report = async {
        let mut link = match kept.take() {
            Some(link) => link,
            None => address.open(CONNECT_TIMEOUT).await?,
        };
        let replies = async { commands.query_async(&mut link).await.map_err(|it| (&it).into()) };
        let (fields, master): (HashMap<String, String>, _) =
            within(CONNECT_TIMEOUT, replies).await?;
        *kept = Some(link);
        let epoch = fields.get("config-epoch").and_then(|it| it.parse().ok()).unwrap_or(0);
        Ok(Report { epoch, master })
    };
    report.await.map_err(|failure| match failure {
        Failure::TurnedAway(cause) if cause.contains("NOAUTH") => {
            let cause = "a Sentinel needs a password; put ?sentinel_password=... after the URL";
            Failure::TurnedAway(cause.into())
        }
        Failure::TurnedAway(cause) if cause.contains("No such master") => {
            Failure::TurnedAway("Sentinel: No such master with the name in the URL".into())
        }
        Failure::TurnedAway(cause) => Failure::TurnedAway(format!("Sentinel: {cause}").into()),
        Failure::Outage(cause) => Failure::Outage(format!("Sentinel: {cause}").into()),
        other => other,
    })
}
