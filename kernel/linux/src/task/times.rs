//! Copying times to and from a program. On ARMv7 their width depends on which call is in progress.

use pagoda_hal::VirtAddr;

use super::Task;
use crate::arch;
use crate::errno::Result;
use crate::time::Time;
use crate::user::UserAccess;

impl Task {
    /// Reads `N` times from user memory. `None` if `from` is null.
    pub fn read_times<const UNIT: u64, const N: usize>(
        &mut self,
        from: VirtAddr,
    ) -> Result<Option<[Time<UNIT>; N]>> {
        Ok(if arch::has_time64(&self.registers) {
            // The fraction is still a `long`. What follows it is padding.
            let time = |[seconds, fraction]: [i64; 2]| Time([seconds, fraction as isize as i64]);
            self.read_optional::<[_; N]>(from)?.map(|times| times.map(time))
        } else {
            let time = |longs: [isize; 2]| Time(longs.map(|long| long as i64));
            self.read_optional::<[_; N]>(from)?.map(|times| times.map(time))
        })
    }

    /// Reads one time from user memory, in nanoseconds. `None` if `from` is null.
    pub fn read_nanoseconds<const UNIT: u64>(&mut self, from: VirtAddr) -> Result<Option<u64>> {
        self.read_times::<UNIT, 1>(from)?.map(|[time]| time.nanoseconds()).transpose()
    }

    /// Writes `times` to user memory.
    #[inline]
    pub fn write_times<const UNIT: u64, const N: usize>(
        &mut self,
        to: VirtAddr,
        times: [Time<UNIT>; N],
    ) -> Result<()> {
        if arch::has_time64(&self.registers) {
            self.write(to, &times.map(|time| time.0))
        } else {
            self.write(to, &times.map(Time::to_longs))
        }
    }

    /// Writes `times` to user memory, unless `to` is null.
    pub fn write_optional_times<const UNIT: u64, const N: usize>(
        &mut self,
        to: VirtAddr,
        times: [Time<UNIT>; N],
    ) -> Result<()> {
        if to.0 == 0 { Ok(()) } else { self.write_times(to, times) }
    }
}
