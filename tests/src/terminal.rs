//! A program in a pseudo-terminal, and the screen that a terminal would show.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::Background;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Terminal {
    pub process: Background,
    master: File,
    /// Held so that the terminal keeps its modes after the program ends.
    slave: File,
    parser: vt100::Parser,
    output: Vec<u8>,
}

impl Terminal {
    /// The terminal becomes the command's controlling one, and all of its standard streams.
    pub fn start(command: &mut Command, columns: u16, rows: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
        set_size(&master, columns, rows);
        let [input, output, errors, own] = [(); 4].map(|()| slave.try_clone().unwrap());
        command.stdin(input).stdout(output).stderr(errors);
        command.env("TERM", "xterm").env_remove("COLUMNS").env_remove("LINES");
        // A person is at this terminal, unless the test says otherwise.
        if command.get_envs().all(|(name, _)| name != "CI") {
            command.env_remove("CI");
        }
        // SAFETY: between fork and exec the closure only makes system calls.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&own))?)) };
        let parser = vt100::Parser::new(rows, columns, 0);
        Self { process: Background::start(command), master, slave, parser, output: Vec::new() }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.parser.screen_mut().set_size(rows, columns);
        set_size(&self.master, columns, rows);
    }

    /// The screen, a line for each row.
    pub fn text(&self) -> String {
        let screen = self.parser.screen();
        screen.rows(0, screen.size().1).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// Whether the program has written `phrase`, even if it has left the screen since.
    pub fn has_shown(&self, phrase: &str) -> bool {
        String::from_utf8_lossy(&self.output).contains(phrase)
    }

    /// Returns the first screen that has all of `phrases`.
    #[track_caller]
    pub fn wait_for(&mut self, phrases: &[&str]) -> String {
        self.wait_until(|text| phrases.iter().all(|phrase| text.contains(phrase)))
    }

    #[track_caller]
    pub fn wait_until(&mut self, is_wanted: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let has_read = self.read();
            let text = self.text();
            if is_wanted(&text) {
                return text;
            }
            assert!((has_read || !has_ended) && Instant::now() < deadline, "the screen:\n{text}");
        }
    }

    /// Waits until the program's one child sleeps.
    #[track_caller]
    pub fn wait_for_child_to_sleep(&self) {
        let (pid, deadline) = (self.process.0.id(), Instant::now() + PATIENCE);
        let child = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let status = format!("/proc/{}/status", child.trim());
        while !fs::read_to_string(&status).unwrap().contains("State:\tS") {
            assert!(Instant::now() < deadline, "it does not sleep:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits for the program to end, and reads all that it wrote.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let status = self.process.0.try_wait().unwrap();
            if let (false, Some(status)) = (self.read(), status) {
                return status;
            }
            assert!(Instant::now() < deadline, "it has not ended:\n{}", self.text());
        }
    }

    /// Closes the terminal, as when a connection drops, and waits for the program to end.
    pub fn hang_up(self) -> ExitStatus {
        let (Self { mut process, master, .. }, deadline) = (self, Instant::now() + PATIENCE);
        drop(master);
        loop {
            if let Some(status) = process.0.try_wait().unwrap() {
                return status;
            }
            assert!(Instant::now() < deadline, "it has outlived its terminal");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Whether it is as a shell needs it: echo, whole lines, the main screen and a cursor.
    pub fn is_restored(&self) -> bool {
        let (modes, screen) = (tcgetattr(&self.slave).unwrap().local_modes, self.parser.screen());
        modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
    }

    /// Returns whether anything came within a moment.
    fn read(&mut self) -> bool {
        let moment = Timespec::try_from(Duration::from_millis(50)).unwrap();
        if poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&moment)) != Ok(1) {
            return false;
        }
        let mut bytes = [0; 1 << 14];
        let count = self.master.read(&mut bytes).unwrap_or(0);
        self.parser.process(&bytes[..count]);
        self.output.extend_from_slice(&bytes[..count]);
        count > 0
    }
}

fn set_size(master: &File, columns: u16, rows: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(master, size).unwrap();
}
