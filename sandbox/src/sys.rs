//! The system calls that have no safe wrapper. All of the product's `unsafe` is here.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Closes all but the standard streams. It must be the launcher's first act.
pub fn close_inherited() {
    // SAFETY: nothing has been opened yet, so no Rust value owns a descriptor above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The child's id, or `None` in the child. Only for the launcher.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the launcher starts no thread, so the child inherits no lock that another thread holds.
    checked(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only a descriptor table of its own could part a thread from descriptors that others own.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Kills every other process in this PID namespace.
pub fn kill_namespace() {
    // Anywhere else this would kill all of the user's processes.
    assert!(rustix::process::getpid().is_init());
    // SAFETY: the call touches no memory, and the kernel spares the caller.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}

pub fn ignore_keyboard_signals() {
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: no handler is installed, so no code can run in a signal's context.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Ignored and blocked signals would otherwise survive `execve`.
pub fn reset_signals() {
    // SAFETY: no handler is installed, and a `sigset_t` of zeros is the empty set.
    unsafe {
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
    }
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as libc::c_char, b'o' as libc::c_char);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: this request reads one `ifreq`, of which it uses the terminated name and the flags, and keeps no pointer.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Sets `MOUNT_ATTR_*` flags on a mount, and with `recursive` on those below it.
pub fn restrict_mount(mount: BorrowedFd<'_>, flags: u64, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let how = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads the empty string and `size` bytes of `attributes`, which both outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), how, &attributes, size) })
        .map(drop)
}

pub fn install_filter(filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions, which the slice holds, and never writes through the pointer.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) }).map(drop)
}

/// 0 if Landlock is off.
pub fn landlock_abi() -> u8 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes and makes no descriptor.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, ASK_VERSION) };
    version.clamp(0, 255) as u8
}
