//! The time of a kernel on a device.
//!
//! At its roofs, a machine takes the longer of the time for the arithmetic and that for the bytes. The host took
//! some multiple of that, and the device is taken to need the same multiple of its own. Scalar code that walks
//! straight through its arrays is held back by its instructions, so there the multiple is of the arithmetic alone.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::{device::Device, kernels::Kernel};
use crate::placement::Placement;

/// Seconds on the device, for the whole run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, TS)]
pub struct Estimate {
    pub compute: f64,
    pub bandwidth: f64,
    pub launch: f64,
    pub transfer: f64,
    /// The longer of the first two, and the other two.
    pub seconds: f64,
    /// The share of the device that its iterations fill.
    pub occupancy: f64,
}

impl Estimate {
    pub fn bound(&self) -> &'static str {
        let parts = [
            ("compute", self.compute),
            ("bandwidth", self.bandwidth),
            ("launch", self.launch),
            ("transfer", self.transfer),
        ];
        parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name)
    }
}

/// `None` if it has neither arithmetic in floating point nor bytes.
pub fn estimate(
    kernel: &Kernel,
    host: &Placement,
    device: &Device,
    keeps_data: bool,
) -> Option<Estimate> {
    let (work, launches) = (&kernel.work, kernel.launches?.max(1.0));
    let (flop, double, bytes) =
        (work.all_flop() as f64, work.double_flop() as f64, work.bytes() as f64);
    // No more can have come from the level that holds the data than that level gives in the time.
    let [nearest, holding] = host.levels;
    let far_bytes = bytes.min(holding * host.seconds);
    let at_peak = host.compute.as_ref().map_or(0.0, |(_, peak)| flop / (peak * host.width));
    let at_roofs =
        Some(at_peak.max(bytes / nearest).max(far_bytes / holding)).filter(|it| *it > 0.0)?;
    let is_scalar = flop > 0.0 && work.flop_where(|it| it.lanes > 1) == 0;
    let slowness = match is_scalar && kernel.is_contiguous {
        true => [host.seconds / at_peak, 1.0],
        false => [host.seconds / at_roofs; 2],
    };

    let footprint = kernel
        .footprint
        .map(|it| (it.at_once(host.threads), it.written as f64 / it.of_process.max(1) as f64));
    let (size, written_share) =
        footprint.unwrap_or((bytes / launches, work.stored as f64 / bytes.max(1.0)));
    let occupancy =
        (kernel.iterations as f64 / launches * kernel.inner_width / device.threads.0).min(1.0);
    let compute =
        (double / device.double_gflops.0 + (flop - double) / device.single_gflops.0) / 1e9;
    let bandwidth = (bytes / device.bandwidth_for(0.0)).max(far_bytes / device.bandwidth_for(size));
    let [compute, bandwidth] =
        [compute * slowness[0].max(1.0), bandwidth * slowness[1].max(1.0)].map(|it| it / occupancy);

    let transfers = if keeps_data { 1.0 } else { kernel.transfers?.max(1.0) };
    let moved =
        (size * transfers).min(bytes) + (size * written_share * transfers).min(work.stored as f64);
    let transfer = device.link_gb_per_second.map_or(0.0, |link| moved / link.0 / 1e9);
    let launch = device.launch_microseconds.map_or(0.0, |each| launches * each.0 / 1e6);
    Some(Estimate {
        compute,
        bandwidth,
        launch,
        transfer,
        seconds: compute.max(bandwidth) + launch + transfer,
        occupancy,
    })
}
