//! Gives every program the vDSO, the library of `pagoda_vdso` that reads the clocks.
//!
//! It is one page, which all processes share. It lies just above the main stack, so it needs no page
//! table of its own, and it is not mapped in until a program looks at it.

use alloc::sync::Arc;

use pagoda_core::sync::Lock;
use pagoda_core::time::{UPTIME_AT_BOOT, boot_time};
use pagoda_core::{Native, Object, Space};
use pagoda_hal::{PAGE_SIZE, Port, Rights, VirtAddr};
use pagoda_vdso::{LIBRARY, PARAMETERS_OFFSET, Parameters};
use pagoda_vm::{Mapping, Placement, Role};
use zerocopy::IntoBytes;

use crate::errno::Result;
use crate::task::stack_growth::STACK_TOP;

pub const ADDRESS: VirtAddr = STACK_TOP;

static PAGE: Lock<Option<Arc<Object>>> = Lock::new(None);

const _: () = assert!(LIBRARY.len() <= PAGE_SIZE);

/// Makes the page, before the first program starts. It never goes to swap, since init maps it.
pub fn create() -> Result<()> {
    let counter = Native::user_counter();
    let parameters = Parameters {
        boot_ticks: counter.map_or(0, |counter| counter.boot_ticks),
        nanos_per_tick: counter.map_or(0, |counter| counter.nanos_per_tick),
        monotonic_at_boot: UPTIME_AT_BOOT,
        realtime_at_boot: boot_time(),
        shows_cpu: Native::shows_cpu_to_user().into(),
    };
    let object = Object::file("[vdso]")?;
    let page = object.page_or_zeroed(0)?;
    page.write(0, LIBRARY);
    page.write(PARAMETERS_OFFSET, parameters.to_words().as_bytes());
    object.grow(PAGE_SIZE as u64);
    *PAGE.lock() = Some(object);
    Ok(())
}

/// Frees the page, after the last program has ended.
pub fn destroy() {
    let object = PAGE.lock().take();
    drop(object);
}

/// Maps the page into a new address space. The mapping is private, so a program that makes it
/// writable changes only its own copy.
pub fn map(space: &Space) -> Result<()> {
    let object = PAGE.lock().clone().expect("it is made before the first program");
    let mapping = Mapping::private(object, 0, Rights::READ | Rights::EXECUTE).role(Role::Vdso);
    space.map(Placement::Exactly(ADDRESS), PAGE_SIZE, mapping)?;
    Ok(())
}
