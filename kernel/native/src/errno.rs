//! Error numbers. Pagoda's own calls report errors as Linux's do, so the personality shares these.

use alloc::collections::TryReserveError;

use pagoda_core::WaitError;
use pagoda_core::ipc::CallError;

pub type Result<T> = core::result::Result<T, Errno>;

/// An error number. It is as wide as a result, so that a `Result<usize>` is returned in two
/// registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(usize);

macro_rules! errors {
    ($($name:ident)*) => {
        impl Errno {
            $(pub const $name: Self = Self(linux_raw_sys::errno::$name as usize);)*

            /// The error's name, such as `ENOENT`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    _ => "EINTR",
                }
            }
        }
    };
}

errors! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT EBUSY
    EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL EMFILE ENOTTY EFBIG ENOSPC ESPIPE EPIPE ERANGE
    ENAMETOOLONG ENOSYS ENOTEMPTY ELOOP EOVERFLOW ELIBBAD EOPNOTSUPP ETIMEDOUT ENOLCK ENOBUFS
    ENOTSOCK ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL
    ENETUNREACH ECONNRESET ECONNREFUSED EISCONN ENOTCONN ETXTBSY EDOM EMSGSIZE EIDRM EDESTADDRREQ
    EPROTOTYPE ETOOMANYREFS
}

/// A call that a signal cut short returns one of these, which no program ever sees. The call is
/// made again if no handler runs.
impl Errno {
    /// After a handler, the call is made again under `SA_RESTART`, and otherwise gives `EINTR`.
    pub const ERESTARTSYS: Self = Self(512);
    /// After a handler, the call gives `EINTR`.
    pub const ERESTARTNOHAND: Self = Self(514);
}

impl Errno {
    /// The error's number, which is positive.
    #[inline]
    pub fn number(self) -> u32 {
        self.0 as u32
    }

    /// What the program finds in its result register.
    #[inline]
    pub fn to_result(self) -> usize {
        self.0.wrapping_neg()
    }

    /// This error, changed so that `SA_RESTART` does not restart the call.
    #[inline]
    pub fn without_restart(self) -> Self {
        if self == Self::ERESTARTSYS { Self::ERESTARTNOHAND } else { self }
    }
}

impl From<pagoda_vm::Error> for Errno {
    #[inline]
    fn from(error: pagoda_vm::Error) -> Self {
        use pagoda_vm::Error;
        match error {
            Error::OutOfMemory | Error::NoAddresses | Error::LimitReached | Error::Unmapped => {
                Self::ENOMEM
            }
            Error::SwapFull => Self::ENOSPC,
            Error::Invalid => Self::EINVAL,
            Error::Occupied => Self::EEXIST,
            Error::Denied => Self::EACCES,
            Error::Io => Self::EIO,
            Error::Interrupted => Self::EINTR,
        }
    }
}

impl From<WaitError> for Errno {
    #[inline]
    fn from(error: WaitError) -> Self {
        match error {
            WaitError::Interrupted => Self::ERESTARTSYS,
            WaitError::TimedOut => Self::ETIMEDOUT,
        }
    }
}

impl From<CallError> for Errno {
    #[inline]
    fn from(error: CallError) -> Self {
        match error {
            // The receiver may have acted on the call, so it is never made again.
            CallError::Interrupted => Self::EINTR,
            CallError::TimedOut => Self::ETIMEDOUT,
            CallError::Abandoned => Self::EPIPE,
        }
    }
}

impl From<TryReserveError> for Errno {
    #[inline]
    fn from(_: TryReserveError) -> Self {
        Self::ENOMEM
    }
}
