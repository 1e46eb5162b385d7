//! A scheduler and two executors, as processes on loopback.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use cluster::LOOPBACK;
use tokio::net::TcpStream;

use crate::Outcome;

/// The scheduler's process, which is this program with the arguments `scheduler PORT`.
pub async fn schedule(port: u16) -> Outcome<()> {
    let config = SchedulerConfig {
        bind_host: LOOPBACK.into(),
        external_host: LOOPBACK.into(),
        bind_port: port,
        ..SchedulerConfig::default()
    };
    let state = BallistaCluster::new_from_config(&config).await?;
    Ok(start_server(state, SocketAddr::new(LOOPBACK.parse()?, port), Arc::new(config)).await?)
}

/// A child that is killed when this is dropped.
struct Process(Child);

impl Process {
    /// Returns once the process listens on `port`.
    async fn start(command: &mut Command, port: u16) -> Outcome<Self> {
        let mut process = Self(command.spawn()?);
        while TcpStream::connect((LOOPBACK, port)).await.is_err() {
            process.check_alive()?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(process)
    }

    fn check_alive(&mut self) -> Outcome<()> {
        match self.0.try_wait()? {
            Some(status) => Err(format!("process {} ended with {status}", self.0.id()).into()),
            None => Ok(()),
        }
    }

    /// The most that was ever resident, the program's code included, as the kernel counted it.
    fn peak(&mut self) -> Outcome<usize> {
        self.check_alive()?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Ports that were free a moment ago.
fn free_ports<const N: usize>() -> io::Result<[u16; N]> {
    let (mut ports, mut listeners) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((LOOPBACK, 0))?;
        *port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok(ports)
}

pub struct Cluster {
    pub url: String,
    executors: Vec<Process>,
    _scheduler: Process,
}

impl Cluster {
    /// `executor` names a program beside this one.
    pub async fn start(executor: &str, folder: &Path) -> Outcome<Self> {
        let (this, [port]) = (env::current_exe()?, free_ports()?);
        let mut command = Command::new(&this);
        let scheduler =
            Process::start(command.args(["scheduler", &port.to_string()]), port).await?;
        let mut executors = Vec::new();
        for _ in 0..2 {
            let [flight, grpc] = free_ports()?;
            let work = folder.join(flight.to_string());
            fs::create_dir(&work)?;
            let mut command = Command::new(this.with_file_name(executor));
            command.args([port, flight, grpc].map(|port| port.to_string())).arg(work);
            executors.push(Process::start(&mut command, flight).await?);
        }
        Ok(Self { url: format!("df://{LOOPBACK}:{port}"), executors, _scheduler: scheduler })
    }

    /// The greater of the executors' peaks. It is an error if one has died.
    pub fn peak(&mut self) -> Outcome<usize> {
        self.executors.iter_mut().try_fold(0, |most, executor| Ok(executor.peak()?.max(most)))
    }
}
