//! Which of its machine's GPUs a node offers, and what each container is told of them.
//!
//! Invariant: a device is never offered on a guess. If the node cannot tell which one a number means,
//! it offers none and says why.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ryarn_common::Resources;
use ryarn_config::NodeConfig;

use super::device::{DeviceFile, DeviceNumber, Gpu};
use super::watch::GpuWatch;
use crate::sandbox::Sandbox;

/// It names GPUs to CUDA: the node's to the node, and a container's to that.
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const ORDER: &str = "CUDA_DEVICE_ORDER";
const DEVICES: &str = "RYARN_GPU_DEVICES";
const FRACTION: &str = "RYARN_GPU_FRACTION";
const MOST_GPUS: u64 = 1024;

/// What a node was started with.
#[derive(Clone, Default)]
pub(crate) struct GpuSettings {
    count: Option<u64>,
    /// The files of each GPU that the configuration names.
    named: Vec<Vec<DeviceFile>>,
    visible: Option<String>,
    is_in_bus_order: bool,
    /// How many nodes with the same settings come before this one on the machine.
    ordinal: u64,
}

impl GpuSettings {
    pub(crate) fn read(config: &NodeConfig, ordinal: u32) -> Result<Self> {
        let is_gpu = |it: &(&String, _)| it.0.trim().eq_ignore_ascii_case(Resources::GPU);
        let count = config.resources.iter().rfind(is_gpu).map(|it| *it.1);
        ensure!(count <= Some(MOST_GPUS), "a node may offer {MOST_GPUS} GPUs; lower its `gpu`");
        let (mut named, mut seen) = (Vec::new(), Vec::new());
        for entry in config.gpu_devices.iter().filter(|_| count != Some(0)) {
            let mut files = Vec::new();
            for path in entry.split(',').map(str::trim) {
                let file = DeviceFile::at(path).with_context(|| {
                    format!("`gpu_devices` names `{path}`; correct that, or load the GPU's driver")
                })?;
                ensure!(
                    !seen.contains(&file.number),
                    "`gpu_devices` names the device {path} twice; leave out files that GPUs share"
                );
                seen.push(file.number);
                files.push(file);
            }
            named.push(files);
        }
        let is_in_bus_order = std::env::var(ORDER).is_ok_and(|it| it == "PCI_BUS_ID");
        let visible = std::env::var(VISIBLE).ok();
        Ok(Self { count, named, visible, is_in_bus_order, ordinal: ordinal.into() })
    }

    /// Whether the operator has told the node to leave the machine's GPUs alone.
    fn are_none(&self) -> bool {
        self.count == Some(0)
    }

    fn words(&self) -> Option<Vec<&str>> {
        let words = self.visible.as_ref()?.split(',').map(str::trim);
        // CUDA stops at the first word that names no device, and these are the usual ways to name none.
        Some(words.take_while(|it| !["", "-1", "NoDevFiles"].contains(it)).collect())
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    /// All that the node knows of. Containers are kept from those that it does not offer, too.
    machine: Vec<Gpu>,
    pub(crate) offered: Vec<Gpu>,
    pub(crate) warnings: Vec<String>,
    /// Whether the keeper can close devices to a container.
    is_fenced: bool,
    driver_libraries: Vec<PathBuf>,
}

impl Inventory {
    /// Asks NVML, and goes on watching what that has listed.
    pub(crate) async fn discover(settings: &GpuSettings) -> (Self, GpuWatch) {
        let (watch, found) = GpuWatch::start(!settings.are_none()).await;
        let failure = found.as_ref().err().map(|why| {
            format!("it cannot ask NVML for its GPUs: {why}; mend the driver, and restart the node")
        });
        let found = found.unwrap_or_default();
        let driver_libraries =
            if found.is_empty() { Vec::new() } else { super::nvml::driver_libraries() };
        let mut this = Self { driver_libraries, ..Self::take(settings, found) };
        this.warnings.extend(failure);
        (this, watch)
    }

