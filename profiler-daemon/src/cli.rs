//! The daemon's command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::config::{Config, Frequency};

/// Samples the stacks of the whole system, keeps them, and answers profctl.
///
/// SIGHUP reloads the configuration. SIGTERM and SIGINT write what is left and exit.
#[derive(Debug, Parser)]
#[command(name = "profiler-daemon", version)]
pub struct Arguments {
    /// The configuration file [default: /etc/profiler/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to listen [default: /run/profiler/profiler.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Where to keep history [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Samples a second on each CPU [default: 49]
    #[arg(long, value_name = "HZ")]
    frequency: Option<Frequency>,
    /// Run on a kernel version that is known to freeze, because its vendor has added the fix
    #[arg(long)]
    assume_kernel_fixed: bool,
    /// Check the configuration and exit
    #[arg(long)]
    pub check_config: bool,
}

impl Arguments {
    /// The configuration file's settings, overridden by the flags.
    pub fn load_config(&self) -> Result<Config> {
        let config = Config::load(self.config.as_deref())?;
        Ok(Config {
            socket: self.socket.clone().unwrap_or(config.socket),
            data_dir: self.data_dir.clone().unwrap_or(config.data_dir),
            frequency: self.frequency.unwrap_or(config.frequency),
            assume_kernel_fixed: self.assume_kernel_fixed || config.assume_kernel_fixed,
            ..config
        })
    }
}
