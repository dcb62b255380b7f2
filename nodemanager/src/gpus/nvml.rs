//! Asks NVIDIA's driver which GPUs there are, and how they fare. Its library is loaded at run time.

use std::path::{Path, PathBuf};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};

use super::device::{DeviceFile, DeviceNumber, Gpu};
use crate::files::names_in;

/// The kernel has set this major number aside for the driver.
const MAJOR: u32 = 195;
/// The Xids that only the hardware or its firmware can cause. A program's bug causes others, such as
/// 13, 31 and 43, and must not be able to take a device out.
const FATAL_XIDS: [(u64, &str); 10] = [
    (48, "a double-bit ECC error"),
    (62, "its micro-controller has halted"),
    (64, "it cannot retire or remap faulty memory"),
    (74, "an NVLink error"),
    (79, "it has fallen off the bus"),
    (95, "an uncontained ECC error"),
    (119, "its firmware does not answer"),
    (120, "an error of its firmware"),
    (140, "an unrecovered ECC error"),
    (143, "it cannot be initialised"),
];

/// It is unset on a machine without the library or the driver.
pub(super) fn load() -> Result<Option<Nvml>, NvmlError> {
    match Nvml::init() {
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => Ok(None),
        loaded => loaded.map(Some),
    }
}

/// The driver's libraries, which must match its kernel module, so that no image can bring its own.
/// They lie beside the NVML that is loaded, and end in the same version or are links to such.
pub(super) fn driver_libraries() -> Vec<PathBuf> {
    const NVML: &str = "libnvidia-ml.so";
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut paths = maps.lines().filter_map(|it| Some(&it[it.find('/')?..]));
    let Some((folder, version)) = paths.find_map(|it| it.split_once(NVML)) else {
        return Vec::new();
    };
    let mut names = names_in::<String>(folder.as_ref());
    names.retain(|name| ["libcuda", "libnv"].iter().any(|it| name.starts_with(it)));
    let is_of_driver = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|it| it.to_string_lossy().ends_with(&format!(".so{version}")))
    };
    names.iter().map(|it| Path::new(folder).join(it)).filter(is_of_driver).collect()
}

/// A GPU, with the means to ask after it.
pub(super) struct Probe<'a> {
    pub(super) gpu: Gpu,
    bus: Option<String>,
    /// The error says why it could not even be described.
    device: Result<Device<'a>, NvmlError>,
    events: Option<EventSet<'a>>,
}

/// In the order of the bus, and without those that this process is itself kept from.
pub(super) fn list(nvml: &Nvml) -> Result<Vec<Probe<'_>>, NvmlError> {
    let open = |at| match Probe::open(nvml, at) {
        Err(NvmlError::NoPermission) => None,
        Err(error) => {
            Some(Probe { gpu: Gpu::default(), bus: None, device: Err(error), events: None })
        }
        Ok(probe) => Some(probe),
    };
    let mut probes = Vec::from_iter((0..nvml.device_count()?).filter_map(open));
    if probes.iter().all(|it| it.bus.is_some()) {
        probes.sort_by(|one, other| one.bus.cmp(&other.bus));
    }
    for (probe, index) in probes.iter_mut().zip(0..) {
        probe.gpu.index = index;
        if probe.device.is_err() {
            probe.gpu = Gpu::numbered(index);
        }
    }
    Ok(probes)
}

impl<'a> Probe<'a> {
    fn open(nvml: &'a Nvml, at: u32) -> Result<Self, NvmlError> {
        let device = nvml.device_by_index(at)?;
        // Linux writes an address with a shorter domain, and in lower case.
        let address = device.pci_info().ok();
        let bus = address.map(|it| format!("{:04x}:{:02x}:{:02x}.0", it.domain, it.bus, it.device));
        // Under WSL a GPU has no file of its own.
        let own = device.minor_number().ok().map(|minor| {
            let path = format!("/dev/nvidia{minor}");
            let number = DeviceNumber(MAJOR, minor);
            DeviceFile::at(&path).unwrap_or(DeviceFile { path: path.into(), number })
        });
        let graphics = bus.iter().map(|it| Path::new("/sys/bus/pci/devices").join(it).join("drm"));
        let graphics = graphics.flat_map(|it| names_in::<String>(&it));
        let graphics = graphics.flat_map(|it| DeviceFile::at(Path::new("/dev/dri").join(it)));
        let files = own.into_iter().chain(graphics).collect();
        let gpu = Gpu { name: device.uuid()?, model: device.name()?, files, ..Gpu::default() };
        let listen = |set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok();
        let events = nvml.create_event_set().ok().and_then(listen);
        Ok(Self { gpu, bus, device: Ok(device), events })
    }

    /// Why it must not be used, if so. Each Xid is told only once.
    pub(super) fn fault(&self) -> Option<String> {
        let device = match &self.device {
            Ok(device) => device,
            Err(error) => return Some(format!("NVML cannot read it: {error}")),
        };
        let events = std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok());
        let mut fatal = events.filter_map(|event| {
            FATAL_XIDS.iter().find(|it| event.event_data == Some(XidError::Value(it.0)))
        });
        if let Some((xid, meaning)) = fatal.next() {
            return Some(format!("it has reported Xid {xid}: {meaning}"));
        }
        match device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile) {
            Ok(1..) => Some("its memory has had an uncorrectable ECC error".into()),
            Err(NvmlError::GpuLost) => Some("it has fallen off the bus".into()),
            Err(NvmlError::ResetRequired) => Some("its driver asks for a reset".into()),
            // Many GPUs have no ECC.
            Ok(0) | Err(_) => None,
        }
    }
}