    /// `found` is what NVML lists, in the order of the bus.
    fn take(settings: &GpuSettings, mut found: Vec<Gpu>) -> Self {
        if settings.are_none() {
            return Self::default();
        }
        let words = settings.words();
        // An instance of MIG is opened through its whole GPU's file, so that must stay open.
        let has_mig = words.iter().flatten().any(|it| it.starts_with("MIG-"));
        found.retain(|_| !has_mig);
        let mut this = Self { machine: found, ..Self::default() };
        let mut usable = this.add_named(&settings.named);
        match (words, settings.count) {
            (Some(words), _) if !this.machine.is_empty() => {
                let visible = this.find(&words, settings.is_in_bus_order).into_iter();
                usable = visible.filter(|it| usable.contains(it)).collect();
            }
            (Some(words), count) if count.is_some() || has_mig => {
                for (word, at) in words.into_iter().zip(0..) {
                    if usable.iter().all(|it| it.name != word) {
                        let index = word.parse().unwrap_or(at);
                        usable.push(Gpu { index, name: word.into(), ..Gpu::default() });
                    }
                }
                // Its containers must be told that they have none, even if it has none to offer.
                this.machine =
                    if usable.is_empty() { vec![Gpu::default()] } else { usable.clone() };
            }
            (None, Some(count)) if this.machine.is_empty() => {
                // Nothing says that these exist, so each node of a local cluster counts its own.
                this.machine = (0..count).map(Gpu::numbered).collect();
                return Self { offered: this.machine.clone(), ..this };
            }
            _ => {}
        }
        let (count, all) = (settings.count.unwrap_or(usable.len() as u64), usable.len());
        let own = usable.into_iter().skip((settings.ordinal * count) as usize);
        this.offered = own.take(count as usize).collect();
        if settings.ordinal == 0 && (all as u64) < count {
            this.warnings.push(format!(
                "it is set to offer {count} GPUs, but may use only {all}; lower its `gpu`, or leave \
                 that out"
            ));
        }
        this
    }

    /// Returns the GPUs that the configuration allows.
    fn add_named(&mut self, named: &[Vec<DeviceFile>]) -> Vec<Gpu> {
        let mut usable = if named.is_empty() { self.machine.clone() } else { Vec::new() };
        for files in named {
            let is_named = |file: &DeviceFile| files.iter().any(|it| it.number == file.number);
            let known = self.machine.iter().position(|it| it.files.iter().any(is_named));
            let at = known.unwrap_or_else(|| {
                let (index, name) =
                    (self.machine.len() as u64, files[0].path.display().to_string());
                self.machine.push(Gpu { index, name, goes_by_place: true, ..Gpu::default() });
                self.machine.len() - 1
            });
            self.machine[at].files.retain(|it| !is_named(it));
            self.machine[at].files.extend(files.iter().cloned());
            usable.retain(|it| it.name != self.machine[at].name);
            usable.push(self.machine[at].clone());
        }
        usable
    }

    /// The devices that CUDA would take these words for.
    fn find(&mut self, words: &[&str], is_in_bus_order: bool) -> Vec<Gpu> {
        // CUDA puts the fastest first, and alike ones in the order of the bus.
        let models = Vec::from_iter(self.machine.iter().filter(|it| !it.model.is_empty()));
        let is_order_known = is_in_bus_order || models.iter().all(|it| it.model == models[0].model);
        let mut visible = Vec::new();
        for word in words {
            let index = word.parse::<u64>().ok();
            if index.is_some() && !is_order_known {
                self.warnings.push(format!(
                    "it offers no GPU, as {VISIBLE} has numbers, and CUDA orders unlike GPUs in its \
                     own way; name them by UUID, or set {ORDER}=PCI_BUS_ID"
                ));
                return Vec::new();
            }
            let start = word.to_ascii_lowercase();
            let is_meant = |gpu: &&Gpu| match index {
                Some(index) => gpu.index == index,
                None => gpu.name.to_ascii_lowercase().starts_with(&start),
            };
            match self.machine.iter().filter(is_meant).collect::<Vec<_>>()[..] {
                [gpu] if visible.contains(gpu) => {}
                [gpu] => visible.push(gpu.clone()),
                _ => {
                    self.warnings.push(format!(
                        "`{word}` in {VISIBLE} names no single GPU, so it and what follows are left \
                         out; correct it"
                    ));
                    break;
                }
            }
        }
        visible
    }

    /// Every device that a container without GPUs must be kept from.
    pub(crate) fn device_numbers(&self) -> Vec<DeviceNumber> {
        self.closed_beside(&[])
    }

    fn closed_beside(&self, own: &[&Gpu]) -> Vec<DeviceNumber> {
        let others = self.machine.iter().filter(|it| own.iter().all(|own| own.name != it.name));
        others.flat_map(|it| &it.files).map(|it| it.number).collect()
    }

    /// Takes in whether the keeper can fence. It is unset if the keeper does not say.
    pub(crate) fn note_fence(&mut self, fence: Option<Result<(), String>>) {
        let gap = match fence {
            _ if self.device_numbers().is_empty() && self.offered.is_empty() => return,
            _ if self.device_numbers().is_empty() => {
                "it knows no device files of them; name those in `gpu_devices`".into()
            }
            None => "its keeper is from before an upgrade; restart the node".into(),
            Some(Err(why)) => why,
            Some(Ok(())) => return self.is_fenced = true,
        };
        self.warnings.push(format!("containers can open GPUs that are not theirs: {gap}"));
    }

