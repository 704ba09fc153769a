//! One machine under QEMU.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use crate::network::{Network, ip};
use support::{Process, eventually_within, run};

/// Under emulation on a busy machine.
pub const BOOT_TIME: Duration = Duration::from_secs(15 * 60);

pub struct Guest {
    qemu: Process,
    taps: Vec<String>,
    dir: TempDir,
}

#[derive(Default)]
pub struct Boot<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub user_data: &'a [u8],
    /// Stands for what an image does by itself.
    pub vendor_data: &'a str,
    pub networks: &'a [Network],
    /// These go beside the user data, on the disk with the label `cidata`.
    pub files: &'a [PathBuf],
}

pub fn built(file: &str) -> PathBuf {
    let folder = std::env::var_os("DAVIT_GUEST").expect("use tests/boot/run");
    Path::new(&folder).join(file)
}

impl Guest {
    /// The console is written to `<logs>/<name>.log`.
    pub fn boot(boot: &Boot, logs: &Path) -> Self {
        static NEXT_INTERFACE: AtomicU8 = AtomicU8::new(1);
        let dir = TempDir::with_prefix("davit-guest-").unwrap();
        let command = |line: &str| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.current_dir(&dir).args(words);
            command
        };
        let meta_data = json!({"instance-id": boot.id, "local-hostname": boot.name}).to_string();
        for (name, content) in [
            ("user-data", boot.user_data),
            ("meta-data", meta_data.as_bytes()),
            ("vendor-data", boot.vendor_data.as_bytes()),
        ] {
            fs::write(dir.path().join(name), content).unwrap();
        }
        let seed = "genisoimage -quiet -rock -volid cidata -o seed user-data meta-data vendor-data";
        run(command(seed).args(boot.files)).success();
        run(command("qemu-img create -f qcow2 -F raw disk -b").arg(built("disk"))).success();

        // The size of a cx23.
        let mut qemu = command(
            "qemu-system-x86_64 -cpu max -smp 2 -m 4096 -nodefaults \
             -display none -device virtio-rng-pci -drive file=disk,if=virtio,cache=unsafe \
             -drive file=seed,if=virtio,format=raw,readonly=on \
             -serial file:/dev/stdout -serial unix:shell,server,nowait",
        );
        // Inside another VM, KVM can open and then fail to run the guest, so it has to be asked for.
        qemu.args([
            "-accel",
            &std::env::var("QEMU_ACCEL").unwrap_or("tcg".into()),
        ]);
        qemu.arg("-kernel").arg(built("kernel"));
        qemu.arg("-initrd").arg(built("initrd"));
        qemu.args([
            "-append",
            "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
        ]);
        let mut taps = Vec::new();
        for network in boot.networks {
            let number = NEXT_INTERFACE.fetch_add(1, Ordering::Relaxed);
            let tap = format!("tap{number}");
            ip(&format!("tuntap add {tap} mode tap"));
            ip(&format!("link set {tap} up master {}", network.bridge()));
            let backend = format!("tap,id={tap},ifname={tap},script=no,downscript=no");
            let device = format!("virtio-net-pci,netdev={tap},mac=52:54:00:00:00:{number:02x}");
            qemu.args(["-netdev", &backend, "-device", &device]);
            taps.push(tap);
        }
        Self {
            qemu: Process::spawn(boot.name, logs, &mut qemu),
            taps,
            dir,
        }
    }

    pub async fn wait_for_console(&self, text: &str) {
        eventually_within(BOOT_TIME, text, async || {
            ensure!(self.console().contains(text), "{}", self.qemu.log_tail());
            Ok(())
        })
        .await;
    }

    pub fn console(&self) -> String {
        self.qemu.log()
    }

    /// Repeats a Bash command until it succeeds, and returns its output.
    pub async fn until(&self, command: &str) -> String {
        eventually_within(BOOT_TIME, command, async || {
            // A guest that is still booting drops what it is sent.
            self.exchange("true", Duration::from_secs(3))?;
            self.exchange(command, BOOT_TIME)
        })
        .await
    }

    /// Runs a Bash command once. It must succeed.
    pub async fn run(&self, command: &str) -> String {
        self.until("true").await;
        self.exchange(command, BOOT_TIME).unwrap()
    }

    pub async fn reboot(&self) {
        let id = self.run("cat /proc/sys/kernel/random/boot_id").await;
        self.run("systemd-run --on-active=1 systemctl reboot").await;
        let is_new = format!("[[ $(cat /proc/sys/kernel/random/boot_id) != {id} ]]");
        eventually_within(BOOT_TIME, "the next boot", async || {
            self.exchange(&is_new, Duration::from_secs(5))
        })
        .await;
    }

    fn exchange(&self, command: &str, patience: Duration) -> anyhow::Result<String> {
        tokio::task::block_in_place(|| {
            let mut port = UnixStream::connect(self.dir.path().join("shell"))?;
            port.set_read_timeout(Some(patience))?;
            let number = fastrand::u32(..);
            writeln!(port, "\n{number} {}", BASE64_STANDARD.encode(command))?;
            let mut lines = BufReader::new(port).lines().map_while(Result::ok);
            let prefix = format!("{number} ");
            let reply = lines.find_map(|line| Some(line.strip_prefix(&prefix)?.to_owned()));
            let reply = reply.context("the guest does not answer")?;
            let (status, output) = reply.split_once(' ').context("a garbled reply")?;
            let output = String::from_utf8(BASE64_STANDARD.decode(output)?)?;
            ensure!(status == "0", "`{command}` ended with {status}: {output}");
            Ok(output)
        })
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.qemu.kill();
        for tap in &self.taps {
            ip(&format!("link delete {tap}"));
        }
    }
}
