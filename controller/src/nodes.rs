//! Adds, removes and upgrades nodes, and starts and stops their polls.
//!
//! Each of these works on a connection of its own while the old poll goes on, and hands it to a new poll only when it
//! has given a good sample. So a failure leaves the node as it was.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::clock;
use crate::failure::{Failure, Result, check_name};
use crate::fleet::Fleet;
use crate::ingest::{self, Exchange};
use crate::link::{Connector, Destination, Helpers, Target, Trust};
use crate::model::{Event, EventType, LOCAL_NODE, LinkState, Node, NodeId, NodeRecord, Observation};
use crate::poll::{Poller, Session, target_of, trust_of};
use crate::view::{NewNode, ProblemCode};
use crate::wire::{CollectorStatus, Sample};

const PATIENCE_WHEN_ADDING: Duration = Duration::from_secs(8);
/// Two of nvidia-smi's deadlines.
const PATIENCE_WHEN_UPGRADING: Duration = Duration::from_secs(65);
const MAX_FINGERPRINTS: usize = 16;

pub struct Nodes {
    fleet: Arc<Fleet>,
    connector: Arc<Connector>,
    helpers: Arc<Helpers>,
    polls: Mutex<HashMap<NodeId, AbortOnDropHandle<()>>>,
    tasks: TaskTracker,
}

impl Nodes {
    pub fn new(fleet: Arc<Fleet>, connector: Connector, helpers: Arc<Helpers>) -> Self {
        Self { fleet, connector: Arc::new(connector), helpers, polls: Mutex::default(), tasks: TaskTracker::new() }
    }

    pub fn start_polls(&self) {
        self.fleet.nodes().iter().for_each(|node| self.poll(node.id, None));
    }

