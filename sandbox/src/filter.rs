//! The seccomp filter. It closes what namespaces and Landlock leave open, and the kernel's riskiest interfaces.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
#[cfg(target_arch = "riscv64")]
const ARCHITECTURE: u32 = 0xc000_00f3;

/// Calls from this number up are x32's, which are the same calls under other numbers.
const X32: u32 = 0x4000_0000;

/// Offsets in `seccomp_data`. An argument's is that of its low half, which is all that the kernel reads of these.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENT: [u32; 2] = [16, 24];

const FORBIDDEN: &[c_long] = &[
    // The file system and the namespaces stay as they were built.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // The user's keyrings and the kernel's log belong to no namespace.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_syslog,
    // Frequent starting points of kernel exploits.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
];

/// A filter cannot see what these ask for. Programs take them for missing and use the older calls.
const MISSING: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Other families, such as vsock, ignore the network namespace.
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// These type into a terminal.
const TYPING: [u32; 2] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];

pub fn program(without_fallocate: bool) -> Vec<sock_filter> {
    let mut all = vec![load(ARCH), jump(BPF_JEQ, ARCHITECTURE, 1, 0), fail(libc::ENOSYS), load(NUMBER)];
    all.extend(when(BPF_JGE, X32, &[fail(libc::ENOSYS)]));
    let mut on = |call: c_long, body: &[sock_filter]| all.extend(when(BPF_JEQ, call as u32, body));
    FORBIDDEN.iter().for_each(|call| on(*call, &[fail(libc::EPERM)]));
    MISSING.iter().for_each(|call| on(*call, &[fail(libc::ENOSYS)]));
    if without_fallocate {
        on(libc::SYS_fallocate, &[fail(libc::EOPNOTSUPP)]);
    }
    // A new user namespace would bring capabilities back.
    let new_user = by_argument(0, BPF_JSET, &[libc::CLONE_NEWUSER as u32], fail(libc::EPERM), allow());
    on(libc::SYS_clone, &new_user);
    on(libc::SYS_unshare, &new_user);
    on(libc::SYS_socket, &by_argument(0, BPF_JEQ, &FAMILIES.map(|it| it as u32), allow(), fail(libc::EAFNOSUPPORT)));
    on(libc::SYS_ioctl, &by_argument(1, BPF_JEQ, &TYPING, fail(libc::EPERM), allow()));
    all.push(allow());
    all
}

fn by_argument(index: usize, test: u32, values: &[u32], hit: sock_filter, miss: sock_filter) -> Vec<sock_filter> {
    let tests = values.iter().flat_map(|value| when(test, *value, &[hit]));
    [load(ARGUMENT[index])].into_iter().chain(tests).chain([miss]).collect()
}

/// Runs `body`, which must return, if the loaded word passes the test.
fn when(test: u32, value: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(test, value, 0, body.len() as u8)], body].concat()
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn allow() -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn fail(errno: i32) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
