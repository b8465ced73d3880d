//! Child processes that cannot outlive this one.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

/// A watcher reads a pipe that only this process holds, and kills the group when it closes. That
/// covers SIGKILL and aborts, which no destructor does, and works on macOS too.
const TETHER: &str = r#"exec 3<&0; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null"#;

/// A child process that ends when this is dropped, or when its parent ends.
pub struct Tethered {
    child: Child,
    grace: Duration,
}

impl Tethered {
    /// Add arguments and outputs to it, then pass it to [`Tethered::spawn`].
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", TETHER, "sh"]).arg(program).stdin(Stdio::piped()).process_group(0);
        command
    }

    /// When dropped, the process gets `grace` to heed SIGTERM.
    pub fn spawn(command: &mut Command, grace: Duration) -> io::Result<Self> {
        Ok(Self { child: command.spawn()?, grace })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// None while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
        }
        let deadline = Instant::now() + self.grace;
        while Instant::now() < deadline && self.exit_status().is_none() {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Removes `folder` when the returned process loses its input.
pub(super) fn janitor(folder: &OsStr) -> io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"read _; [ ! -d "$1" ] || { sleep 1; rm -rf "$1"; }"#, "sh"]).arg(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
}
