//! The files by which the runtime finds the plugin.

use std::os::unix::fs::MetadataExt;

use podwire_cni::install::{self, CONFIGURATION_FILE};
use podwire_model::Printable;

use super::Reconciler;
use super::faults::Part;

/// Differs once one of the files has been written, replaced or removed, or another has come beside them.
pub(super) type Stamps = [Option<(u64, u32, u64, i64, i64)>; 4];

impl Reconciler {
    fn plugin_stamps(&self) -> Stamps {
        let (bin, conf) = (&self.around.options.cni_bin_dir, &self.around.options.cni_conf_dir);
        [bin.clone(), bin.join("podwire"), conf.clone(), conf.join(CONFIGURATION_FILE)].map(|path| {
            let file = path.metadata().ok()?;
            Some((file.ino(), file.mode(), file.len(), file.mtime(), file.mtime_nsec()))
        })
    }

    /// For each tick. Unlike inotify, this outlasts the removal of a folder.
    pub(super) fn keep_plugin(&mut self) {
        if self.plugin_installed.is_some_and(|stamps| stamps != self.plugin_stamps()) {
            self.install_plugin();
        }
    }

    /// The configuration comes last of all, because it makes the node Ready.
    pub(super) fn install_plugin(&mut self) {
        if [Part::Node, Part::Uplink, Part::OtherNetwork, Part::Gateway]
            .into_iter()
            .any(|part| self.faults.has(part))
        {
            return;
        }
        let (options, stamps) = (&self.around.options, self.plugin_stamps());
        let wrote = install::binaries(&options.cni_bin_dir).and_then(|binaries| {
            Ok(install::configuration(&options.cni_conf_dir, &options.run_dir, &options.state_dir)?
                || binaries)
        });
        if let Some(wrote) = self.faults.check(Part::Plugin, wrote) {
            let (bin, conf) = (options.cni_bin_dir.display(), options.cni_conf_dir.display());
            match self.plugin_installed.replace(stamps) {
                _ if !wrote => {}
                Some(_) => self.repairs.note(format!("the CNI plugin's files in {bin} and {conf}")),
                None => tracing::info!("installed the CNI plugin in {bin} and {conf}"),
            }
        }
        let shadow = loop {
            match install::shadowing_configuration(&options.cni_conf_dir) {
                Some(path) if !self.faults.has(Part::Plugin) && self.set_old_configuration_aside(&path) => {}
                shadow => break shadow,
            }
        };
        let shadow = shadow.map(|path| {
            format!(
                "the runtime uses {} and not podwire, because it sorts first; remove it",
                Printable(&path.to_string_lossy())
            )
        });
        self.faults.set(Part::OtherPlugin, shadow);
    }
}