    /// What a container has of the GPUs. `holder` is its alloc if it has one, and else itself.
    pub(crate) fn access(&self, holder: &Sandbox, is_in_image: bool) -> Access {
        if self.machine.is_empty() {
            return Access::default();
        }
        let own = Gpu::held_by(&self.machine, holder);
        let name = |(at, gpu): (usize, &&Gpu)| match gpu.goes_by_place {
            true if self.is_fenced || is_in_image => at.to_string(),
            true => gpu.index.to_string(),
            false => gpu.name.clone(),
        };
        let files = Vec::from_iter(own.iter().flat_map(|it| &it.files).map(|it| it.path.clone()));
        let seen = files.iter().map(|it| match is_in_image {
            true => super::path_in_image(it).display().to_string(),
            false => it.display().to_string(),
        });
        let part = holder.allocation.resources.gpu_part;
        let variables = [
            (VISIBLE, Some(Vec::from_iter(own.iter().enumerate().map(name)).join(","))),
            (DEVICES, seen.reduce(|a, b| a + "," + &b)),
            (FRACTION, (part > 0).then(|| (f64::from(part) / 1000.0).to_string())),
        ];
        let closed = if self.is_fenced { self.closed_beside(&own) } else { Vec::new() };
        // An upgrade of the driver may have removed them since.
        let libraries =
            self.driver_libraries.iter().filter(|it| is_in_image && !own.is_empty() && it.exists());
        let libraries = libraries.cloned().collect();
        Access { variables: variables.into(), has_gpus: !own.is_empty(), files, closed, libraries }
    }
}

#[derive(Default)]
pub(crate) struct Access {
    pub(crate) variables: Vec<(&'static str, Option<String>)>,
    pub(crate) has_gpus: bool,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) closed: Vec<DeviceNumber>,
    /// Those of the host's that an image needs.
    pub(crate) libraries: Vec<PathBuf>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(minor: u32) -> DeviceFile {
        DeviceFile { path: format!("/dev/gpu{minor}").into(), number: DeviceNumber(195, minor) }
    }

    /// Each letter is a GPU of that model. Returns the names that are offered, and the first warning.
    fn offer(models: &str, settings: GpuSettings) -> (String, String) {
        let gpu = |(model, index): (char, u32)| Gpu {
            index: index.into(),
            name: format!("GPU-{index}{index}"),
            model: model.into(),
            files: vec![file(index)],
            ..Gpu::default()
        };
        let inventory = Inventory::take(&settings, models.chars().zip(0..).map(gpu).collect());
        let names = Vec::from_iter(inventory.offered.iter().map(|it| it.name.as_str()));
        (names.join(" "), inventory.warnings.concat())
    }

    #[test]
    fn a_node_offers_what_it_was_started_with_and_never_a_guess() {
        for (models, count, visible, ordinal, offered, warning) in [
            ("", None, None, 0, "", ""),
            ("", None, Some("6,7"), 0, "", ""),
            ("", Some(2), None, 1, "0 1", ""),
            ("", Some(2), Some(" 6, 7,6"), 0, "6 7", ""),
            ("", Some(2), Some("6,7"), 1, "", ""),
            ("", Some(3), Some("6,7"), 0, "6 7", "may use only 2"),
            ("aaa", None, None, 0, "GPU-00 GPU-11 GPU-22", ""),
            ("aaa", None, None, 1, "", ""),
            ("aaa", Some(2), None, 1, "GPU-22", ""),
            ("aaa", Some(0), None, 0, "", ""),
            ("aaa", None, Some(""), 0, "", ""),
            ("aaa", None, Some("2,0,2,-1,1"), 0, "GPU-22 GPU-00", ""),
            ("aaa", None, Some("1,9,0"), 0, "GPU-11", "`9` in CUDA_VISIBLE_DEVICES"),
            ("aaa", None, Some("GPU-"), 0, "", "no single GPU"),
            ("aba", None, Some("gpu-1"), 0, "GPU-11", ""),
            ("aba", None, Some("GPU-1,0"), 0, "", "PCI_BUS_ID"),
            ("aaa", None, Some("MIG-1,MIG-2"), 0, "MIG-1 MIG-2", ""),
        ] {
            let visible = visible.map(String::from);
            let settings =
                GpuSettings { count, visible: visible.clone(), ordinal, ..GpuSettings::default() };
            let (names, said) = offer(models, settings);
            assert_eq!(names, offered, "{models} {count:?} {visible:?}");
            assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{said}");
        }
        let numbers = GpuSettings { visible: Some("1,2".into()), ..GpuSettings::default() };
        let in_order = GpuSettings { is_in_bus_order: true, ..numbers.clone() };
        assert_eq!(offer("aba", in_order).0, "GPU-11 GPU-22");
        let named = vec![vec![file(0)], vec![file(2), file(9)]];
        assert_eq!(
            offer("aaa", GpuSettings { named: named.clone(), ..numbers.clone() }).0,
            "GPU-22"
        );
        assert_eq!(offer("", GpuSettings { named, ..numbers }).0, "/dev/gpu2");
    }
}
