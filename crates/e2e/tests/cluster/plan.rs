//! `podwire plan` on a real cluster, called through the real kubectl.

use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::operation::expect_output;
use crate::world::{World, built};

pub fn the_clusters_own_plan_is_read_through_kubectl(world: &World) -> Result<()> {
    let folder = world.cluster.directory().join("plugins");
    std::fs::create_dir(&folder)?;
    for name in ["kubectl-podwire", "kubectl_complete-podwire"] {
        symlink(built("PODWIRE_BINARY", "dist/podwire")?, folder.join(name))?;
    }
    let kubectl = |words: &str| {
        let script = format!("PATH=$PATH:$0 kubectl {words}");
        world.cluster.exec("control", &["sh", "-c", &script, &folder.display().to_string()])
    };
    let offered = kubectl("__complete podwire pl")?;
    ensure!(offered.starts_with("plan\t"), "kubectl offers {offered:?}");

    let report: Value =
        serde_json::from_str(&kubectl("podwire -n default plan --live --pods 10.244.0.0/16 -o json")?)?;
    let capacity = &report["capacity"];
    let found = json!([capacity["nodes"]["fits"], capacity["nodes"]["used"], capacity["services"]["fits"]]);
    ensure!(report["ok"] == true && found == json!([256, 3, 65_535]), "{report:#}");
    let words = ["the pod range overlaps a network that is in use", "ServiceCIDR kubernetes"];
    expect_output(world, &["plan", "--avoid", "10.244.0.0/23"], false, &words).map(drop)
}
