//! A command in the background.
#![allow(dead_code, reason = "two test targets use different parts")]

use std::{
    fs::{self, File},
    path::PathBuf,
};

use tokio::process::{Child, Command};

use super::harness::{Site, eventually};

/// Dropping it sends SIGKILL, and shows what it has printed if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(site: &Site, words: &str) -> Self {
        let log = site.path(&format!("{}.log", uuid::Uuid::now_v7()));
        let file = File::create(&log).unwrap();
        Self { child: site.command(words).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn logged(&self, text: &str) {
        eventually(text, async || self.log().contains(text).then_some(())).await;
    }

    /// Such as `INT` or `STOP`.
    pub async fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &line]).status().await.unwrap().success());
    }

    /// Waits for it to end, and gives its exit status.
    pub async fn ended(&mut self) -> Option<i32> {
        eventually("a command to end", async || self.child.try_wait().unwrap()).await.code()
    }

    /// Waits for it to end, checks its exit status, and gives all that it printed.
    pub async fn exits(mut self, status: i32) -> String {
        assert_eq!(self.ended().await, Some(status));
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
