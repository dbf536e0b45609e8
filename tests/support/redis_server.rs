//! A real server on a free loopback port, stopped when it is dropped.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

/// The server program that is installed, if any. `REDIS_SERVER` names another.
pub fn program() -> Option<String> {
    let candidates = std::env::var("REDIS_SERVER")
        .into_iter()
        .chain(["redis-server".into(), "valkey-server".into()]);
    candidates.into_iter().find(|program| Command::new(program).arg("--version").output().is_ok())
}

/// Below the range that outgoing connections use, so that it is still free for a restart. A
/// cluster's bus is 10,000 above it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let candidates = std::iter::repeat_with(|| {
        11_000 + (std::process::id() % 20) as u16 * 450 + NEXT.fetch_add(1, Relaxed)
    });
    candidates.take(1_000).find(|port| is_free(*port) && is_free(port + 10_000)).unwrap()
}

pub struct Server {
    pub port: u16,
    pub child: Child,
    #[allow(dead_code, reason = "only the tests restart a server")]
    pub command: Command,
    folder: PathBuf,
}

impl Server {
    pub fn start(settings: &[&str]) -> Self {
        Self::start_with(|port, _| {
            let mut command =
                Command::new(program().expect("install redis-server or valkey-server"));
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
            command.args(settings);
            command
        })
    }

    /// Runs any program that listens on the port, in a folder of its own.
    pub fn start_with(command: impl FnOnce(u16, &Path) -> Command) -> Self {
        let port = free_port();
        let folder = std::env::temp_dir()
            .join(format!("atomic-limiter-redis-{}-{port}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        let mut command = command(port, &folder);
        let child = command.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
        let server = Self { port, child, command, folder };
        server.wait_until_listening();
        server
    }

    pub fn wait_until_listening(&self) {
        let attempts = (0..1_000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
        assert!(
            attempts.into_iter().any(|_| TcpStream::connect(("127.0.0.1", self.port)).is_ok()),
            "Redis did not start"
        );
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
