//! Linux's names for the options that programs are likeliest to ask for in vain.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::*;
use linux_raw_sys::prctl::*;

/// Makes a table of constants and their names.
macro_rules! named {
    ($($constant:ident)*) => { &[$(($constant, stringify!($constant))),*] };
}

/// The name of one `value` of an `option`, if it is a well-known one.
pub fn of(option: &str, value: u32) -> Option<&'static str> {
    let table: &[(u32, &str)] = match option {
        "fcntl:command" => named! {
            F_SETOWN F_GETOWN F_SETSIG F_GETSIG F_SETOWN_EX F_GETOWN_EX F_SETLEASE F_GETLEASE
            F_NOTIFY F_SETPIPE_SZ F_ADD_SEALS F_GET_SEALS F_SET_RW_HINT
        },
        "ioctl:request" => named! {
            FIOASYNC FIOQSIZE TIOCOUTQ TIOCNOTTY TIOCSTI TIOCEXCL TCGETS2 TIOCGPTPEER FICLONE
            FS_IOC_FIEMAP FS_IOC_GETFLAGS BLKGETSIZE64 SIOCATMARK SIOCSIFFLAGS
        },
        "prctl:option" => named! {
            PR_GET_SECUREBITS PR_GET_NO_NEW_PRIVS PR_CAP_AMBIENT PR_SET_KEEPCAPS PR_CAPBSET_READ
            PR_SET_SECCOMP PR_SET_TIMERSLACK PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS
            PR_SET_THP_DISABLE PR_GET_THP_DISABLE PR_SET_PTRACER PR_SET_VMA
        },
        "setrlimit:resource" => named! {
            RLIMIT_RSS RLIMIT_LOCKS RLIMIT_SIGPENDING RLIMIT_MSGQUEUE RLIMIT_NICE RLIMIT_RTPRIO
            RLIMIT_RTTIME
        },
        "socket:family" => named! { AF_INET6 AF_NETLINK AF_PACKET },
        "socket:option" => named! {
            SO_BROADCAST SO_OOBINLINE SO_PRIORITY SO_PASSCRED SO_PEERCRED SO_RCVLOWAT SO_SNDLOWAT
            SO_BINDTODEVICE SO_MARK SO_INCOMING_CPU SO_ZEROCOPY
        },
        "socket:tcp-option" => named! {
            TCP_MAXSEG TCP_INFO TCP_CONGESTION TCP_USER_TIMEOUT TCP_FASTOPEN TCP_NOTSENT_LOWAT
        },
        "socket:ip-option" => {
            named! { IP_TOS IP_TTL IP_OPTIONS IP_PKTINFO IP_BIND_ADDRESS_NO_PORT }
        }
        _ => &[],
    };
    table.iter().find(|entry| entry.0 == value).map(|entry| entry.1)
}

/// True for an `ioctl` that on Linux only a terminal answers. Any other file is right to refuse it,
/// and that is how `isatty` works.
pub fn is_terminal_request(request: u32) -> bool {
    let [_, kind, ..] = request.to_le_bytes();
    kind == b'T' && ![FIOASYNC, FIOQSIZE, TIOCOUTQ].contains(&request)
}