    /// Dropping a poll closes its helper's input, which ends the helper.
    pub async fn stop_polls(&self) {
        self.polls.lock().clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn poll(&self, id: NodeId, session: Option<Session>) {
        let mut polls = self.polls.lock();
        if !self.tasks.is_closed() && self.fleet.get(id).is_some() {
            let poller = Poller { id, fleet: self.fleet.clone(), connector: self.connector.clone() };
            polls.insert(id, AbortOnDropHandle::new(self.tasks.spawn(poller.run(session))));
        }
    }

    pub fn is_outdated(&self, node: &Node) -> bool {
        let Some(installed) = &node.record.helper else { return false };
        self.helpers.current_sha256(&installed.platform).is_some_and(|current| *current != installed.sha256)
    }

    /// Gives the node, and whether it is new. Adding a node again is harmless, and retries it if it is failing.
    pub async fn add(&self, new: NewNode, by: &str) -> Result<(NodeId, bool)> {
        let destination = match new.destination.trim() {
            LOCAL_NODE => None,
            typed => Some(typed.parse::<Destination>().map_err(|why| Failure::invalid("destination", why))?),
        };
        let name = new
            .name
            .clone()
            .or_else(|| Some(destination.as_ref()?.default_name()))
            .unwrap_or_else(|| LOCAL_NODE.into());
        check_name("name", &name, ".-")?;
        let confirmed = checked_fingerprints(new.fingerprint.into_iter().chain(new.fingerprints))?;
        let record =
            NodeRecord { name, destination: destination.as_ref().map(Destination::to_string), ..NodeRecord::default() };
        let is_same = |node: &&Arc<Node>| {
            node.record.destination == record.destination
                && (new.name.is_none() || node.name().eq_ignore_ascii_case(&record.name))
        };
        if let Some(node) = self.fleet.nodes().iter().find(is_same) {
            if node.link.state != LinkState::Ready {
                self.reconnect(node, confirmed, by).await?;
            }
            return Ok((node.id, false));
        }
        self.fleet.check_name_is_free(&record.name)?;
        let trust = Trust { confirmed, accept_new: new.accept_new, ..Trust::default() };
        let connection = self.connector.connect(&destination.map_or(Target::Local, Target::Ssh), &trust).await?;
        let mut session = Session::start(connection, None).await?;
        let (sample, exchange) = session.first_full_sample(self.fleet.interval, PATIENCE_WHEN_ADDING).await?;
        let mut record = NodeRecord { added_at: clock::now().wall, ..record };
        session.write_into(&mut record);
        let id =
            self.fleet.add(record, &ingest::observe(sample.clone(), &Observation::default(), exchange), by).await?;
        self.hand_over(id, session, sample, exchange);
        Ok((id, true))
    }

    pub async fn remove(&self, node: &Node, by: &str) -> Result<()> {
        self.fleet.remove(node, by).await?;
        self.polls.lock().remove(&node.id);
        Ok(())
    }

    pub async fn confirm_host_key(&self, node: &Node, fingerprint: String, by: &str) -> Result<()> {
        self.reconnect(node, checked_fingerprints([fingerprint])?, by).await
    }

    async fn reconnect(&self, node: &Node, confirmed: Vec<String>, by: &str) -> Result<()> {
        let trust = Trust { confirmed, ..trust_of(&node.record) };
        let connection = self.connector.connect(&target_of(&node.record)?, &trust).await?;
        let keys = connection.host_keys();
        let pinned = self.fleet.edit(node.id, |node| {
            let new_keys = keys.iter().filter(|key| !node.record.host_keys.contains(key));
            let events = new_keys.map(|key| {
                let message = format!("host key {} confirmed for {}", key.fingerprint, key.host);
                Event::new(EventType::HostKeyConfirmed, clock::now().wall, message).by(by)
            });
            let events = events.collect();
            Arc::make_mut(&mut node.record).host_keys = keys.clone();
            events
        });
        pinned.await?;
        let mut session = Session::start(connection, node.record.helper.clone()).await?;
        let (sample, exchange) = session.ask(self.fleet.interval).await?;
        self.switch(node.id, &session, None).await?;
        self.hand_over(node.id, session, sample, exchange);
        Ok(())
    }

    /// Pushes this controller's helper, and switches to it only if no collector does worse with it.
    pub async fn upgrade(&self, node: &Node, by: &str) -> Result<()> {
        let failed = |why: String| {
            Failure::new(
                ProblemCode::UpgradeFailed,
                format!("{} keeps its old helper, as the new one failed: {why}", node.name()),
            )
        };
        let connection = self.connector.connect(&target_of(&node.record)?, &trust_of(&node.record)).await?;
        let mut session = Session::start(connection, None).await.map_err(|error| failed(error.to_string()))?;
        let trial = session.first_full_sample(self.fleet.interval, PATIENCE_WHEN_UPGRADING).await;
        let trial = trial.map_err(|error| error.to_string()).and_then(|(sample, exchange)| {
            // A node that is not answering has nothing to lose.
            let before = self.fleet.get(node.id).filter(|node| node.link.state == LinkState::Ready);
            before.and_then(|before| regression(&before.observation, &sample)).map_or(Ok((sample, exchange)), Err)
        });
        let (sample, exchange) = match (trial, &node.record.helper) {
            (Ok(trial), _) => trial,
            (Err(why), old) => {
                if let Some(old) = old {
                    session.connection.tidy(old).await;
                }
                return Err(failed(why));
            }
        };
        let version = sample.helper_version.as_deref().unwrap_or("an unknown version");
        let message = format!("helper upgraded to {version} ({:.12})", session.helper.sha256);
        let event = Event::new(EventType::HelperUpgraded, clock::now().wall, message).by(by);
        self.switch(node.id, &session, (node.record.helper.as_ref() != Some(&session.helper)).then_some(event)).await?;
        self.polls.lock().remove(&node.id);
        session.connection.tidy(&session.helper).await;
        self.hand_over(node.id, session, sample, exchange);
        Ok(())
    }

    async fn switch(&self, id: NodeId, session: &Session, event: Option<Event>) -> Result<()> {
        let switched = self.fleet.edit(id, |node| {
            session.write_into(Arc::make_mut(&mut node.record));
            event.iter().cloned().collect()
        });
        switched.await
    }

    fn hand_over(&self, id: NodeId, session: Session, sample: Sample, exchange: Exchange) {
        // A machine that is another node already starts afresh, and its poll then says so.
        let accepted = self.fleet.accept(id, sample, exchange);
        self.poll(id, accepted.is_ok().then_some(session));
    }
}

fn checked_fingerprints(typed: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
    let fingerprints: Vec<_> = typed.into_iter().map(|text| text.trim().trim_end_matches('=').to_owned()).collect();
    let is_whole = |text: &String| text.strip_prefix("SHA256:").is_some_and(|digest| digest.len() == 43);
    if fingerprints.len() > MAX_FINGERPRINTS {
        Err(Failure::invalid("fingerprints", format!("expected at most {MAX_FINGERPRINTS}")))
    } else if fingerprints.iter().all(is_whole) {
        Ok(fingerprints)
    } else {
        Err(Failure::invalid("fingerprint", "expected SHA256: and 43 characters, as `ssh-keygen -l` prints it"))
    }
}

/// How `trial` does worse than what the node gave before, if it does.
fn regression(before: &Observation, trial: &Sample) -> Option<String> {
    let merit = |status| match status {
        CollectorStatus::Ok => 3,
        CollectorStatus::Partial => 2,
        CollectorStatus::Absent | CollectorStatus::Unsupported => 1,
        CollectorStatus::Pending | CollectorStatus::Timeout | CollectorStatus::Failed => 0,
    };
    before.collectors.iter().find_map(|was| {
        let (source, was) = (was.report.source, was.report.status);
        let report = trial.collectors.iter().find(|report| report.source == source);
        let status = report.map_or(CollectorStatus::Absent, |report| report.status);
        if merit(status) < merit(was) {
            let message =
                report.and_then(|report| report.message.as_ref()).map(|why| format!(" ({why})")).unwrap_or_default();
            return Some(format!("{} went from {} to {}{message}", source.as_str(), was.as_str(), status.as_str()));
        }
        let had = before.gpus_from(source).filter(|gpu| !gpu.missing).count();
        let has = trial.gpus.iter().filter(|gpu| gpu.source == source).count();
        (merit(was) > 1 && has < had).then(|| format!("{} lists {has} GPUs where there were {had}", source.as_str()))
    })
}
