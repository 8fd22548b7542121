//! Stands in for node_exporter on every node: its own answer, with the node's readings put in.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::Path;
use gpuyard::wire::Gpu;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::ssh_fleet::MAX_ADDRESSES;
use crate::values::{GPUS_PER_NODE, Model};

type Reading = fn(&Gpu) -> Option<f64>;

/// A metric's name, a label that tells it from the card's others of that name, and its value.
const CHANGING: [(&str, &str, Reading); 5] = [
    ("node_drm_gpu_busy_percent{", "", |gpu| gpu.utilization_percent),
    ("node_drm_memory_vram_used_bytes{", "", |gpu| gpu.memory_used_bytes.map(|bytes| bytes as f64)),
    ("node_hwmon_power_average_watt{", "", |gpu| gpu.power_watts),
    ("node_hwmon_temp_celsius{", "temp1", |gpu| gpu.temperature_c),
    ("node_hwmon_pwm{", "", |gpu| gpu.fan_percent),
];

/// Text, and then the reading of one GPU.
struct Piece {
    text: String,
    gpu: usize,
    reading: Reading,
}

fn cut(template: &str) -> Result<(Vec<Piece>, String)> {
    let (mut pieces, mut text, mut seen) = (Vec::new(), String::new(), [0; CHANGING.len()]);
    for line in template.lines() {
        if let Some(kind) = CHANGING.iter().position(|(name, label, _)| line.starts_with(name) && line.contains(label))
        {
            write!(text, "{} ", line.rsplit_once(' ').context("a metric has no value")?.0)?;
            pieces.push(Piece { text: std::mem::take(&mut text), gpu: seen[kind], reading: CHANGING[kind].2 });
            seen[kind] += 1;
        } else {
            text += line;
        }
        text.push('\n');
    }
    ensure!(seen == [GPUS_PER_NODE; CHANGING.len()], "node_exporter's metrics are not as expected:\n{template}");
    Ok((pieces, text))
}

/// Gives each node's address. Its metrics are at `/NUMBER`.
pub fn start(runtime: &Runtime, size: usize, template: &str) -> Result<Vec<SocketAddr>> {
    let blank = vec![Gpu::default(); GPUS_PER_NODE];
    let nodes: Vec<_> = (0..size).map(|node| Mutex::new(Model::of_node(node, &blank))).collect();
    let shared = Arc::new((nodes, cut(template)?));
    let metrics = move |Path(node): Path<usize>| async move {
        let (nodes, (pieces, end)) = &*shared;
        let mut models = nodes[node].lock();
        let gpus: Vec<_> = models.iter_mut().map(Model::advance).collect();
        let mut answer = String::new();
        for Piece { text, gpu, reading } in pieces {
            write!(answer, "{text}{}", reading(gpus[*gpu]).unwrap_or(f64::NAN)).expect("a string takes anything");
        }
        answer + end
    };
    let router = Router::new().route("/{node}", axum::routing::get(metrics));
    let mut addresses = Vec::new();
    for _ in 0..size.min(MAX_ADDRESSES) {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        addresses.push(listener.local_addr()?);
        runtime.spawn(axum::serve(listener, router.clone()).into_future());
    }
    Ok(addresses.into_iter().cycle().take(size).collect())
}
