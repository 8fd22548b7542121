//! The short names of GPUs on a node (`3`, `amd:0`), as tables show them and `--gpu` takes them.

use anyhow::{Result, bail};

use super::client::Client;
use crate::view::NodeView;
use crate::wire::{Gpu, Vendor};

/// Each vendor numbers its cards from 0, so AMD's carry their vendor's name.
pub fn short_name(gpu: &Gpu) -> String {
    match gpu.index {
        Some(index) if gpu.vendor == Vendor::Amd => format!("amd:{index}"),
        Some(index) => index.to_string(),
        None => gpu.uuid.clone(),
    }
}

/// `GPU 3`, or the uuid of one that the node does not list.
pub fn label(node: &NodeView, uuid: &str) -> String {
    match node.gpus.iter().find(|gpu| gpu.readings.uuid == uuid && gpu.readings.index.is_some()) {
        Some(gpu) => format!("GPU {}", short_name(&gpu.readings)),
        None => uuid.into(),
    }
}

fn is_short(name: &str) -> bool {
    name.strip_prefix("amd:").unwrap_or(name).parse::<u32>().is_ok()
}

/// Takes a uuid or a short name.
pub async fn uuid(client: &Client, node: Option<&str>, given: &str) -> Result<String> {
    let name = given.trim().to_lowercase();
    if !is_short(&name) {
        return Ok(given.trim().into());
    }
    let Some(node) = node else { bail!("GPU {name} of which node? Add --node NAME, or give the GPU's uuid") };
    let node: NodeView = client.get(&["nodes", node]).send().await?.value;
    let gpus = || node.gpus.iter().map(|gpu| &*gpu.readings);
    let named = |name: &str| gpus().filter(|gpu| short_name(gpu) == name).map(|gpu| gpu.uuid.as_str()).collect();
    let mut found: Vec<_> = named(&name);
    if found.is_empty() {
        found = named(&format!("amd:{name}"));
    }
    match found[..] {
        [uuid] => Ok(uuid.into()),
        [] if node.gpus.is_empty() => bail!("{} has no GPUs", node.name),
        [] => {
            bail!("{} has no GPU {name}; it has {}", node.name, gpus().map(short_name).collect::<Vec<_>>().join(", "))
        }
        _ => bail!("more than one GPU of {} has been number {name}; give its uuid: {}", node.name, found.join(" or ")),
    }
}
