//! The peer: Prometheus with its default settings, scraping the simulated nodes.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::measure::{Latencies, Running, free_address, wait_until};
use crate::ssh_fleet::node_name;
use crate::values::INTERVAL;

/// The plainest form of the question. One that also asked for fresh and healthy GPUs would be slower.
const FREE_QUERY: &str = "node_drm_memory_vram_size_bytes - node_drm_memory_vram_used_bytes >= 40 * 2^30";

pub struct Prometheus {
    process: Running,
    client: Client,
    url: String,
    _folder: TempDir,
}

impl Prometheus {
    /// Returns once it has scraped every node.
    pub fn start(client: &Client, nodes: &[SocketAddr]) -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, free_address()?);
        let target = |(node, address)| json!({ "targets": [address], "labels": { "instance": node_name(node), "__metrics_path__": format!("/{node}") } });
        let targets: Vec<_> = nodes.iter().enumerate().map(target).collect();
        let settings = json!({
            "global": { "scrape_interval": format!("{}s", INTERVAL.as_secs()) },
            "scrape_configs": [{ "job_name": "node", "static_configs": targets }],
        });
        std::fs::write(folder.path().join("prometheus.yml"), settings.to_string())?;
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        let process = Running::quietly(command.args(["--web.listen-address", &address]).current_dir(&folder))?;
        let started = Self { process, client: client.clone(), url: format!("http://{address}"), _folder: folder };
        let scraped_all = || Ok(started.number("sum(up)").is_ok_and(|up| up as usize == nodes.len()));
        wait_until("Prometheus has scraped every node", Duration::from_mins(2), scraped_all)?;
        Ok(started)
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    fn query(&self, query: &str) -> RequestBuilder {
        self.client.get(format!("{}/api/v1/query", self.url)).query(&[("query", query)])
    }

    pub fn number(&self, query: &str) -> Result<f64> {
        let answer: Value = self.query(query).send()?.error_for_status()?.json()?;
        let value = answer["data"]["result"][0]["value"][1].as_str();
        Ok(value.with_context(|| format!("{query} gave {answer}"))?.parse()?)
    }

    /// In the last `window`. One scrape of each node may fall either side of its edge.
    pub fn missed_samples(&self, window: Duration) -> Result<f64> {
        let due = window.as_secs() / INTERVAL.as_secs() - 1;
        self.number(&format!("sum(clamp_min({due} - sum_over_time(up[{}s]), 0))", window.as_secs()))
    }

    pub fn time_free_query(&self) -> Result<Latencies> {
        ensure!(self.number(&format!("count({FREE_QUERY})"))? > 0.0, "Prometheus finds no free GPU");
        Latencies::of(40, Duration::from_millis(50), || self.query(FREE_QUERY))
    }
}
